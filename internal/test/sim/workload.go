package sim

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/router"
)

// awkwardKeys are in ascending order. They are prefixes of one another, and hold the bytes that the store escapes and ends
// keys with.
var awkwardKeys = []string{
	"\x00", "\x00\x00", "\x00\x01", "\x00\xff", "\x01", "a", "a\x00", "a\x00\x00", "a\x00\x01", "a\x00\x01\xff\xff\xff\xff\xff\xff\xff\xfe",
	"a\x00\xff", "a\x01", "aa", "a\xff", "b", "cluster", "m", "m\n", "shards", "u", "\xfe", "\xff", "\xff\x00", "\xff\xff",
}

// callMix is what the callers do.
type callMix struct {
	// Keys ascend. Every third is a counter.
	Keys []string
	// Rest is the longest pause between a caller's bursts of calls.
	Rest time.Duration
	// Cancel is the chance that a call has a deadline.
	Cancel float64
	// Dawdle is the chance that a scan takes seconds over a page.
	Dawdle float64
	// Flood adds enough gets to make a shard hot.
	Flood bool
	// Transactions is the share of the calls that are transactions or read a snapshot.
	Transactions float64
	// Wide is the share of those that write most of the keys, and hold many more.
	Wide float64
	// Twins is the chance that another client sends a commit too, under the same request id.
	Twins float64
	// Expiring is the chance that a put has a time to live.
	Expiring float64
	// Large is the chance that a value has uncachedBytes.
	Large    float64
	Watchers int
	// LockWaiters is how many callers queue for one lock.
	LockWaiters int
}

// uncachedBytes is a value that a store keeps out of its cache.
const uncachedBytes = 17 << 10

// workload makes users' calls and keeps their history.
type workload struct {
	*schedule
	mix      callMix
	history  *history
	pins     *pinChecker
	versions ledger
	clients  []*client
	// retention is how long shards keep dedup records.
	retention time.Duration
	// revisions holds, for each key, those that calls have returned, the latest last.
	revisions map[string][]int64
}

// maxOverdue bounds the calls that one caller has gone on without.
const maxOverdue = 6

// runCaller makes bursts of calls until the workload stops. It goes on without a call that takes long, or one shard's
// outage would soon hold all the callers, and nobody would be left to notice what else goes wrong.
func (w *workload) runCaller(call func(done func())) {
	outstanding := 0
	rest := func() time.Duration { return pick(w.world, 0, 0, w.upTo(time.Millisecond), w.between(0, w.mix.Rest)) }
	w.repeat(rest, func(done func()) {
		goOn := sync.OnceFunc(done)
		outstanding++
		if outstanding <= maxOverdue {
			w.after(w.between(50*ms, 500*ms), goOn)
		}
		call(func() {
			outstanding--
			goOn()
		})
	})
}

// useOnceMore reads and writes every key.
func (w *workload) useOnceMore(c *client) {
	for _, key := range w.mix.Keys {
		w.call(c, key, nil, func() { w.call(c, key, w.drawChange(key, false), func() {}) })
	}
}

// flood makes some thousands of gets a second. They are too many for the history, and must only succeed.
func (w *workload) flood(c *client) {
	const burst = 700
	w.repeat(func() time.Duration { return 100 * ms }, func(done func()) {
		left, end := burst, w.begin(&task{"a flood of gets"})
		finish := func(call *router.Call) {
			if call.Err != nil {
				failf("a get of %q failed: %v", call.Op.(*router.GetOp).Key, call.Err)
			}
			left--
			if left == 0 {
				end()
				done()
			}
		}
		c.handle(func() {
			for range burst {
				c.dispatcher.Submit(&router.Call{Op: &router.GetOp{Key: pick(w.world, w.mix.Keys...)}, Done: finish})
			}
		})
	})
}

func (w *workload) callAtRandom(c *client, onlyReads bool, done func()) {
	key := pick(w.world, w.mix.Keys...)
	switch draw := w.random.IntN(10); {
	case w.chance(w.mix.Transactions):
		w.transactAtRandom(c, onlyReads, done)
	case draw == 0:
		query := w.drawQuery()
		query.Revision = pick(w.world, 0, 0, 0, w.pastRevision())
		w.scan(c, query, w.drawPageDelay, func(error) { done() })
	case draw < 4 || onlyReads:
		w.call(c, key, nil, done)
	case draw < 6 && w.chance(w.mix.Expiring):
		w.call(c, key, &router.Change{Kind: api.Write_RENEW, TTL: pick(w.world, 0, w.drawTTL())}, done)
	default:
		w.call(c, key, w.drawChange(key, w.isCounter(key)), done)
	}
}

func (w *workload) transactAtRandom(c *client, onlyReads bool, done func()) {
	switch draw := w.random.IntN(10); {
	case draw == 0 || onlyReads:
		w.update(c, plan{reads: w.drawPlan().reads}, pick(w.world, 0, 0, w.pastRevision()), done)
	case w.mix.Wide > 0 && w.chance(w.mix.Wide):
		w.commit(c, w.drawWide(), 0, done)
	case draw < 4:
		w.commit(c, w.drawConditional(), 0, done)
	default:
		w.update(c, w.drawPlan(), 0, done)
	}
}

