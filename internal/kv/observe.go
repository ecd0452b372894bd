package kv

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/router"
)

// The dispatcher puts the highest revision that it has seen in every frame, for good. Leaders move their clocks up to that,
// and refuse frames with one that is far ahead. So it is told of a revision from outside only once some node's clock has reached it.

// Observe makes every later write's revision larger than this one. If the cluster refuses it, one write fails.
func (c *Conn) Observe(revision meta.Revision) {
	if !c.observeIfPast(revision) {
		c.doubts.add(revision)
	}
}

func (c *Conn) observeIfPast(revision meta.Revision) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.dispatcher.ObserveIfPast(revision)
}

// precedeWrite sees to it that a write to a key gets a revision above one from its caller, and above all that were observed.
func (c *Conn) precedeWrite(ctx context.Context, key string, observed meta.Revision) error {
	if err := c.confirm(ctx, key, observed); err != nil {
		return err
	}
	// The highest that is good stands for all below it.
	for _, revision := range slices.Backward(c.doubts.list()) {
		err := c.awaitRevision(ctx, key, revision, true)
		if err == nil {
			c.doubts.settleThrough(revision)
			return nil
		}
		// Of the writes that find it false together, one reports that.
		if !errors.Is(err, ErrInvalid) || c.doubts.drop(revision) {
			return err
		}
	}
	return nil
}

// confirm observes a revision that concerns one call alone, unless the leader of a key's shard refuses it.
func (c *Conn) confirm(ctx context.Context, key string, revision meta.Revision) error {
	if revision == 0 {
		return nil
	}
	if err := CheckRevision(revision); err != nil {
		return fmt.Errorf("the observed revision: %w", err)
	}
	return c.awaitRevision(ctx, key, revision, false)
}

// awaitRevision observes a revision once the leader of a key's shard has reached it. It reads no value, and needs no right
// but that to the key. See router.Call for doubted.
func (c *Conn) awaitRevision(ctx context.Context, key string, revision meta.Revision, doubted bool) error {
	if c.observeIfPast(revision) {
		return nil
	}
	only := meta.Only(key)
	page := &api.ScanPage{Start: []byte(only.Start), End: []byte(only.End), Revision: int64(revision), RevisionOnly: true}
	if _, err := c.do(ctx, &router.Call{Kind: router.Page, Scan: page, Doubted: doubted}); err != nil && !errors.Is(err, ErrCompacted) {
		return fmt.Errorf("the observed revision: %w", err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.dispatcher.Observe(revision)
	return nil
}

// maxDoubts is for a client that observes and seldom writes. The lowest are dropped, as any good one above stands for them.
const maxDoubts = 256

// doubts is the revisions that were observed and have yet to be confirmed. Each is kept, since a false one must not hide
// a lower one that is good.
type doubts struct {
	// some spares writes the lock while there are none.
	some      atomic.Bool
	mu        sync.Mutex
	ascending []meta.Revision
}

func (d *doubts) list() []meta.Revision {
	if !d.some.Load() {
		return nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Clone(d.ascending)
}

func (d *doubts) add(revision meta.Revision) {
	d.edit(revision, func(at int, found bool) {
		if !found {
			d.ascending = slices.Insert(d.ascending, at, revision)
			d.ascending = d.ascending[max(len(d.ascending)-maxDoubts, 0):]
		}
	})
}

func (d *doubts) settleThrough(revision meta.Revision) {
	d.edit(revision, func(at int, found bool) {
		if found {
			at++
		}
		d.ascending = d.ascending[at:]
	})
}

// drop reports whether the revision was still there.
func (d *doubts) drop(revision meta.Revision) (dropped bool) {
	d.edit(revision, func(at int, found bool) {
		if dropped = found; found {
			d.ascending = slices.Delete(d.ascending, at, at+1)
		}
	})
	return dropped
}

// edit tells change where in the list a revision is, or would be.
func (d *doubts) edit(revision meta.Revision, change func(at int, found bool)) {
	d.mu.Lock()
	defer d.mu.Unlock()
	change(slices.BinarySearch(d.ascending, revision))
	d.some.Store(len(d.ascending) > 0)
}
