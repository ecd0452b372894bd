package kv

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/router"
)

// Transact commits a transaction at most once. It keeps t, which the caller must not change afterwards. A false condition
// is no error: the result's outcome is then CONDITION_FAILED.
func (c *Conn) Transact(ctx context.Context, t *api.Transaction) (*api.Result, error) {
	return c.transact(ctx, Change{Kind: api.Write_TRANSACT, Transaction: t}, 0)
}

// transact sends a transaction as one write to its primary key. The leader of that key's shard coordinates the commit.
func (c *Conn) transact(ctx context.Context, change Change, observed meta.Revision) (*api.Result, error) {
	t := change.Transaction
	meta.SortTransaction(t)
	if err := checkTransaction(t); err != nil {
		return nil, err
	}
	primaryKey := string(meta.PrimaryKey(t))
	if err := c.observer.beforeWrite(ctx, primaryKey, observed); err != nil {
		return nil, fmt.Errorf("commit: %w", err)
	}
	result, err := c.calls.write(ctx, router.WriteOp{Key: primaryKey, Change: change})
	if err == nil && result.Outcome != api.Outcome_CONDITION_FAILED {
		err = outcomeError(result)
	}
	if faults := result.GetVerdict().GetFaults(); err != nil && len(faults) > 0 {
		err = &keyError{"add to", string(faults[0].Key), err}
	}
	if err != nil {
		return nil, fmt.Errorf("commit: %w", err)
	}
	return result, nil
}

// RunCoordinatorTask starts the two-phase commit, or the resolving of locks, that the Conn's own node has asked for. It does
// not wait: done gets the result, which is nil if the outcome is not known.
func (c *Conn) RunCoordinatorTask(task *meta.CoordinatorTask, done func(*api.Result)) {
	op := &router.CoordinateOp{Task: task}
	c.driver.submit(&router.Call{Op: op, Done: func(*router.Call) { done(op.Result) }})
}

// checkTransaction refuses a sorted transaction that no shard would take, with ErrTooLarge or ErrInvalid.
func checkTransaction(t *api.Transaction) error {
	err := meta.CheckTransaction(t)
	if err != nil && !errors.Is(err, ErrTooLarge) {
		return fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	return err
}

// Deletion is how far the deletion of a range has got, from the revision of the snapshot whose keys it deletes.
type Deletion struct {
	Deleted         int64
	Before, Reached meta.Revision
}

// DeleteRange deletes the keys that a range holds when the call begins, a few thousand to a transaction. It reports at each
// sign of progress, and returns a count even if it fails.
func (c *Conn) DeleteRange(ctx context.Context, keys meta.Range, report func(Deletion)) (deleted int64, err error) {
	var before, reached meta.Revision
	step := func() { report(Deletion{Deleted: deleted, Before: before, Reached: reached}) }
	fail := func(err error) (int64, error) {
		err = fmt.Errorf("delete: %w", err)
		if deleted > 0 {
			err = AsUnknownOutcome(err, fmt.Sprintf("%d keys have been deleted; run it again for the rest", deleted))
		}
		return deleted, err
	}
	for page, err := range c.ScanSteps(ctx, Query{Range: keys, KeysOnly: true, Deleting: true}, step) {
		if err != nil {
			return fail(err)
		}
		before = page.Revision
		reached = max(reached, page.Revision)
		step()
		for rows := range slices.Chunk(page.Rows, meta.MaxBatchCalls) {
			piece := &api.Transaction{Then: make([]*api.Write, len(rows))}
			for i, row := range rows {
				piece.Then[i] = &api.Write{Kind: api.Write_DELETE, Key: row.Key}
			}
			result, err := c.Transact(ctx, piece)
			if err != nil {
				return fail(err)
			}
			deleted += result.Deletions
			reached = meta.Revision(result.Revision)
			step()
		}
	}
	step()
	return deleted, nil
}
