package client

import (
	"context"
	"iter"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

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

// kvOf converts a row. A nil row, which comes with an error, gives the zero KV.
func kvOf(row *api.KeyValue) KV {
	if row == nil {
		return KV{}
	}
	return KV{Key: string(row.Key), Value: row.Value, Revision: row.Revision, Expires: timeOf(row.Expires), IsPrefix: row.IsPrefix}
}

func timeOf(expires int64) time.Time {
	if expires == 0 {
		return time.Time{}
	}
	return time.UnixMicro(expires)
}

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
	return convertAll(rows, err, kvOf)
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
