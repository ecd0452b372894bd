package client

import (
	"context"
	"fmt"
	"iter"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/conn"
	"github.com/shardd/shardd/internal/meta"
)

// Config says which cluster to connect to.
type Config struct {
	// Endpoints are the addresses (host:port) of some of the nodes. One that is live is enough: the client learns the
	// others from it. Where it cannot reach a node, as behind a forwarded port, its calls go through one that it can.
	Endpoints []string
}

// Client is a connection to a cluster. It is safe for any number of goroutines, and keeps no slice that it was passed
// once a call has returned.
type Client struct{ conn *conn.Conn }

// KV is a key with its value. The value is the caller's to keep and to change.
type KV struct {
	Key   string
	Value []byte
	// Revision is that of the write that stored the value.
	Revision int64
}

// Dial connects to a cluster, trying until an endpoint answers or ctx ends. After that ctx has no effect on the client.
//
// It succeeds on nodes that are not initialised, so that [Admin.Init] can be called.
func Dial(ctx context.Context, cfg Config) (*Client, error) {
	c, err := conn.Dial(ctx, cfg.Endpoints)
	if err != nil {
		return nil, err
	}
	return &Client{conn: c}, nil
}

// Close ends the client's connections. Calls in progress fail as if cancelled, and later ones with [ErrUnavailable].
func (c *Client) Close() error { return c.conn.Close() }

// Get returns the newest value of a key, or [ErrNotFound]. [Limit], [Reverse] and [KeysOnly] are for scans alone.
func (c *Client) Get(ctx context.Context, key string, opts ...ReadOption) (KV, error) {
	if len(opts) > 0 {
		return KV{}, fmt.Errorf("get: %w: Limit, Reverse and KeysOnly apply only to Scan", ErrInvalid)
	}
	result, err := c.conn.Get(ctx, key)
	if err != nil {
		return KV{}, err
	}
	return KV{Key: key, Value: result.Value, Revision: result.Revision}, nil
}

// Put stores a value under a key, and returns the write's revision. It takes [IfAbsent] or [IfRevision].
func (c *Client) Put(ctx context.Context, key string, value []byte, opts ...WriteOption) (revision int64, err error) {
	return c.write(ctx, key, conn.Change{Kind: api.Write_PUT, Value: value}, opts)
}

// Delete removes a key, and returns the write's revision. An absent key is no error. It takes [IfRevision].
func (c *Client) Delete(ctx context.Context, key string, opts ...WriteOption) (revision int64, err error) {
	return c.write(ctx, key, conn.Change{Kind: api.Write_DELETE}, opts)
}

func (c *Client) write(ctx context.Context, key string, change conn.Change, opts []WriteOption) (int64, error) {
	for _, opt := range opts {
		if err := opt.apply(&change); err != nil {
			return 0, err
		}
	}
	result, err := c.conn.Write(ctx, key, change)
	return result.GetRevision(), err
}

// Add changes a counter by delta, atomically, and returns its new value. A counter is stored as decimal text, and an
// absent key counts as zero. Any other value, or a sum past int64, is [ErrInvalid].
func (c *Client) Add(ctx context.Context, key string, delta int64) (int64, error) {
	result, err := c.conn.Write(ctx, key, conn.Change{Kind: api.Write_ADD, Delta: delta})
	return result.GetSum(), err
}

// Scan yields the keys of a range in order, from one snapshot, however many shards the range spans. It takes [Limit],
// [Reverse] and [KeysOnly].
//
// Rows are fetched in pages as the loop goes on, so memory stays bounded, and leaving the loop ends the scan.
// The loop may take any time: the client keeps the snapshot readable until it ends.
// An error comes last, with a zero KV. Each loop over the result is a new scan.
func (c *Client) Scan(ctx context.Context, r Range, opts ...ReadOption) iter.Seq2[KV, error] {
	query := conn.Query{Range: meta.Range(r)}
	for _, opt := range opts {
		opt.apply(&query)
	}
	return func(yield func(KV, error) bool) {
		for page, err := range c.conn.Scan(ctx, query) {
			if err != nil {
				yield(KV{}, err)
				return
			}
			for _, row := range page.Rows {
				if !yield(KV{Key: string(row.Key), Value: row.Value, Revision: row.Revision}, nil) {
					return
				}
			}
		}
	}
}

// Observe tells the client of a revision that came from elsewhere, so that all its later writes get larger ones.
//
// Without it, writes by different clients to different shards are ordered only as well as the nodes' clocks agree.
// Pass only revisions of this cluster: while one is far ahead of the cluster's time, calls fail with [ErrInvalid].
func (c *Client) Observe(revision int64) { c.conn.Observe(meta.Revision(revision)) }
