package kv

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/router"
)

// RunConditional runs an if-then-else transaction, like etcd's Txn: if all the conditions hold, one list of operations,
// and otherwise the other. It keeps the request's memory, which the caller must not change afterwards.
func RunConditional(ctx context.Context, c *Conn, request *api.TxnRequest) (*api.TxnResponse, error) {
	for i := range request.If {
		if err := checkTransaction(&api.Transaction{Conditions: request.If[i : i+1]}); err != nil {
			return nil, fmt.Errorf("if[%d]: %w", i, err)
		}
	}
	then, err := writesOf("then", request.Then)
	if err != nil {
		return nil, err
	}
	otherwise, err := writesOf("else", request.Else)
	if err != nil {
		return nil, err
	}
	// The lists are cloned because the commit sorts them, and the results must come in the caller's order.
	t := &api.Transaction{Conditions: slices.Clone(request.If), Then: slices.Clone(then), Otherwise: slices.Clone(otherwise)}
	unconditional := len(t.Conditions) == 0 && len(otherwise) == 0
	if unconditional && len(then) > 0 && onlyGets(then) && request.RequestId == "" && request.Observed == 0 {
		return readOnlyConditional(ctx, c, t)
	}
	change := Change{Kind: api.Write_TRANSACT, Transaction: t, RequestID: request.RequestId, FirstSent: meta.Time(request.FirstSent)}
	result, err := c.transact(ctx, change, meta.Revision(request.Observed))
	if err != nil {
		return nil, err
	}
	response := &api.TxnResponse{Succeeded: result.Outcome == api.Outcome_OK, Revision: result.Revision}
	if !response.Succeeded {
		then = otherwise
	}
	response.Results, err = replay(ctx, c, then, result)
	switch {
	case err == nil:
		return response, nil
	case !onlyGets(then):
		advice := fmt.Sprintf("the transaction did commit, at revision %d, and only its results are missing", result.Revision)
		return nil, AsUnknownOutcome(err, advice)
	}
	return nil, err
}

// onlyGets reports whether operations write nothing. In a transaction a get is a HOLD, which only locks its key.
func onlyGets(ops []*api.Write) bool {
	return !slices.ContainsFunc(ops, func(op *api.Write) bool { return op.Kind != api.Write_HOLD })
}

// readOnlyConditional answers a transaction of nothing but gets from a snapshot, which needs no locks and no log entry.
func readOnlyConditional(ctx context.Context, c *Conn, t *api.Transaction) (*api.TxnResponse, error) {
	keys := make([]string, len(t.Then))
	for i, get := range t.Then {
		keys[i] = string(get.Key)
	}
	meta.SortTransaction(t)
	if err := checkTransaction(t); err != nil {
		return nil, err
	}
	rows, revision, err := c.GetMany(ctx, keys, 0)
	if err != nil {
		return nil, err
	}
	return &api.TxnResponse{Succeeded: true, Revision: int64(revision), Results: rows}, nil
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

// writeOf checks an operation of the KV service, and converts it to the write that a shard takes.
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
	return write, CheckKeyValue(string(write.Key), write.Value)
}

// replay works out the results of a committed branch's gets and adds, by applying the branch to the keys as they were just
// below its revision. The transaction had those keys locked, so the results are exact, and no shard has to keep values in
// its dedup records for a client that might ask again.
func replay(ctx context.Context, c *Conn, ops []*api.Write, commit *api.Result) ([]*api.KeyValue, error) {
	revision, at := meta.Revision(commit.Revision), meta.Time(cmp.Or(commit.Time, commit.Revision))
	var needed []string
	rows := make(map[string]*api.KeyValue)
	for _, op := range ops {
		if key := string(op.Key); rows[key] == nil {
			rows[key] = &api.KeyValue{Key: op.Key}
			if op.Kind == api.Write_HOLD || op.Kind == api.Write_ADD {
				needed = append(needed, key)
			}
		}
	}
	before, _, err := c.GetMany(ctx, needed, meta.RevisionBefore(commit))
	if err != nil {
		return nil, err
	}
	for _, row := range before {
		rows[string(row.Key)] = row
	}
	results := make([]*api.KeyValue, len(ops))
	size := 0
	for i, op := range ops {
		row := rows[string(op.Key)]
		if err := applyToRow(row, op, revision, at); err != nil {
			return nil, err
		}
		results[i] = &api.KeyValue{Key: op.Key}
		if op.Kind == api.Write_HOLD || op.Kind == api.Write_ADD {
			results[i] = &api.KeyValue{Key: op.Key, Value: bytes.Clone(row.Value), Revision: row.Revision, Expires: row.Expires}
		}
		size += len(results[i].Value)
		if err := meta.CheckAnswer(size, c.maxAnswer); err != nil {
			return nil, err
		}
	}
	return results, nil
}

// applyToRow changes a row as a shard would, for an operation of a transaction with this revision and time of day.
// The time is 0 while it is not known, and a put then shows no expiry.
func applyToRow(row *api.KeyValue, op *api.Write, revision meta.Revision, at meta.Time) error {
	mutation := meta.Mutation{Kind: op.Kind, Value: op.Value, Delta: op.Delta}
	if at != 0 {
		mutation.TTL = time.Duration(op.Ttl) * time.Microsecond
	}
	before := meta.KeyVersion{
		Value: row.Value, Revision: meta.Revision(row.Revision), Expires: meta.Time(row.Expires), Deleted: row.Revision == 0,
	}
	after, _, outcome := mutation.Apply(before, revision, at)
	if outcome != api.Outcome_OK {
		return errorOnKey("add to", string(op.Key), &api.Result{Outcome: outcome}, nil)
	}
	if after.Deleted {
		after.Revision = 0
	}
	*row = api.KeyValue{Key: row.Key, Value: after.Value, Revision: int64(after.Revision), Expires: int64(after.Expires)}
	return nil
}
