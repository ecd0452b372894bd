package kv

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/router"
)

// Held is a revision at which a GC pin keeps a range readable until Close. It records no reads, so unlike a Snapshot it is
// for any number of goroutines, and takes no more memory as they go on.
type Held struct {
	Keys     meta.Range
	Revision meta.Revision
	release  func()
	closed   atomic.Bool
}

// Hold pins a range at a revision, or with 0 at the present. It fails with ErrCompacted if any shard of the range has
// already dropped that history.
func (c *Conn) Hold(ctx context.Context, keys meta.Range, at meta.Revision) (*Held, error) {
	return c.hold(ctx, keys, at, func() error { return nil })
}

// hold is Hold that calls step after each shard that it checks.
func (c *Conn) hold(ctx context.Context, keys meta.Range, at meta.Revision, step func() error) (held *Held, err error) {
	if err := CheckRevision(at); err != nil {
		return nil, err
	}
	held = &Held{Keys: keys, Revision: at}
	switch {
	case keys.Empty():
		held.release = func() {}
		if at == 0 {
			held.Revision, err = c.Revision(ctx, keys)
		}
	case at == 0:
		held.Revision, held.release, err = c.Pin(ctx, keys)
	default:
		if held.release, err = c.PinAt(ctx, keys, at); err != nil {
			return nil, err
		}
		if err = c.checkReadable(ctx, keys, at, step); err != nil {
			held.Close()
		}
	}
	if err != nil {
		return nil, err
	}
	return held, nil
}

// checkReadable asks each shard of a range whether it can be read at a revision.
func (c *Conn) checkReadable(ctx context.Context, keys meta.Range, at meta.Revision, step func() error) error {
	for keys = Clip(keys); ; {
		op := &router.PageOp{Request: &api.ScanPage{Start: []byte(keys.Start), End: []byte(keys.End), Revision: int64(at), RevisionOnly: true}}
		if err := c.calls.do(ctx, op); err != nil {
			return err
		}
		keys.Start = string(op.Result.Resume)
		if err := step(); err != nil || !op.Result.More || keys.Start == "" {
			return err
		}
	}
}

// Close drops the GC pin. It is safe to repeat.
func (h *Held) Close() {
	if !h.closed.Swap(true) {
		h.release()
	}
}

// Check refuses a read that the pin does not protect.
func (h *Held) Check(keys meta.Range) error {
	switch {
	case h.closed.Load():
		return fmt.Errorf("%w: the snapshot is closed", ErrInvalid)
	case !keys.Empty() && !h.Keys.Covers(keys):
		return fmt.Errorf("%w: the snapshot holds only the keys of the range that it was taken of", ErrInvalid)
	}
	return nil
}

// ViewAt runs fn once as a read-only transaction at a revision. Nothing can move its snapshot, so history that is gone is
// an error and no reason to run fn again.
func ViewAt(ctx context.Context, conn *Conn, at meta.Revision, fn func(*Txn) error) error {
	if err := CheckRevision(at); err != nil {
		return err
	}
	snapshot := router.NewSnapshot(at)
	defer conn.Release(snapshot)
	_, err := (&Txn{conn: conn, snapshot: snapshot, readOnly: true}).run(ctx, fn)
	return err
}

// Revision is that of the transaction's snapshot, or 0 before the first read. If a later read has to raise it, the
// transaction's function is run again.
func (tx *Txn) Revision() meta.Revision {
	tx.conn.driver.mu.Lock()
	defer tx.conn.driver.mu.Unlock()
	return tx.snapshot.ReadRevision()
}
