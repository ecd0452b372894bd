package kv

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/router"
)

// The pause before a transaction that lost a conflict is run again is random, and its bound doubles between these.
const (
	minConflictPause = time.Millisecond
	maxConflictPause = 256 * time.Millisecond
)

var errConflict = errors.New("what the transaction read has changed")

// RunTxn runs fn as one serializable transaction, and runs it again after each conflict until ctx ends. It returns the
// revision of the writes, or that of the snapshot if there are none. An error from fn is returned as it is.
func RunTxn(ctx context.Context, conn *Conn, readOnly bool, fn func(*Txn) error) (int64, error) {
	for attempts, pause := 1, minConflictPause; ; attempts, pause = attempts+1, min(2*pause, maxConflictPause) {
		revision, err := attemptTxn(ctx, conn, readOnly, fn)
		if err != errConflict { //nolint:errorlint // One that fn has wrapped is from a transaction of its own.
			return revision, err
		}
		if !flow.Sleep(ctx, rand.N(pause)) {
			return 0, fmt.Errorf("%w: the transaction lost %d conflicts with others, and wrote nothing (%w); "+
				"allow more time, or read less", ErrUnavailable, attempts, ctx.Err())
		}
	}
}

// attemptTxn runs fn on a new snapshot, and commits its writes. If the snapshot's revision has to be raised past a change
// to something that fn has read, fn is run again at once.
func attemptTxn(ctx context.Context, conn *Conn, readOnly bool, fn func(*Txn) error) (int64, error) {
	snapshot := router.NewSnapshot(0)
	defer conn.Release(snapshot)
	for ; ; snapshot.Rerun() {
		tx := &Txn{conn: conn, snapshot: snapshot, readOnly: readOnly}
		ops, err := tx.run(ctx, fn)
		switch {
		case tx.compacted:
			return 0, errConflict
		case snapshot.Stale(): // Run fn again, at the raised revision.
		case err != nil:
			return 0, err
		case len(ops) == 0:
			return int64(snapshot.Revision()), nil
		default:
			t := snapshot.Transaction(ops)
			tx.expiries.addConditions(t)
			result, err := conn.Transact(ctx, t)
			if result.GetOutcome() == api.Outcome_CONDITION_FAILED {
				return 0, errConflict
			}
			return result.GetRevision(), err
		}
	}
}

// run calls fn, checks the conditions of its writes, and returns the operations to commit.
func (tx *Txn) run(ctx context.Context, fn func(*Txn) error) ([]*api.Write, error) {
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
	for _, keys := range tx.buffer.deleted {
		if err := tx.deleteStored(ctx, keys); err != nil {
			return nil, err
		}
	}
	return slices.Concat(tx.buffer.writes.Values()...), nil
}

// deleteStored buffers a delete for each stored key of a deleted range, and makes the commit depend on there being no others.
func (tx *Txn) deleteStored(ctx context.Context, keys meta.Range) error {
	for row, err := range tx.stored(ctx, Query{Range: keys, KeysOnly: true}, func(*api.KeyValue) {}) {
		if err != nil {
			return err
		}
		if _, written := tx.buffer.writes.Get(string(row.Key)); !written {
			tx.buffer.write(&api.Write{Kind: api.Write_DELETE, Key: row.Key})
		}
		if err := tx.buffer.checkSize(); err != nil {
			return fmt.Errorf("%w, or use Client.DeleteRange", err)
		}
	}
	tx.snapshot.Scanned(keys)
	return nil
}

// checkConditions checks the conditional writes against the snapshot. Reading their keys makes the commit depend on them.
func (tx *Txn) checkConditions(ctx context.Context) error {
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
	return tx.readError(err)
}
