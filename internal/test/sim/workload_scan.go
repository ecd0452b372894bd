package sim

import (
	"errors"
	"slices"
	"time"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/router"
)

func (w *workload) drawRange() meta.Range {
	bounds := []string{pick(w.world, awkwardKeys...), pick(w.world, awkwardKeys...)}
	slices.Sort(bounds)
	return meta.Range{Start: pick(w.world, "", bounds[0]), End: pick(w.world, "", bounds[1])}
}

func (w *workload) drawQuery() router.Query {
	query := router.Query{Range: w.drawRange(), Limit: pick[int64](w.world, 0, 0, 0, 1, 2, 5), Reverse: w.chance(0.5), KeysOnly: w.chance(0.2)}
	if w.chance(0.3) {
		prefix := pick(w.world, "", "", "a")
		query.Range = meta.Prefix(prefix)
		query.PrefixLength = len(prefix)
		query.Delimiter = pick(w.world, "\x00", "\xff", "a", "a\x00")
		if w.chance(0.3) {
			after, _ := query.Row(prefix + pick(w.world, awkwardKeys...))
			query.Range = query.Range.Past(after, query.Reverse)
		}
	}
	return query
}

func (w *workload) drawPageDelay() time.Duration {
	if !w.faultChance(w.mix.Dawdle) {
		return 0
	}
	return w.between(0, 3*time.Second)
}

// scan reads a range to its end. Once it has its snapshot, pageDelay says how long it waits before each page.
func (w *workload) scan(c *client, query router.Query, pageDelay func() time.Duration, done func(error)) {
	record := &scanRecord{client: c.name, query: query, at: w.now}
	if query.Revision == 0 {
		record.began = w.history.moment()
	}
	w.runScan(c, record, pageDelay, done)
}

func (w *workload) runScan(c *client, record *scanRecord, pageDelay func() time.Duration, done func(error)) {
	w.history.scans = append(w.history.scans, record)
	scan, end, outstanding := router.NewScan(record.query), w.beginCall(record), 0
	var proceed func()
	fetch := func(call *router.Call) {
		c.submit(call, w.timeout(), func() {
			w.takePage(record, scan, call)
			w.after(pick(w.world, 0, 0, w.upTo(20*ms)), func() {
				outstanding--
				proceed()
			})
		})
	}
	proceed = func() {
		if scan.Done() && outstanding == 0 {
			record.ended = w.history.moments
			end(record.err)
			done(record.err)
			return
		}
		c.handle(func() {
			for call := scan.Next(c.dispatcher); call != nil; call = scan.Next(c.dispatcher) {
				var wait time.Duration
				outstanding++
				if call.Op.(*router.PageOp).Request.Revision != 0 {
					wait = pageDelay()
				}
				w.after(wait, func() { fetch(call) })
			}
		})
	}
	proceed()
}

func (w *workload) takePage(record *scanRecord, scan *router.Scan, call *router.Call) {
	rows, err := scan.Finish(call)
	request := call.Op.(*router.PageOp).Request
	switch revision := meta.Revision(request.Revision); {
	case errors.Is(err, router.ErrCompacted):
		yielded := w.everFilled && w.pins.outlived(revision) // Pins give way to a disk that is short of space.
		if !yielded && !w.pins.mayHaveLost(record.client, request) {
			failf("%v\n  lost its snapshot, which every node had a pin for: %v", record, err)
		}
		w.stats[ScansCompacted]++
	case err == nil && revision != 0 && w.pins.outlived(revision):
		w.stats[PagesPastHistory]++
	}
	if len(rows) > 0 && len(record.rows) > 0 {
		w.stats[ScansInPages]++
	}
	if record.err == nil {
		record.rows = append(record.rows, rows...)
		record.revision = scan.Revision()
		record.err = err
	}
}
