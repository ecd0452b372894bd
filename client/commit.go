package client

import (
	"bytes"
	"context"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/kv"
)

// Txn is a transaction that needs no reading first. If all its conditions hold it runs Then, and otherwise Else.
// Each operation sees those before it.
type Txn struct {
	If         []Condition
	Then, Else []Op
}

// Condition is a test of one key.
type Condition struct {
	key      string
	is       Comparison
	revision *int64
	value    []byte
}

// Comparison is how a key's revision or value must compare to the one in a [Condition]. Values compare bytewise.
type Comparison int32

// The comparisons.
const (
	Equal    = Comparison(api.Condition_EQUAL)
	NotEqual = Comparison(api.Condition_NOT_EQUAL)
	Less     = Comparison(api.Condition_LESS)
	Greater  = Comparison(api.Condition_GREATER)
)

// RevisionIs tests a key's revision. An absent key's is 0.
func RevisionIs(key string, is Comparison, revision int64) Condition {
	return Condition{key: key, is: is, revision: &revision}
}

// ValueIs tests a key's value. For an absent key only [NotEqual] holds.
func ValueIs(key string, is Comparison, value []byte) Condition {
	return Condition{key: key, is: is, value: append([]byte{}, value...)}
}

// Op is an operation of a [Txn].
type Op struct{ op *api.Operation }

// OpPut stores a value, and clears any expiry.
func OpPut(key string, value []byte) Op {
	return Op{&api.Operation{Key: &api.Operation_Put{Put: []byte(key)}, Value: bytes.Clone(value)}}
}

// OpPutTTL stores a value that expires.
func OpPutTTL(key string, value []byte, ttl time.Duration) Op {
	put, milliseconds := OpPut(key, value), ttl.Milliseconds()
	if ttl%time.Millisecond > 0 {
		milliseconds++
	}
	put.op.TtlMs = &milliseconds
	return put
}

// OpDelete removes a key.
func OpDelete(key string) Op {
	return Op{&api.Operation{Key: &api.Operation_Delete{Delete: []byte(key)}}}
}

// OpAdd changes a counter, as [Client.Add] does.
func OpAdd(key string, delta int64) Op {
	return Op{&api.Operation{Key: &api.Operation_Add{Add: []byte(key)}, Delta: delta}}
}

// OpGet reads a key.
func OpGet(key string) Op { return Op{&api.Operation{Key: &api.Operation_Get{Get: []byte(key)}}} }

// TxnResult is what a [Txn] did.
type TxnResult struct {
	// Succeeded says that all the conditions held, so Then ran.
	Succeeded bool
	// Revision is that of all its writes. A transaction of gets alone has that of the snapshot which it read.
	Revision int64
	// Results has one for each operation that ran: what a get found, with Revision 0 if nothing, or an add's sum.
	// Those of puts and deletes have only a Key.
	Results []KV
}

// Commit runs a transaction atomically and at most once, over any shards. A false condition is no error.
// If an add cannot be done, nothing is written.
func (c *Client) Commit(ctx context.Context, t Txn) (TxnResult, error) {
	request := &api.TxnRequest{If: mapped(t.If, Condition.proto), Then: mapped(t.Then, Op.proto), Else: mapped(t.Else, Op.proto)}
	response, err := kv.RunConditional(ctx, c.conn, request)
	results, err := convertAll(response.GetResults(), err, kvOf)
	return TxnResult{Succeeded: response.GetSucceeded(), Revision: response.GetRevision(), Results: results}, err
}

// proto gives the zero Op as an operation that names no key, which is refused.
func (o Op) proto() *api.Operation {
	if o.op == nil {
		return &api.Operation{}
	}
	return o.op
}

func (c Condition) proto() *api.Condition {
	return &api.Condition{Key: []byte(c.key), Is: api.Condition_Comparison(c.is), Revision: c.revision, Value: c.value}
}
