package client

import (
	"context"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
)

// Put stores a value under a key, and returns the write's revision. It takes [TTL], and [IfAbsent] or [IfRevision].
// Without a TTL it clears any expiry that the key had.
func (c *Client) Put(ctx context.Context, key string, value []byte, opts ...WriteOption) (revision int64, err error) {
	return c.write(ctx, key, kv.Change{Kind: api.Write_PUT, Value: value}, opts)
}

// Delete removes a key, and returns the write's revision. An absent key is no error. It takes [IfRevision].
func (c *Client) Delete(ctx context.Context, key string, opts ...WriteOption) (revision int64, err error) {
	return c.write(ctx, key, kv.Change{Kind: api.Write_DELETE}, opts)
}

func (c *Client) write(ctx context.Context, key string, change kv.Change, opts []WriteOption) (int64, error) {
	if err := applyAll(opts, &change); err != nil {
		return 0, err
	}
	result, err := c.conn.Write(ctx, key, change)
	return result.GetRevision(), err
}

// Renew puts off the expiry of a key that has one, and returns the new time. It changes no revision and makes no event.
// It takes [IfRevision], and [TTL] in place of the one that the key was last given. It never brings an expiry forward.
func (c *Client) Renew(ctx context.Context, key string, opts ...WriteOption) (expires time.Time, err error) {
	change := kv.Change{Kind: api.Write_RENEW}
	if err := applyAll(opts, &change); err != nil {
		return time.Time{}, err
	}
	result, err := c.conn.Write(ctx, key, change)
	return timeOf(result.GetExpires()), err
}

// Add changes a counter by delta, atomically, and returns its new value. A counter is stored as decimal text, and an
// absent key counts as zero. Any other value, or a sum past int64, is [ErrInvalid]. The key keeps its expiry.
func (c *Client) Add(ctx context.Context, key string, delta int64) (int64, error) {
	result, err := c.conn.Write(ctx, key, kv.Change{Kind: api.Write_ADD, Delta: delta})
	return result.GetSum(), err
}

// Observe tells the client of a revision that came from elsewhere, so that all its later writes get larger ones.
//
// Without it, writes by different clients to different shards are ordered only as well as the nodes' clocks agree.
// One that is far ahead of the cluster's time makes the next write fail with [ErrInvalid], and is then forgotten.
func (c *Client) Observe(revision int64) { c.conn.Observe(meta.Revision(revision)) }
