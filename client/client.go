package client

import (
	"context"
	"iter"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/conn"
	"github.com/shardd/shardd/internal/meta"
)

// Config says which cluster to connect to.
type Config struct {
	// Endpoints are the addresses (host:port) of some of the nodes. One that is live is enough: the client learns the
	// others from it. Where it cannot reach a node, as behind a forwarded port, its calls go through one that it can.
	Endpoints []string
	// Certs is a directory with ca.crt, tls.crt and tls.key, for a cluster that runs with certificates. The files are read
	// again for each new connection, so they can be replaced while the client runs.
	Certs string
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
	// Expires is when the key's time to live ends, by the cluster's clock. It is zero if the key has none.
	Expires time.Time
	// IsPrefix marks a group of a scan with a [Delimiter], which has only a Key.
	IsPrefix bool
}

func kvOf(row *api.KeyValue) KV {
	return KV{Key: string(row.Key), Value: row.Value, Revision: row.Revision, Expires: timeOf(row.Expires), IsPrefix: row.IsPrefix}
}

func kvsOf(rows []*api.KeyValue) []KV {
	kvs := make([]KV, len(rows))
	for i, row := range rows {
		kvs[i] = kvOf(row)
	}
	return kvs
}

func timeOf(expires int64) time.Time {
	if expires == 0 {
		return time.Time{}
	}
	return time.UnixMicro(expires)
}

// Dial connects to a cluster, trying until an endpoint answers or ctx ends. After that ctx has no effect on the client.
//
// It succeeds on nodes that are not initialised, so that [Admin.Init] can be called. It fails at once with
// [ErrPermission] if the client and the nodes do not accept each other's certificates, and with [ErrUnavailable] if
// their releases share no version of the protocol.
func Dial(ctx context.Context, cfg Config) (*Client, error) {
	c, err := conn.Dial(ctx, cfg.Endpoints, cfg.Certs)
	if err != nil {
		return nil, err
	}
	return &Client{conn: c}, nil
}

// Close ends the client's connections. Calls in progress fail as if cancelled, and later ones with [ErrUnavailable].
// Its locks are no longer renewed, and expire.
func (c *Client) Close() error { return c.conn.Close() }

// Get returns the newest value of a key, or [ErrNotFound]. It takes [At].
func (c *Client) Get(ctx context.Context, key string, opts ...ReadOption) (KV, error) {
	at, err := revisionIn(opts)
	if err != nil {
		return KV{}, err
	}
	result, err := c.conn.GetAt(ctx, key, at)
	if err != nil {
		return KV{}, err
	}
	return KV{Key: key, Value: result.Value, Revision: result.Revision, Expires: timeOf(result.Expires)}, nil
}

// GetMany reads any number of keys from one snapshot, and returns them in the same order.
// An absent key has Revision 0. It takes [At].
func (c *Client) GetMany(ctx context.Context, keys []string, opts ...ReadOption) ([]KV, error) {
	at, err := revisionIn(opts)
	if err != nil {
		return nil, err
	}
	rows, _, err := c.conn.GetMany(ctx, keys, at)
	if err != nil {
		return nil, err
	}
	return kvsOf(rows), nil
}

// Put stores a value under a key, and returns the write's revision. It takes [TTL], and [IfAbsent] or [IfRevision].
// Without a TTL it clears any expiry that the key had.
func (c *Client) Put(ctx context.Context, key string, value []byte, opts ...WriteOption) (revision int64, err error) {
	return c.write(ctx, key, conn.Change{Kind: api.Write_PUT, Value: value}, opts)
}

// Delete removes a key, and returns the write's revision. An absent key is no error. It takes [IfRevision].
func (c *Client) Delete(ctx context.Context, key string, opts ...WriteOption) (revision int64, err error) {
	return c.write(ctx, key, conn.Change{Kind: api.Write_DELETE}, opts)
}

func (c *Client) write(ctx context.Context, key string, change conn.Change, opts []WriteOption) (int64, error) {
	if err := applyAll(opts, &change); err != nil {
		return 0, err
	}
	result, err := c.conn.Write(ctx, key, change)
	return result.GetRevision(), err
}

// Renew puts off the expiry of a key that has one, and returns the new time. It changes no revision and makes no event.
// It takes [IfRevision], and [TTL] in place of the one that the key was last given. It never brings an expiry forward.
func (c *Client) Renew(ctx context.Context, key string, opts ...WriteOption) (expires time.Time, err error) {
	change := conn.Change{Kind: api.Write_RENEW}
	if err := applyAll(opts, &change); err != nil {
		return time.Time{}, err
	}
	result, err := c.conn.Write(ctx, key, change)
	return timeOf(result.GetExpires()), err
}

// DeleteRange deletes the keys that a range holds when the call begins, and counts them. The range may be of any size:
// it goes in atomic pieces of a few thousand keys, in order, so a failure can leave it deleted in part.
// An empty End is refused; to go to the end of the key space, say [KeyMax].
func (c *Client) DeleteRange(ctx context.Context, r Range) (deleted int64, err error) {
	err = c.DeleteRangeWithProgress(ctx, r, func(d Deletion) { deleted = d.Deleted })
	return deleted, err
}

// Add changes a counter by delta, atomically, and returns its new value. A counter is stored as decimal text, and an
// absent key counts as zero. Any other value, or a sum past int64, is [ErrInvalid]. The key keeps its expiry.
func (c *Client) Add(ctx context.Context, key string, delta int64) (int64, error) {
	result, err := c.conn.Write(ctx, key, conn.Change{Kind: api.Write_ADD, Delta: delta})
	return result.GetSum(), err
}

// Scan yields the keys of a range in order, from one snapshot, however many shards the range spans. It takes every
// [ReadOption].
//
// Rows are fetched in pages as the loop goes on, so memory stays bounded, and leaving the loop ends the scan.
// The loop may take any time: the client keeps the snapshot readable until it ends.
// An error comes last, with a zero KV. Each loop over the result is a new scan.
func (c *Client) Scan(ctx context.Context, r Range, opts ...ReadOption) iter.Seq2[KV, error] {
	query, err := queryOf(r, opts)
	return func(yield func(KV, error) bool) {
		if err != nil {
			yield(KV{}, err)
			return
		}
		for page, err := range c.conn.Scan(ctx, query) {
			if err != nil {
				yield(KV{}, err)
				return
			}
			for _, row := range page.Rows {
				if !yield(kvOf(row), nil) {
					return
				}
			}
		}
	}
}

// Revision returns one at or above every write in a range that was acknowledged before the call, for [At] and
// [Client.Watch].
func (c *Client) Revision(ctx context.Context, r Range) (int64, error) {
	revision, err := c.conn.Revision(ctx, meta.Range(r))
	return int64(revision), err
}

// Observe tells the client of a revision that came from elsewhere, so that all its later writes get larger ones.
//
// Without it, writes by different clients to different shards are ordered only as well as the nodes' clocks agree.
// One that is far ahead of the cluster's time makes the next write fail with [ErrInvalid], and is then forgotten.
func (c *Client) Observe(revision int64) { c.conn.Observe(meta.Revision(revision)) }
