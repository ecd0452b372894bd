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

// Transact commits a transaction at most once, and keeps its memory. A false condition is no error: see the outcome.
func (c *Conn) Transact(ctx context.Context, t *api.Transaction) (*api.Result, error) {
	return c.transact(ctx, Change{Kind: api.Write_TRANSACT, Transaction: t}, 0)
}

func (c *Conn) transact(ctx context.Context, change Change, observed meta.Revision) (*api.Result, error) {
	t := change.Transaction
	meta.SortTransaction(t)
	if err := checkTransaction(t); err != nil {
		return nil, err
	}
	anchor := string(meta.PrimaryKey(t))
	if err := c.precedeWrite(ctx, anchor, observed); err != nil {
		return nil, fmt.Errorf("commit: %w", err)
	}
	result, err := c.do(ctx, &router.Call{Kind: router.Write, Key: anchor, Change: change})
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

func checkTransaction(t *api.Transaction) error {
	err := meta.CheckTransaction(t)
	if err != nil && !errors.Is(err, ErrTooLarge) {
		return fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	return err
}

// DeleteRange deletes the keys that a range holds when it begins, a few thousand to a transaction. It reports at each
// sign of progress, with the count so far and the revision reached, and gives a count even if it fails.
func (c *Conn) DeleteRange(ctx context.Context, keys meta.Range, report func(int64, meta.Revision)) (deleted int64, err error) {
	var reached meta.Revision
	step := func() { report(deleted, reached) }
	fail := func(err error) (int64, error) {
		if err = fmt.Errorf("delete: %w", err); deleted > 0 {
			err = InPart(err, fmt.Sprintf("%d keys have been deleted; run it again for the rest", deleted))
		}
		return deleted, err
	}
	for page, err := range c.ScanSteps(ctx, Query{Range: keys, KeysOnly: true}, step) {
		if err != nil {
			return fail(err)
		}
		reached = max(reached, page.Revision)
		for rows := range slices.Chunk(page.Rows, meta.MaxBatchCalls) {
			piece := &api.Transaction{Then: make([]*api.Write, len(rows))}
			for i, row := range rows {
				piece.Then[i] = &api.Write{Kind: api.Write_DELETE, Key: row.Key}
			}
			result, err := c.Transact(ctx, piece)
			if err != nil {
				return fail(err)
			}
			deleted, reached = deleted+result.Deletions, meta.Revision(result.Revision)
			step()
		}
	}
	step()
	return deleted, nil
}
