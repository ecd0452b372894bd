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

// Release lets the history move past a snapshot.
func (c *Conn) Release(snapshot *Snapshot) {
	c.mu.Lock()
	defer c.mu.Unlock()
	snapshot.Close()
}

// Read gives a row for each key, in their order. An absent key has revision 0.
func (c *Conn) Read(ctx context.Context, snapshot *Snapshot, keys []string) ([]*api.KeyValue, error) {
	for _, key := range keys {
		if err := CheckKey(key); err != nil {
			return nil, &keyError{"get", key, err}
		}
	}
	if len(keys) == 0 {
		return nil, nil
	}
	call := &router.Call{Kind: router.Read, Snapshot: snapshot, Keys: slices.Compact(slices.Sorted(slices.Values(keys))), MaxBytes: c.maxAnswer}
	if _, err := c.do(ctx, call); err != nil {
		return nil, fmt.Errorf("get: %w", err)
	}
	rows := make([]*api.KeyValue, len(keys))
	size := 0
	for i, key := range keys {
		at, _ := slices.BinarySearch(call.Keys, key)
		result := call.Results[at]
		size += len(result.Value)
		if err := meta.CheckAnswer(size, c.maxAnswer); err != nil {
			return nil, fmt.Errorf("get: %w", err)
		}
		rows[i] = &api.KeyValue{Key: []byte(key), Value: result.Value, Revision: result.Revision, Expires: result.Expires}
		if len(call.Keys) < len(keys) {
			rows[i].Value = bytes.Clone(result.Value) // A key that is named twice gets two values.
		}
	}
	return rows, nil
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

// GetAt reads a key at a revision, or with 0 at the present. An absent one is ErrNotFound.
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

// Present gives ErrNotFound for the row of an absent key.
func Present(row *api.KeyValue) error {
	if row.Revision == 0 {
		return &keyError{"get", string(row.Key), ErrNotFound}
	}
	return nil
}

// Cover raises a snapshot to hold every acknowledged write in a range, so that the range can be scanned at its revision.
func (c *Conn) Cover(ctx context.Context, snapshot *Snapshot, keys meta.Range) error {
	_, err := c.do(ctx, &router.Call{Kind: router.Cover, Snapshot: snapshot, Range: Clip(keys)})
	return err
}

// Revision gives one at or above every acknowledged write in a range.
func (c *Conn) Revision(ctx context.Context, keys meta.Range) (meta.Revision, error) {
	if keys = Clip(keys); keys.Empty() {
		keys = Clip(meta.Only(keys.End[:min(len(keys.End), meta.MaxKeyBytes)])) // Any will do, and some shard must give it.
	}
	snapshot := router.NewSnapshot(0)
	defer c.Release(snapshot)
	if err := c.Cover(ctx, snapshot, keys); err != nil {
		return 0, fmt.Errorf("revision: %w", err)
	}
	return snapshot.Revision(), nil
}
