package client

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/router"
)

// Uncommitted is the Revision of what a transaction has written, when it reads that back. A [TTL] that it has given
// does not show in Expires, as that runs from the commit.
const Uncommitted int64 = math.MaxInt64

// Tx is one run of the function of an [Client.Update] or a [Client.View]. It is for one goroutine at a time, and only
// until the function returns. That should return any error of a read but [ErrNotFound]: it may mean "run me again".
//
// Writes are kept until the function returns. One that is wrong, or whose condition is false, fails the transaction then.
type Tx struct {
	conn     *kv.Conn
	snapshot *kv.Snapshot
	readOnly bool

	draft draft
	// conditions are on keys that had not been written, so they are checked against the snapshot at the end.
	conditions []keyCondition
	expiries   expiries

	err              error
	compacted, ended bool
}

type keyCondition struct {
	key      string
	revision int64
}

func (c keyCondition) check(revision int64) error {
	if revision != c.revision {
		return fmt.Errorf("%w: %q has revision %d and not %d, where 0 is absent", ErrConditionFailed, c.key, revision, c.revision)
	}
	return nil
}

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
	if err != nil {
		return nil, err
	}
	return kvsOf(rows), nil
}

func (tx *Tx) checkRead(at meta.Revision) error {
	switch {
	case tx.ended:
		return fmt.Errorf("%w: the transaction's function has returned", ErrInvalid)
	case at != 0:
		return fmt.Errorf("%w: At does not apply within a transaction, which has one snapshot", ErrInvalid)
	}
	return nil
}

func (tx *Tx) read(ctx context.Context, keys []string, opts []ReadOption) ([]*api.KeyValue, error) {
	at, err := revisionIn(opts)
	if err = cmp.Or(err, tx.checkRead(at)); err != nil {
		return nil, err
	}
	for _, key := range keys {
		if err := kv.CheckKey(key); err != nil {
			return nil, fmt.Errorf("get: %w", err)
		}
	}
	stored, err := tx.conn.Read(ctx, tx.snapshot, slices.DeleteFunc(slices.Clone(keys), tx.draft.replaces))
	if err != nil {
		return nil, tx.noteError(err)
	}
	rows := make([]*api.KeyValue, len(keys))
	for i, key := range keys {
		if tx.draft.replaces(key) {
			rows[i] = &api.KeyValue{Key: []byte(key)}
		} else {
			rows[i], stored = stored[0], stored[1:]
			tx.show(rows[i])
		}
		if err := tx.draft.overlay(rows[i]); err != nil {
			return nil, err
		}
	}
	return rows, nil
}

// show is for a stored row that the function is about to see.
func (tx *Tx) show(row *api.KeyValue) {
	if !tx.readOnly {
		tx.expiries.note(row)
	}
}

// noteError gives a read's error for the function. It remembers if the snapshot was lost, whatever the function makes of that.
func (tx *Tx) noteError(err error) error {
	tx.compacted = tx.compacted || errors.Is(err, ErrCompacted)
	if errors.Is(err, router.ErrStale) {
		return fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	return err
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
	if keys := kv.Clip(meta.Range(r)); tx.accept(r.checkBounded()) && !keys.Empty() {
		tx.draft.clear(keys)
		tx.accept(tx.draft.checkSize())
	}
}

// accept reports whether a write can be made, and otherwise keeps the first reason.
func (tx *Tx) accept(err error) bool {
	if tx.ended {
		panic("shardd: a write to a transaction whose function has returned")
	}
	if tx.readOnly {
		err = fmt.Errorf("%w: View only reads; use Update to write", ErrInvalid)
	}
	tx.err = cmp.Or(tx.err, err)
	return tx.err == nil
}

func (tx *Tx) write(key string, change kv.Change, opts []WriteOption) {
	if !tx.accept(cmp.Or(kv.CheckKey(key), meta.CheckValue(len(change.Value)), applyAll(opts, &change))) {
		return
	}
	if change.IfRevision != nil && !tx.accept(tx.require(keyCondition{key, *change.IfRevision})) {
		return
	}
	tx.draft.write(&api.Write{
		Kind: change.Kind, Key: []byte(key), Value: bytes.Clone(change.Value), Delta: change.Delta, Ttl: router.Microseconds(change.TTL),
	})
	tx.accept(tx.draft.checkSize())
}

// require checks a condition on a key that the transaction has written, and leaves any other to its end.
func (tx *Tx) require(c keyCondition) error {
	if err := kv.CheckRevision(meta.Revision(c.revision)); err != nil {
		return err
	}
	switch own := tx.draft.of(c.key); {
	case len(own) == 0:
		tx.conditions = append(tx.conditions, c)
		return nil
	case own[len(own)-1].Kind == api.Write_DELETE:
		return c.check(0)
	default:
		return c.check(Uncommitted)
	}
}
