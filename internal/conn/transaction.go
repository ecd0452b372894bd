package conn

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/router"
)

// Transact commits a transaction at most once, and keeps its memory. A false condition is no error: see the outcome.
func (c *Conn) Transact(ctx context.Context, t *api.Transaction, requestID string) (*api.Result, error) {
	meta.SortTransaction(t)
	if err := meta.CheckTransaction(t); errors.Is(err, ErrTooLarge) {
		return nil, err
	} else if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	change := Change{Kind: api.Write_TRANSACT, Transaction: t, RequestID: requestID}
	result, err := c.do(ctx, &router.Call{Kind: router.Write, Key: string(meta.Anchor(t)), Change: change})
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

// Commit runs conditions and operations as one transaction, and keeps their memory.
func (c *Conn) Commit(ctx context.Context, request *api.TxnRequest) (*api.TxnResponse, error) {
	then, err := writesOf("then", request.Then)
	if err != nil {
		return nil, err
	}
	otherwise, err := writesOf("else", request.Else)
	if err != nil {
		return nil, err
	}
	t := &api.Transaction{Conditions: slices.Clone(request.If), Then: slices.Clone(then), Otherwise: slices.Clone(otherwise)}
	result, err := c.Transact(ctx, t, request.RequestId)
	if err != nil {
		return nil, err
	}
	response := &api.TxnResponse{Succeeded: result.Outcome == api.Outcome_OK, Revision: result.Revision}
	if !response.Succeeded {
		then = otherwise
	}
	if response.Results, err = c.replay(ctx, then, meta.Revision(result.Revision)); err != nil {
		return nil, InPart(err, fmt.Sprintf("the transaction did commit, at revision %d, and only its results are missing", result.Revision))
	}
	return response, nil
}

func writesOf(branch string, ops []*api.Operation) ([]*api.Write, error) {
	writes := make([]*api.Write, len(ops))
	for i, op := range ops {
		write, err := writeOf(op)
		if err != nil {
			return nil, fmt.Errorf("%s[%d]: %w", branch, i, err)
		}
		writes[i] = write
	}
	return writes, nil
}

func writeOf(op *api.Operation) (*api.Write, error) {
	ttl, err := TTLFrom(op.TtlMs)
	if err != nil {
		return nil, err
	}
	write := &api.Write{Value: op.Value, Delta: op.Delta, Ttl: router.Microseconds(ttl)}
	switch named := op.Key.(type) {
	case *api.Operation_Put:
		write.Kind, write.Key = api.Write_PUT, named.Put
	case *api.Operation_Delete:
		write.Kind, write.Key = api.Write_DELETE, named.Delete
	case *api.Operation_Add:
		write.Kind, write.Key = api.Write_ADD, named.Add
	case *api.Operation_Get:
		write.Kind, write.Key = api.Write_HOLD, named.Get
	default:
		return nil, fmt.Errorf("%w: an operation names its key as put, delete, add or get", ErrInvalid)
	}
	if write.Kind != api.Write_PUT && (len(op.Value) > 0 || ttl != 0) || write.Kind != api.Write_ADD && op.Delta != 0 {
		return nil, fmt.Errorf("%w: only a put has a value or a time to live, and only an add a delta", ErrInvalid)
	}
	return write, errors.Join(CheckKey(string(write.Key)), meta.CheckValue(len(write.Value)))
}

// replay works out what a branch's gets and adds found, from the keys as they were just before it. The transaction held
// those keys, so that is exact; and no shard has to keep values for a client that might ask again.
func (c *Conn) replay(ctx context.Context, ops []*api.Write, revision meta.Revision) ([]*api.KeyValue, error) {
	var needed []string
	rows := make(map[string]*api.KeyValue)
	for _, op := range ops {
		if key := string(op.Key); rows[key] == nil {
			if rows[key] = (&api.KeyValue{Key: op.Key}); op.Kind == api.Write_HOLD || op.Kind == api.Write_ADD {
				needed = append(needed, key)
			}
		}
	}
	before, _, err := c.GetMany(ctx, needed, revision-1)
	if err != nil {
		return nil, err
	}
	for _, row := range before {
		rows[string(row.Key)] = row
	}
	results := make([]*api.KeyValue, len(ops))
	for i, op := range ops {
		row := rows[string(op.Key)]
		if err := Apply(row, op, revision); err != nil {
			return nil, err
		}
		if results[i] = (&api.KeyValue{Key: op.Key}); op.Kind == api.Write_HOLD || op.Kind == api.Write_ADD {
			results[i].Value, results[i].Revision, results[i].Expires = bytes.Clone(row.Value), row.Revision, row.Expires
		}
	}
	return results, nil
}

// Apply changes a row as a shard would, for an operation of a transaction with this revision.
func Apply(row *api.KeyValue, op *api.Write, revision meta.Revision) error {
	switch op.Kind {
	case api.Write_PUT:
		row.Value, row.Revision, row.Expires = op.Value, int64(revision), 0
		if op.Ttl != 0 && revision != meta.Newest {
			row.Expires = row.Revision + op.Ttl
		}
	case api.Write_DELETE:
		row.Value, row.Revision, row.Expires = nil, 0, 0
	case api.Write_ADD:
		sum, outcome := op.Delta, api.Outcome_OK
		if row.Revision != 0 {
			sum, outcome = meta.Add(row.Value, op.Delta)
		}
		if outcome != api.Outcome_OK {
			return &keyError{"add to", string(op.Key), outcomeError(&api.Result{Outcome: outcome})}
		}
		row.Value, row.Revision = strconv.AppendInt(nil, sum, 10), int64(revision)
	default:
	}
	return nil
}

// DeleteRange deletes the keys that a range holds when it begins, a few thousand to a transaction. It calls progress after
// each, and gives a count even if it fails.
func (c *Conn) DeleteRange(ctx context.Context, keys meta.Range, progress func()) (deleted int64, err error) {
	fail := func(err error) (int64, error) {
		if err = fmt.Errorf("delete: %w", err); deleted > 0 {
			err = InPart(err, fmt.Sprintf("%d keys have been deleted; run it again for the rest", deleted))
		}
		return deleted, err
	}
	for page, err := range c.Scan(ctx, Query{Range: keys, KeysOnly: true}) {
		if err != nil {
			return fail(err)
		}
		for rows := range slices.Chunk(page.Rows, meta.MaxBatchCalls) {
			piece := &api.Transaction{Then: make([]*api.Write, len(rows))}
			for i, row := range rows {
				piece.Then[i] = &api.Write{Kind: api.Write_DELETE, Key: row.Key}
			}
			result, err := c.Transact(ctx, piece, "")
			if err != nil {
				return fail(err)
			}
			deleted += result.Sum
			progress()
		}
	}
	return deleted, nil
}
