package kv

import (
	"bytes"
	"context"
	"fmt"
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/router"
)

// Snapshot is what a transaction reads from. It is for one goroutine at a time, which ends it with Release.
type Snapshot = router.Snapshot

// Release drops a snapshot's GC pin, so that the GC threshold can move past it.
func (c *Conn) Release(snapshot *Snapshot) {
	c.driver.mu.Lock()
	defer c.driver.mu.Unlock()
	snapshot.Close()
}

// Read returns a row for each key from a snapshot, in the order of the keys. An absent key has revision 0.
func (c *Conn) Read(ctx context.Context, snapshot *Snapshot, keys []string) ([]*api.KeyValue, error) {
	if err := checkKeys("get", keys); err != nil || len(keys) == 0 {
		return nil, err
	}
	op := &router.ReadOp{Snapshot: snapshot, Keys: slices.Compact(slices.Sorted(slices.Values(keys))), MaxBytes: c.maxAnswer}
	if err := c.calls.do(ctx, op); err != nil {
		return nil, fmt.Errorf("get: %w", err)
	}
	rows := make([]*api.KeyValue, len(keys))
	size := 0
	for i, key := range keys {
		at, _ := slices.BinarySearch(op.Keys, key)
		result := op.Results[at]
		size += len(result.Value)
		if err := meta.CheckAnswer(size, c.maxAnswer); err != nil {
			return nil, fmt.Errorf("get: %w", err)
		}
		rows[i] = rowOf(key, result)
		if len(op.Keys) < len(keys) {
			rows[i].Value = bytes.Clone(result.Value) // A key that is named twice gets two values.
		}
	}
	return rows, nil
}

// rowOf gives the row of a key that was read.
func rowOf(key string, result *api.Result) *api.KeyValue {
	return &api.KeyValue{
		Key: []byte(key), Value: result.Value, Revision: result.Revision, Expires: result.Expires,
		CreateRevision: result.CreateRevision, Version: result.Version, Lease: result.Lease,
	}
}

// GetMany is Read on a snapshot of its own: at a revision, or with 0 at the present.
func (c *Conn) GetMany(ctx context.Context, keys []string, at meta.Revision) ([]*api.KeyValue, meta.Revision, error) {
	if err := CheckRevision(at); err != nil {
		return nil, 0, err
	}
	snapshot := router.NewSnapshot(at)
	defer c.Release(snapshot)
	rows, err := c.Read(ctx, snapshot, keys)
	return rows, snapshot.Revision(), err
}

// GetAt reads a key at a revision, or with 0 at the present. An absent key is ErrNotFound.
func (c *Conn) GetAt(ctx context.Context, key string, at meta.Revision) (*api.Result, error) {
	if at == 0 {
		return c.Get(ctx, key)
	}
	rows, _, err := c.GetMany(ctx, []string{key}, at)
	if err == nil {
		err = Present(rows[0])
	}
	if err != nil {
		return nil, err
	}
	return &api.Result{Value: rows[0].Value, Revision: rows[0].Revision, Expires: rows[0].Expires}, nil
}

// Present returns ErrNotFound for the row of an absent key, and otherwise nil.
func Present(row *api.KeyValue) error {
	if row.Revision == 0 {
		return &keyError{"get", string(row.Key), ErrNotFound}
	}
	return nil
}

// cover raises a snapshot's revision until it includes every acknowledged write in a range, which can then be scanned.
func (c *Conn) cover(ctx context.Context, snapshot *Snapshot, keys meta.Range) error {
	return c.calls.do(ctx, &router.CoverOp{Snapshot: snapshot, Range: Clip(keys)})
}

// Pin returns a revision at or above every acknowledged write in a range, and holds a GC pin that keeps the range readable
// at that revision until release is called.
func (c *Conn) Pin(ctx context.Context, keys meta.Range) (at meta.Revision, release func(), err error) {
	snapshot := router.NewSnapshot(0)
	if err := c.cover(ctx, snapshot, keys); err != nil {
		c.Release(snapshot)
		return 0, nil, err
	}
	return snapshot.Revision(), func() { c.Release(snapshot) }, nil
}

// PinAt holds a GC pin that keeps a range's history from a revision on, until release is called. It brings back no history
// that is gone, and does not look: the reads will tell.
func (c *Conn) PinAt(ctx context.Context, keys meta.Range, at meta.Revision) (release func(), err error) {
	snapshot := router.NewSnapshot(at)
	if err := c.cover(ctx, snapshot, keys); err != nil {
		c.Release(snapshot)
		return nil, err
	}
	return func() { c.Release(snapshot) }, nil
}

// Revision returns a revision at or above every acknowledged write in a range.
func (c *Conn) Revision(ctx context.Context, keys meta.Range) (meta.Revision, error) {
	keys = Clip(keys)
	if keys.Empty() { // Any revision will do, but some shard must give it.
		keys = meta.Only(keys.End[:min(len(keys.End), meta.MaxKeyBytes)])
	}
	at, release, err := c.Pin(ctx, keys)
	if err != nil {
		return 0, fmt.Errorf("revision: %w", err)
	}
	release()
	return at, nil
}
