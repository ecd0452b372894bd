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
	result, err := c.write(ctx, key, kv.Change{Kind: api.Write_PUT, Value: value}, opts)
	return result.GetRevision(), err
}

// Delete removes a key, and returns the write's revision. An absent key is no error. It takes [IfRevision].
func (c *Client) Delete(ctx context.Context, key string, opts ...WriteOption) (revision int64, err error) {
	result, err := c.write(ctx, key, kv.Change{Kind: api.Write_DELETE}, opts)
	return result.GetRevision(), err
}

func (c *Client) write(ctx context.Context, key string, change kv.Change, opts []WriteOption) (*api.Result, error) {
	if err := applyAll(opts, &change); err != nil {
		return nil, err
	}
	return c.conn.Write(ctx, key, change)
}

// Renew puts off the expiry of a key that has one, and returns the new time. It changes no revision and makes no event.
// It takes [IfRevision], and [TTL] in place of the one that the key was last given. It never brings an expiry forward.
func (c *Client) Renew(ctx context.Context, key string, opts ...WriteOption) (expires time.Time, err error) {
	result, err := c.write(ctx, key, kv.Change{Kind: api.Write_RENEW}, opts)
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

// Deletion is how far the deletion of a range has got.
type Deletion struct {
	Deleted int64
	// Revision is that of the last piece, or the one at which the range was found empty.
	Revision int64
	// Before is the revision at which the deletion began. [Admin.Rewind] to it undoes the deletion.
	Before int64
}

// DeleteRange deletes the keys that a range holds when the call begins, and counts them. The range may be of any size:
// it goes in atomic pieces of a few thousand keys, in order, so a failure can leave it deleted in part.
// An empty End is refused; to go to the end of the key space, say [KeyMax].
func (c *Client) DeleteRange(ctx context.Context, r Range) (deleted int64, err error) {
	err = c.DeleteRangeWithProgress(ctx, r, func(d Deletion) { deleted = d.Deleted })
	return deleted, err
}

// DeleteRangeWithProgress is [Client.DeleteRange] for a long job. It reports at each sign of progress, and at the end.
func (c *Client) DeleteRangeWithProgress(ctx context.Context, r Range, report func(Deletion)) error {
	if err := r.checkBounded(); err != nil {
		return err
	}
	_, err := c.conn.DeleteRange(ctx, meta.Range(r), func(d kv.Deletion) {
		report(Deletion{Deleted: d.Deleted, Revision: int64(d.Reached), Before: int64(d.Before)})
	})
	return err
}
