package sim

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/router"
)

// Recording is the history of calls on a real cluster, to be held to the checks of a simulated one. Its keys must begin
// absent, and be written as the workload here writes them. Any goroutine may use it.
//
// Each method is called before its call is made, and returns what takes the answer.
type Recording struct {
	began time.Time

	mu      sync.Mutex
	history history
	// calls counts those that callers made, before the checks add theirs.
	calls int
	stats Stats
}

// NewRecording starts an empty recording.
func NewRecording() *Recording { return &Recording{began: time.Now(), stats: Stats{}} }

// step runs f at the next moment of the history.
func (r *Recording) step(f func(now moment, at time.Duration)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f(r.history.moment(), time.Since(r.began))
}

// Call records a write, or without a change a get. An answer has either a result or an error.
func (r *Recording) Call(client, key string, change *router.Change) func(*api.Result, error) {
	call := &callRecord{client: client, key: key, change: change}
	r.step(func(now moment, at time.Duration) {
		call.began = now
		call.at = at
		r.history.calls = append(r.history.calls, call)
		r.calls++
	})
	return func(result *api.Result, err error) {
		r.step(func(now moment, _ time.Duration) {
			call.ended = now
			call.result = result
			call.err = err
			if call.unknown() {
				r.stats[UnknownOutcomes]++
			}
		})
	}
}

// Scan records a scan of the present.
func (r *Recording) Scan(client string, query router.Query) func([]*api.KeyValue, meta.Revision, error) {
	scan := &scanRecord{client: client, query: query}
	r.step(func(now moment, at time.Duration) { scan.began, scan.at = now, at })
	return func(rows []*api.KeyValue, revision meta.Revision, err error) {
		scan.rows = rows
		scan.revision = revision
		scan.err = err
		r.step(func(moment, time.Duration) { r.history.scans = append(r.history.scans, scan) })
	}
}

// View records a snapshot. After each read it takes all the rows so far.
func (r *Recording) View(client string) func(meta.Revision, []*api.KeyValue) {
	var began moment
	r.step(func(now moment, _ time.Duration) { began = now })
	return func(revision meta.Revision, rows []*api.KeyValue) {
		view := &viewRecord{client: client, began: began, revision: revision}
		for _, row := range rows {
			view.rows = append(view.rows, rowOf(string(row.Key), row.Value, row.Revision, row.Expires))
		}
		r.step(func(_ moment, at time.Duration) { view.at, r.history.views = at, append(r.history.views, view) })
	}
}

// Commit records a transaction, which if it is optimistic has read at a snapshot.
func (r *Recording) Commit(client string, t *api.Transaction, snapshot meta.Revision) func(*api.Result, error) {
	record := &transactionRecord{Transaction: t, client: client, snapshot: snapshot}
	r.step(func(now moment, at time.Duration) {
		record.began = now
		record.at = at
		r.history.transactions = append(r.history.transactions, record)
	})
	return func(result *api.Result, err error) {
		r.step(func(now moment, _ time.Duration) { record.answer(result, err, now) })
	}
}

// Watch records a watch after a revision.
func (r *Recording) Watch(client string, keys meta.Range, after meta.Revision) func(router.News) {
	watch := &watchRecord{client: client, keys: keys, after: after}
	r.step(func(_ moment, at time.Duration) { watch.at, r.history.watches = at, append(r.history.watches, watch) })
	return func(news router.News) {
		r.step(func(moment, time.Duration) { watch.news = append(watch.news, news) })
	}
}

// Check is called once, when every call has ended. A watch's account of all the changes stands in for the disks.
// Keys that expire must have been removed in no other way.
func (r *Recording) Check(changes []router.News) (err error) {
	defer func() {
		switch failure := recover().(type) {
		case nil:
		case violation:
			err = errors.New(string(failure))
		default:
			panic(failure)
		}
	}()
	seen := newObserver(nil, 0)
	for _, news := range changes {
		for _, e := range news.Events {
			v := version{key: e.Key, value: string(e.Value), revision: news.Revision, deleted: e.Deleted, expiring: e.Expires != 0}
			if before := seen.versions.asOf(v.key, v.revision-1); v.deleted && before.expiring {
				// These nodes share one clock, so a revision is the time.
				seen.expiry.removals[v.name()] = removal{stamped: meta.Time(v.revision), expires: seen.expiry.leases[before.name()][0].expires}
			}
			seen.expiry.stored(lease{version: v.name(), expires: e.Expires})
			seen.versions.record(v)
		}
	}
	checkHistory(&r.history, seen, r.stats)
	return nil
}

// Summary counts what has been checked.
func (r *Recording) Summary() string {
	h := &r.history
	return fmt.Sprintf("%d calls (%d unknown), %d scans, %d transactions (%d committed, %d of them unanswered), %d events, %d expiries",
		r.calls, r.stats[UnknownOutcomes], len(h.scans), len(h.transactions), r.stats[Commits]+r.stats[UnansweredCommits],
		r.stats[UnansweredCommits], r.stats[WatchEvents], r.stats[Expirations])
}

// String is the whole history, a line for each call in the order in which they began.
func (r *Recording) String() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	lines := map[fmt.Stringer]time.Duration{}
	for _, call := range r.history.calls {
		lines[call] = call.at
	}
	for _, scan := range r.history.scans {
		lines[scan] = scan.at
	}
	for _, view := range r.history.views {
		lines[view] = view.at
	}
	for _, t := range r.history.transactions {
		lines[t] = t.at
	}
	for _, w := range r.history.watches {
		lines[w] = w.at
	}
	var text strings.Builder
	fmt.Fprintln(&text, "seconds count from", r.began.Format(time.RFC3339Nano))
	for _, line := range slices.SortedFunc(maps.Keys(lines), func(a, b fmt.Stringer) int { return cmp.Compare(lines[a], lines[b]) }) {
		fmt.Fprintln(&text, line)
	}
	return text.String()
}
