package client

import (
	"cmp"
	"context"
	"iter"
	"math"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
)

// Uncommitted is the Revision of what a transaction has written, when it reads that back. A [TTL] that it has given
// does not show in Expires, as that runs from the commit.
const Uncommitted int64 = math.MaxInt64

// Tx is one run of the function of an [Client.Update] or a [Client.View]. It is for one goroutine at a time, and only
// until the function returns. That should return any error of a read but [ErrNotFound]: it may mean "run me again".
//
// Writes are kept until the function returns. One that is wrong, or whose condition is false, fails the transaction then.
type Tx struct{ txn *kv.Txn }

// Update runs fn as one serializable transaction over any shards, and returns the revision of its writes.
//
// fn reads one snapshot, and its own writes. Those are made when it returns, if nothing that it read has changed.
// Otherwise fn is run again, until ctx ends, so it should do nothing else that cannot be repeated. A scan conflicts only
// on the part that was consumed, and adds never conflict with each other. A renewal conflicts if fn got the key, or
// scanned it and writes it. Transactions that keep conflicting over a key, or the head of a range, take turns.
//
// An error from fn is returned as it is, and a panic goes on up; either way nothing is written.
// If fn writes nothing, the revision is the snapshot's.
func (c *Client) Update(ctx context.Context, fn func(*Tx) error) (revision int64, err error) {
	return kv.RunTxn(ctx, c.conn, false, func(txn *kv.Txn) error { return fn(&Tx{txn}) })
}

// View is [Client.Update] for a function that only reads, and returns the snapshot's revision, or 0 if it read nothing.
// It blocks no writer, and may take any time. It may run fn again to move to a later snapshot, but at most twice.
//
// It takes [At]. It then runs fn once, and a read of history that is gone is [ErrCompacted].
func (c *Client) View(ctx context.Context, fn func(*Tx) error, opts ...ReadOption) (revision int64, err error) {
	at, err := revisionIn(opts)
	if err != nil {
		return 0, err
	}
	if at != 0 {
		if err := kv.ViewAt(ctx, c.conn, at, func(txn *kv.Txn) error { return fn(&Tx{txn}) }); err != nil {
			return 0, err
		}
		return int64(at), nil
	}
	return kv.RunTxn(ctx, c.conn, true, func(txn *kv.Txn) error { return fn(&Tx{txn}) })
}

// Revision is that of the snapshot which the transaction reads. The first read chooses it, so it may be 0 before that. If a
// later read needs a newer snapshot, the function is run again, so its last run is never told a revision that it did not read at.
func (tx *Tx) Revision() int64 { return int64(tx.txn.Revision()) }

// Get is [Client.Get] within the transaction. It takes no option.
func (tx *Tx) Get(ctx context.Context, key string, opts ...ReadOption) (KV, error) {
	rows, err := tx.read(ctx, []string{key}, opts)
	if err == nil {
		err = kv.Present(rows[0])
	}
	if err != nil {
		return KV{}, err
	}
	return kvOf(rows[0]), nil
}

// GetMany is [Client.GetMany] within the transaction. It takes no option.
func (tx *Tx) GetMany(ctx context.Context, keys []string, opts ...ReadOption) ([]KV, error) {
	rows, err := tx.read(ctx, keys, opts)
	return convertAll(rows, err, kvOf)
}

func (tx *Tx) read(ctx context.Context, keys []string, opts []ReadOption) ([]*api.KeyValue, error) {
	at, err := revisionIn(opts)
	if err != nil {
		return nil, err
	}
	return tx.txn.Read(ctx, keys, at)
}

// Scan is [Client.Scan] within the transaction. It takes every [ReadOption] but [At], and sees the writes that the
// transaction had made when the loop began. The transaction depends on the range only as far as the loop has gone.
func (tx *Tx) Scan(ctx context.Context, r Range, opts ...ReadOption) iter.Seq2[KV, error] {
	return func(yield func(KV, error) bool) {
		query, err := queryOf(r, opts)
		if err != nil {
			yield(KV{}, err)
			return
		}
		for row, err := range tx.txn.Scan(ctx, query) {
			if !yield(kvOf(row), err) {
				return
			}
		}
	}
}

// Put is [Client.Put] within the transaction.
func (tx *Tx) Put(key string, value []byte, opts ...WriteOption) {
	tx.write(key, kv.Change{Kind: api.Write_PUT, Value: value}, opts)
}

// Delete is [Client.Delete] within the transaction.
func (tx *Tx) Delete(key string, opts ...WriteOption) {
	tx.write(key, kv.Change{Kind: api.Write_DELETE}, opts)
}

// Add is [Client.Add] within the transaction. It does not read the key, so it conflicts with nothing.
func (tx *Tx) Add(key string, delta int64) {
	tx.write(key, kv.Change{Kind: api.Write_ADD, Delta: delta}, nil)
}

// DeleteRange deletes all the keys in a range, which needs an End. It conflicts as a scan of the range does, and each
// key counts towards the transaction's limits.
func (tx *Tx) DeleteRange(r Range) {
	tx.txn.CheckWrite(r.checkBounded())
	tx.txn.DeleteRange(meta.Range(r))
}

func (tx *Tx) write(key string, change kv.Change, opts []WriteOption) {
	if err := applyAll(opts, &change); err != nil {
		tx.txn.CheckWrite(cmp.Or(kv.CheckKeyValue(key, change.Value), err))
	}
	tx.txn.Write(key, change)
}
