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

// ScanSteps is Scan that calls step at each answer from a shard, as many may come between two pages.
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
	if err := c.begin(ctx); err != nil {
		return err
	}
	query.Range = Clip(query.Range)
	s := &scanner{conn: c, scan: router.NewScan(query), finished: make(chan *router.Call, router.MaxScanCalls)}
	defer s.close()
	for s.advance(); !s.scan.Done(); {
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
	return meta.Range{Start: keys.Start[:min(len(keys.Start), meta.MaxBoundBytes)], End: keys.End[:min(len(keys.End), meta.MaxBoundBytes)]}
}

// Listing makes a query on a prefix group its keys by a delimiter, and any query resume after a key or a group.
// Either may be empty.
func Listing(query Query, delimiter, after string) (Query, error) {
	prefix := query.Range.Start
	if delimiter != "" && query.Range != meta.Prefix(prefix) {
		return query, fmt.Errorf("%w: a delimiter groups the keys under a prefix, and the range is not one", ErrInvalid)
	}
	if len(delimiter) > meta.MaxKeyBytes {
		return query, fmt.Errorf("the delimiter is %w: %d bytes, which no key can hold", ErrTooLarge, len(delimiter))
	}
	if delimiter != "" {
		query.Delimiter, query.PrefixLength = delimiter, len(prefix)
	}
	if after != "" {
		passed, _ := query.Row(after)
		query.Range = query.Range.Past(passed, query.Reverse)
	}
	return query, nil
}

// scanner runs the calls of one scan.
type scanner struct {
	conn        *Conn
	scan        *router.Scan
	outstanding []*router.Call
	finished    chan *router.Call
}

// advance submits every call that the scan can make now.
func (s *scanner) advance() {
	for !s.scan.Done() {
		s.conn.mu.Lock()
		call := s.scan.Next(s.conn.dispatcher)
		s.conn.mu.Unlock()
		if call == nil {
			return
		}
		call.Done = func(call *router.Call) { s.finished <- call }
		s.outstanding = append(s.outstanding, call)
		s.conn.submit(call)
	}
}

func (s *scanner) await(ctx context.Context) (call *router.Call) {
	select {
	case call = <-s.finished:
	case <-ctx.Done():
		s.abort(ctx.Err())
		call = <-s.finished
	}
	s.outstanding = slices.DeleteFunc(s.outstanding, func(other *router.Call) bool { return other == call })
	return call
}

func (s *scanner) finish(call *router.Call) ([]*api.KeyValue, error) {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	return s.scan.Finish(call)
}

// close lets go of the snapshot and the calls of a scan that may not have reached its end.
func (s *scanner) close() {
	if !s.scan.Done() {
		s.conn.mu.Lock()
		s.scan.Close()
		s.conn.mu.Unlock()
	}
	s.abort(context.Canceled)
}

func (s *scanner) abort(cause error) {
	if len(s.outstanding) > 0 {
		s.conn.cancel(cause, s.outstanding...)
	}
}
