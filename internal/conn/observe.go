package conn

import (
	"context"
	"errors"
	"fmt"

	"github.com/shardd/shardd/internal/meta"
)

// The dispatcher puts the highest revision that it has seen in every frame, for good, and nodes refuse frames with one
// that is far ahead. So it is told of a revision from outside only if the cluster's time has passed that, or a leader takes it.

// Observe makes every later write's revision larger than this one. If the cluster refuses it, the next write fails.
func (c *Conn) Observe(revision meta.Revision) {
	c.lock()
	defer c.unlock()
	if !c.dispatcher.ObserveIfPast(revision) {
		c.doubted.Store(max(c.doubted.Load(), int64(revision)))
	}
}

// precedeWrite sees to it that a write to a key gets a revision above one from its caller, and above all that were observed.
func (c *Conn) precedeWrite(ctx context.Context, key string, observed meta.Revision) error {
	if err := c.confirm(ctx, key, observed); err != nil {
		return err
	}
	doubted := c.doubted.Load()
	if doubted == 0 {
		return nil
	}
	err := c.confirm(ctx, key, meta.Revision(doubted))
	if errors.Is(err, ErrInvalid) {
		// It may have hidden a lower one that was good, which the newest of all shards makes up for.
		if _, err := c.Revision(ctx, meta.Range{}); err != nil {
			return err
		}
	} else if err != nil {
		return err
	}
	c.doubted.CompareAndSwap(doubted, 0)
	return err
}

// confirm observes a revision, unless the leader of a key's shard refuses to read at it.
func (c *Conn) confirm(ctx context.Context, key string, revision meta.Revision) error {
	if revision == 0 {
		return nil
	}
	c.lock()
	past := revision > 0 && c.dispatcher.ObserveIfPast(revision)
	c.unlock()
	if past {
		return nil
	}
	if _, _, err := c.GetMany(ctx, []string{key}, revision); err != nil && !errors.Is(err, ErrCompacted) {
		return fmt.Errorf("the observed revision: %w", err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.dispatcher.Observe(revision)
	return nil
}