func (w *workload) isCounter(key string) bool { return slices.Index(w.mix.Keys, key)%3 == 0 }

// pastRevision is at or just below one that some call has returned, or 0 if there is none.
func (w *workload) pastRevision() meta.Revision {
	known := w.revisions[pick(w.world, w.mix.Keys...)]
	if len(known) == 0 {
		return 0
	}
	return meta.Revision(pick(w.world, known[len(known)-1], pick(w.world, known...)) - pick[int64](w.world, 0, 1))
}

func (w *workload) learn(key string, revision int64) {
	if revision != 0 {
		w.revisions[key] = append(w.revisions[key], revision)
	}
}

func (w *workload) drawChange(key string, counter bool) *router.Change {
	change := w.drawStore(counter)
	if !counter && w.chance(0.2) {
		change = &router.Change{Kind: api.Write_DELETE}
	}
	if w.chance(0.05) {
		change.RequestID = fmt.Sprint("request ", w.history.moment())
	}
	if known := w.revisions[key]; len(known) > 0 && change.Kind != api.Write_ADD && w.chance(0.3) {
		change.IfRevision = new(pick(w.world, 0, known[len(known)-1], known[len(known)-1], pick(w.world, known...)))
	}
	return change
}

// drawStore gives a put or an add. No two have the same value or delta, so a stored version shows which write made it.
func (w *workload) drawStore(counter bool) *router.Change {
	const spread = 1 << 48
	number, expires := w.random.Int64N(spread)-spread/2, w.faultChance(w.mix.Expiring)
	switch {
	case counter && expires && w.chance(0.3):
		return &router.Change{Value: fmt.Append(nil, number), TTL: w.drawTTL()}
	case counter || w.chance(0.05):
		return &router.Change{Kind: api.Write_ADD, Delta: number}
	case expires:
		return &router.Change{Value: w.uniqueValue(), TTL: w.drawTTL()}
	default:
		return &router.Change{Value: w.uniqueValue()}
	}
}

func (w *workload) drawTTL() time.Duration {
	return pick(w.world, ms, 100*ms, 700*ms, 2500*ms, longTTL)
}

func (w *workload) uniqueValue() []byte {
	padding := pick(w.world, 0, 0, 0, 0, 20, 20, 600)
	if w.chance(w.mix.Large) {
		padding = uncachedBytes
	}
	return fmt.Appendf(nil, "v%d%s", w.history.moment(), strings.Repeat(".", padding))
}

func (w *workload) timeout() time.Duration {
	if !w.faultChance(w.mix.Cancel) {
		return 0
	}
	return 1 + w.upTo(pick(w.world, 5*time.Millisecond, time.Second))
}

// call makes one write, or without a change a get.
func (w *workload) call(c *client, key string, change *router.Change, done func()) {
	w.callFor(c, key, change, func(*callRecord) { done() })
}

// callFor is call for a caller that acts on the answer.
func (w *workload) callFor(c *client, key string, change *router.Change, done func(*callRecord)) {
	record := &callRecord{client: c.name, key: key, change: change, began: w.history.moment(), at: w.now, seen: c.seen}
	w.history.calls = append(w.history.calls, record)
	call := &router.Call{Op: &router.GetOp{Key: key}}
	if change != nil {
		call.Op = &router.WriteOp{Key: key, Change: *change}
	}
	end := w.beginCall(record)
	c.submit(call, w.timeout(), func() {
		record.ended = w.history.moment()
		record.result = call.Answer()
		record.err = call.Err
		w.learn(key, call.Answer().GetRevision())
		if record.unknown() {
			w.stats[UnknownOutcomes]++
		}
		end(call.Err)
		done(record)
	})
}

// beginCall returns what ends the call. Calls ride out every fault, so the only errors allowed are the caller's own
// giving up, a write that outlived its dedup record or met a full disk, and a scan that lost its pin.
func (w *workload) beginCall(call fmt.Stringer) func(error) {
	w.stats[Calls]++
	end, beganInStorm, began := w.begin(call), w.stormy, w.now
	return func(err error) {
		end()
		_, scans := call.(*scanRecord)
		if scans && w.history.etcd != nil && errors.Is(err, router.ErrFuture) {
			return // Package serial judges that.
		}
		old := beganInStorm || w.now-began > w.retention/2
		excused := errors.Is(err, errCancelled) || scans && errors.Is(err, router.ErrCompacted) || old && errors.Is(err, router.ErrUnknownOutcome)
		if errors.Is(err, router.ErrNoSpace) && w.everFilled {
			w.stats[RefusedForSpace]++
		} else if err != nil && !excused {
			failf("a call failed: %v\n  %v", call, err)
		}
	}
}
