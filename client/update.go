package client

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/router"
)

// The pause before a transaction that lost a conflict is run again is random, and its bound doubles between these.
const (
	minConflictPause = time.Millisecond
	maxConflictPause = 256 * time.Millisecond
)

var errConflict = errors.New("what the transaction read has changed")

// Update runs fn as one serializable transaction over any shards, and returns the revision of its writes.
//
// fn reads one snapshot, and its own writes. Those are made when it returns, if nothing that it read has changed.
// Otherwise fn is run again, until ctx ends, so it should do nothing else that cannot be repeated. A scan conflicts only
// on the part that was consumed, and adds never conflict with each other. A renewal conflicts if fn got the key, or
// scanned it and writes it.
//
// An error from fn is returned as it is, and a panic goes on up; either way nothing is written.
// If fn writes nothing, the revision is the snapshot's.
func (c *Client) Update(ctx context.Context, fn func(*Tx) error) (revision int64, err error) {
	return c.transact(ctx, fn, false)
}

// View is [Client.Update] for a function that only reads, and returns the snapshot's revision, or 0 if it read nothing.
// It blocks no writer, and may take any time. Now and then it too runs fn again, to move to a later snapshot.
func (c *Client) View(ctx context.Context, fn func(*Tx) error) (revision int64, err error) {
	return c.transact(ctx, fn, true)
}

func (c *Client) transact(ctx context.Context, fn func(*Tx) error, readOnly bool) (int64, error) {
	for runs, pause := 1, minConflictPause; ; runs, pause = runs+1, min(2*pause, maxConflictPause) {
		revision, err := c.attempt(ctx, fn, readOnly)
		if err != errConflict { //nolint:errorlint // One that fn has wrapped is from a transaction of its own.
			return revision, err
		}
		if !flow.Sleep(ctx, rand.N(pause)) {
			return 0, fmt.Errorf("%w: the transaction lost %d conflicts with others, and wrote nothing (%w); allow more time, or read less", ErrUnavailable, runs, ctx.Err())
		}
	}
}

// attempt runs fn on a new snapshot, and again whenever that has to move on.
func (c *Client) attempt(ctx context.Context, fn func(*Tx) error, readOnly bool) (int64, error) {
	snapshot := router.NewSnapshot(0)
	defer c.conn.Release(snapshot)
	for ; ; snapshot.Rerun() {
		tx := &Tx{conn: c.conn, snapshot: snapshot, readOnly: readOnly}
		ops, err := tx.run(ctx, fn)
		switch {
		case tx.compacted:
			return 0, errConflict
		case snapshot.Stale():
		case err != nil:
			return 0, err
		case len(ops) == 0:
			return int64(snapshot.Revision()), nil
		default:
			t := snapshot.Transaction(ops)
			tx.expiries.guard(t)
			result, err := c.conn.Transact(ctx, t)
			if result.GetOutcome() == api.Outcome_CONDITION_FAILED {
				return 0, errConflict
			}
			return result.GetRevision(), err
		}
	}
}

// run gives the operations that fn asks for.
func (tx *Tx) run(ctx context.Context, fn func(*Tx) error) ([]*api.Write, error) {
	defer func() { tx.ended = true }()
	if err := fn(tx); err != nil {
		return nil, err
	}
	if tx.err != nil {
		return nil, tx.err
	}
	if err := tx.checkConditions(ctx); err != nil {
		return nil, err
	}
	for _, keys := range tx.draft.cleared {
		if err := tx.deleteStored(ctx, keys); err != nil {
			return nil, err
		}
	}
	return slices.Concat(tx.draft.writes.Values()...), nil
}

// deleteStored names the keys of a deleted range, and has the commit depend on there being no others.
func (tx *Tx) deleteStored(ctx context.Context, keys meta.Range) error {
	for row, err := range tx.stored(ctx, kv.Query{Range: keys, KeysOnly: true}) {
		if err != nil {
			return err
		}
		if _, written := tx.draft.writes.Get(string(row.Key)); !written {
			tx.draft.write(&api.Write{Kind: api.Write_DELETE, Key: row.Key})
		}
		if err := tx.draft.checkSize(); err != nil {
			return fmt.Errorf("%w, or use Client.DeleteRange", err)
		}
	}
	tx.snapshot.Scanned(keys)
	return nil
}

// checkConditions reads the keys, so that the commit depends on them.
func (tx *Tx) checkConditions(ctx context.Context) error {
	keys := make([]string, len(tx.conditions))
	for i, c := range tx.conditions {
		keys[i] = c.key
	}
	rows, err := tx.conn.Read(ctx, tx.snapshot, keys)
	for i, row := range rows {
		if err := tx.conditions[i].check(row.Revision); err != nil {
			return err
		}
	}
	return tx.noteError(err)
}
