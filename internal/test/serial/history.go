// Package serial holds what the callers of an etcd cluster were told to what such a cluster promises: that all calls on all
// shards took effect in one order, which is that of their revisions and agrees with real time.
//
// It knows nothing of how a cluster works. It is given the calls and a log of the keys' changes, finds the call behind each
// change, replays those on a model, and compares every answer and event with that.
//
//   - history.go records calls, and txn.go says what a transaction asks and is told.
//   - timeline.go ties revisions to real time.
//   - model.go is the keys at every revision, and check.go replays the calls on them.
//   - leases.go judges the lives of leases, and compaction.go the reads that are refused.
package serial

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/router"
)

// History is the calls on some keys, which must begin absent. No two puts may have the same value, and a lease's id must
// always be granted with the same time to live. Any goroutine may use it.
//
// Each method is called before its call is made, and returns what takes the answer. A call whose error wraps
// router.ErrUnknownOutcome may take effect at any later time, and one with any other error must never.
type History struct {
	clock func() time.Duration

	mu sync.Mutex
	// times has the time of each moment.
	times       []time.Duration
	txns        []*txnCall
	leases      []*leaseCall
	compactions []*compaction
	watches     []*watch
}

// NewHistory starts an empty history, in which a clock gives the true time.
func NewHistory(clock func() time.Duration) *History { return &History{clock: clock} }

// moment orders the starts and ends of calls, even those at the same time.
type moment int

const never moment = math.MaxInt

// step runs f at the next moment.
func (h *History) step(f func(now moment)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.times = append(h.times, h.clock())
	f(moment(len(h.times) - 1))
}

func (h *History) timeOf(m moment) time.Duration {
	if m == never {
		return math.MaxInt64
	}
	return h.times[m]
}

// call is what all kinds of call have in common.
type call struct {
	caller string
	at     time.Duration
	// ended is never for a call of unknown outcome.
	began, ended moment
	err          error
}

func (h *History) begin(caller string, now moment) call {
	return call{caller: caller, at: h.times[now], began: now, ended: never}
}

func (c *call) end(now moment, err error) {
	if c.err = err; !errors.Is(err, router.ErrUnknownOutcome) {
		c.ended = now
	}
}

func (c *call) answered() bool { return c.ended != never && c.err == nil }

func (c *call) unknown() bool { return c.ended == never }

func (c *call) describe(request, answer any) string {
	if !c.answered() {
		answer = c.err
	}
	return fmt.Sprintf("%s at %.6f: %+v -> %+v", c.caller, c.at.Seconds(), request, answer)
}

type txnCall struct {
	call
	Txn
	answer Answer
}

func (t *txnCall) String() string { return t.describe(t.Txn, t.answer) }

// Txn records a transaction. A lone put, delete or read is one too, and so is a call that only asks for a header.
func (h *History) Txn(caller string, txn Txn) func(Answer, error) {
	t := &txnCall{Txn: txn}
	h.step(func(now moment) { t.call, h.txns = h.begin(caller, now), append(h.txns, t) })
	return func(answer Answer, err error) {
		h.step(func(now moment) {
			t.answer = answer
			t.end(now, err)
		})
	}
}

// Lease records a call on a lease. Its answer says whether the lease was there before the call.
func (h *History) Lease(caller string, op LeaseOp) func(found bool, err error) {
	end := h.lease(caller, op)
	return func(found bool, err error) { end(found, nil, err) }
}

// Inspect records a listing of a lease's keys.
func (h *History) Inspect(caller string, id meta.LeaseID) func(found bool, keys [][]byte, err error) {
	return h.lease(caller, LeaseOp{Kind: inspect, ID: id})
}

func (h *History) lease(caller string, op LeaseOp) func(found bool, keys [][]byte, err error) {
	l := &leaseCall{LeaseOp: op}
	h.step(func(now moment) { l.call, h.leases = h.begin(caller, now), append(h.leases, l) })
	return func(found bool, keys [][]byte, err error) {
		h.step(func(now moment) {
			l.found, l.keys = found, keys
			l.end(now, err)
		})
	}
}

// Compact records a compaction.
func (h *History) Compact(caller string, revision meta.Revision) func(error) {
	c := &compaction{revision: revision}
	h.step(func(now moment) { c.call, h.compactions = h.begin(caller, now), append(h.compactions, c) })
	return func(err error) { h.step(func(now moment) { c.end(now, err) }) }
}

// News is the events of one revision, in the order of their operations. Without events it is a mark of progress.
type News struct {
	Revision meta.Revision
	Events   []Event
}

type watch struct {
	call
	keys  meta.Range
	after meta.Revision
	news  []News
	// heard has the moment of each of those.
	heard []moment
}

func (w *watch) String() string {
	return fmt.Sprintf("%s at %.6f: WATCH %v after %d -> %d news", w.caller, w.at.Seconds(), w.keys, w.after, len(w.news))
}

// Watch records a watch after a revision. With 0 it is from now on, and its first news must be a mark that says when that is.
func (h *History) Watch(caller string, keys meta.Range, after meta.Revision) func(News) {
	w := &watch{keys: keys, after: after}
	h.step(func(now moment) { w.call, h.watches = h.begin(caller, now), append(h.watches, w) })
	return func(news News) {
		h.step(func(now moment) { w.news, w.heard = append(w.news, news), append(w.heard, now) })
	}
}

// String is the whole history, a line for each call in the order in which they began.
func (h *History) String() string {
	h.mu.Lock()
	defer h.mu.Unlock()
	all := slices.Concat(listed(h.txns), listed(h.leases), listed(h.compactions), listed(h.watches))
	slices.SortFunc(all, func(a, b record) int { return cmp.Compare(a.beginning(), b.beginning()) })
	var text strings.Builder
	for _, r := range all {
		fmt.Fprintln(&text, r)
	}
	return text.String()
}

// record is a call of any kind.
type record interface {
	fmt.Stringer
	beginning() moment
}

func (c *call) beginning() moment { return c.began }

func listed[R record](calls []R) (records []record) {
	for _, c := range calls {
		records = append(records, c)
	}
	return records
}
