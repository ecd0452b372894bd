// Package cache keeps a local copy of a range of keys, by listing it once and then watching it.
//
// The copy is saved together with its revision. After a restart it serves at once, and fetches only what it missed.
// Each change rewrites the file, which suits a small range. A large one would be saved now and then: any saved revision
// is safe to resume from.
package cache

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"io/fs"
	"maps"
	"os"
	"sync/atomic"

	"github.com/shardd/shardd/client"
)

// Snapshot is the whole range as it was at one revision, so it never shows half a transaction. Nobody changes it.
type Snapshot struct {
	// Revision is 0 until the range has been listed.
	Revision int64
	Values   map[string][]byte
}

// Cache may be read by any number of goroutines while one follows the cluster.
type Cache struct {
	keys    client.Range
	file    string
	current atomic.Pointer[Snapshot]
}

// Open starts from what an earlier run has saved in a file, if it exists. A file is for one range of one cluster.
func Open(file string, keys client.Range) (*Cache, error) {
	data, err := os.ReadFile(file)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	saved := &Snapshot{}
	if gob.NewDecoder(bytes.NewReader(data)).Decode(saved) != nil {
		saved = &Snapshot{} // A file that is missing, or that a power cut has left short, only costs a listing.
	}
	c := &Cache{keys: keys, file: file}
	c.current.Store(saved)
	return c, nil
}

// Snapshot returns the newest copy that the cache has.
func (c *Cache) Snapshot() *Snapshot { return c.current.Load() }

// Follow keeps the cache up to date until ctx ends. It needs no retries of its own: the client rides out outages.
func (c *Cache) Follow(ctx context.Context, db *client.Client) error {
	for stale := c.Snapshot().Revision == 0; ; stale = true {
		var err error
		if stale {
			err = c.list(ctx, db)
		}
		if err == nil {
			err = c.watch(ctx, db)
		}
		// The cache was away for longer than the cluster's history, or the cluster was restored.
		if !errors.Is(err, client.ErrCompacted) {
			return err
		}
	}
}

func (c *Cache) list(ctx context.Context, db *client.Client) error {
	revision, err := db.Revision(ctx, c.keys)
	if err != nil {
		return err
	}
	values := map[string][]byte{}
	for row, err := range db.Scan(ctx, c.keys, client.At(revision)) {
		if err != nil {
			return err
		}
		values[row.Key] = row.Value
	}
	return c.publish(&Snapshot{Revision: revision, Values: values})
}

// watch applies each change to the copy. It also saves the changes that have no events, which keep a quiet range's
// revision within the history.
func (c *Cache) watch(ctx context.Context, db *client.Client) error {
	for change, err := range db.Watch(ctx, c.keys, c.Snapshot().Revision) {
		if err != nil {
			return err
		}
		values := map[string][]byte{}
		maps.Copy(values, c.Snapshot().Values)
		for _, event := range change.Events {
			if event.Deleted {
				delete(values, event.Key)
			} else {
				values[event.Key] = event.Value
			}
		}
		if err := c.publish(&Snapshot{Revision: change.Revision, Values: values}); err != nil {
			return err
		}
	}
	return nil
}

func (c *Cache) publish(next *Snapshot) error {
	var data bytes.Buffer
	if err := gob.NewEncoder(&data).Encode(next); err != nil {
		return err
	}
	if err := os.WriteFile(c.file+".new", data.Bytes(), 0o600); err != nil {
		return err
	}
	if err := os.Rename(c.file+".new", c.file); err != nil {
		return err
	}
	c.current.Store(next)
	return nil
}
