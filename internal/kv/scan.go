package kv

import (
	"context"
	"fmt"
	"iter"
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/router"
)

// Query is what a scan reads.
type Query = router.Query

// Page is a run of a scan's rows.
type Page struct {
	Rows []*api.KeyValue
	// Revision is the snapshot's, the same in every page.
	Revision meta.Revision
}

// Scan reads one snapshot of a range. Only the last page may be empty, and an error comes last.
// The next page is fetched while the caller has the current one.
func (c *Conn) Scan(ctx context.Context, query Query) iter.Seq2[Page, error] {
	return c.ScanSteps(ctx, query, func() {})
}

// ScanSteps is Scan that also calls step at each answer from a shard. Many empty shards may answer between two pages, and
// that is progress too.
func (c *Conn) ScanSteps(ctx context.Context, query Query, step func()) iter.Seq2[Page, error] {
	return func(yield func(Page, error) bool) {
		if err := c.scan(ctx, query, step, yield); err != nil {
			yield(Page{}, fmt.Errorf("scan: %w", err))
		}
	}
}

func (c *Conn) scan(ctx context.Context, query Query, step func(), yield func(Page, error) bool) error {
	if query.Limit < 0 {
		return fmt.Errorf("%w: the limit %d is negative; 0 means none", ErrInvalid, query.Limit)
	}
	if err := CheckRevision(query.Revision); err != nil {
		return err
	}
	if err := c.calls.discovery.ready(ctx); err != nil {
		return err
	}
	query.Range = Clip(query.Range)
	s := &scanner{driver: c.driver, scan: router.NewScan(query), finished: make(chan *router.Call, router.MaxScanCalls)}
	defer s.close()
	s.advance()
	for !s.scan.Done() {
		rows, err := s.finish(s.await(ctx))
		if err != nil {
			return err
		}
		s.advance()
		step()
		if (len(rows) > 0 || s.scan.Done()) && !yield(Page{Rows: rows, Revision: s.scan.Revision()}, nil) {
			break
		}
		if err := ctx.Err(); err != nil && !s.scan.Done() && len(rows) > 0 {
			return fmt.Errorf("%w: stopped before the end of the range (%w)", ErrUnavailable, err)
		}
	}
	return nil
}

// Clip shortens a range's bounds without changing which keys it holds, so that no bound can outgrow a frame.
func Clip(keys meta.Range) meta.Range {
	const most = meta.MaxBoundBytes
	return meta.Range{Start: keys.Start[:min(len(keys.Start), most)], End: keys.End[:min(len(keys.End), most)]}
}

// Listing makes a query on a prefix group its keys by a delimiter, and makes any query resume after a key or a group.
// Both delimiter and after may be empty.
func Listing(query Query, delimiter, after string) (Query, error) {
	prefix := query.Range.Start
	if delimiter != "" && query.Range != meta.Prefix(prefix) {
		return query, fmt.Errorf("%w: a delimiter groups the keys under a prefix, and the range is not one", ErrInvalid)
	}
	if len(delimiter) > meta.MaxKeyBytes {
		return query, fmt.Errorf("the delimiter is %w: %d bytes, which no key can hold", ErrTooLarge, len(delimiter))
	}
	if delimiter != "" {
		query.Delimiter = delimiter
		query.PrefixLength = len(prefix)
	}
	if after != "" {
		passed, _ := query.Row(after)
		query.Range = query.Range.Past(passed, query.Reverse)
	}
	return query, nil
}

// scanner runs the calls that a router.Scan asks for, several at a time, and hands their answers back to it.
type scanner struct {
	driver   *driver
	scan     *router.Scan
	inFlight []*router.Call
	finished chan *router.Call
}

// advance submits every call that the scan can make now.
func (s *scanner) advance() {
	for !s.scan.Done() {
		s.driver.mu.Lock()
		call := s.scan.Next(s.driver.dispatcher)
		s.driver.mu.Unlock()
		if call == nil {
			return
		}
		call.Done = func(call *router.Call) { s.finished <- call }
		s.inFlight = append(s.inFlight, call)
		s.driver.submit(call)
	}
}

// await returns the next call to finish. If ctx ends, it cancels all the calls in flight.
func (s *scanner) await(ctx context.Context) (call *router.Call) {
	select {
	case call = <-s.finished:
	case <-ctx.Done():
		s.abort(ctx.Err())
		call = <-s.finished
	}
	s.inFlight = slices.DeleteFunc(s.inFlight, func(other *router.Call) bool { return other == call })
	return call
}

// finish gives the scan the answer to a call, and returns the rows that are now ready.
func (s *scanner) finish(call *router.Call) ([]*api.KeyValue, error) {
	s.driver.mu.Lock()
	defer s.driver.mu.Unlock()
	return s.scan.Finish(call)
}

// close drops the GC pin and cancels the calls of a scan that may not have reached its end.
func (s *scanner) close() {
	if !s.scan.Done() {
		s.driver.mu.Lock()
		s.scan.Close()
		s.driver.mu.Unlock()
	}
	s.abort(context.Canceled)
}

func (s *scanner) abort(cause error) {
	if len(s.inFlight) > 0 {
		s.driver.cancel(cause, s.inFlight...)
	}
}
