package client

import (
	"context"
	"fmt"
	"iter"
	"strings"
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

// Range is the keys from Start up to, but without, End. An empty End is unbounded, so the zero Range holds every key;
// only a deletion and a rewind refuse it.
type Range struct{ Start, End string }

// KeyMax sorts after every key. It is a bound, and too long to be a key itself.
var KeyMax = strings.Repeat("\xff", meta.MaxKeyBytes+1)

// Key is the range that holds k alone.
func Key(k string) Range { return Range(meta.Only(k)) }

// Prefix is the range of the keys that begin with p.
func Prefix(p string) Range { return Range(meta.Prefix(p)) }

// checkBounded refuses a range without an end, for a write to all of it. A prefix of 0xff bytes passes, since no key above it could
// serve as its end.
func (r Range) checkBounded() error {
	if r.End == "" && (r.Start == "" || r != Prefix(r.Start)) {
		return fmt.Errorf("%w: a deletion or a rewind needs a range with an end; to go through the last key, say KeyMax", ErrInvalid)
	}
	return nil
}

// Change is all that happened in a watched range at one revision. It is safe to resume from its Revision.
type Change struct {
	Revision int64
	// Events is in key order, and holds each transaction whole. Without any, the Change only marks progress.
	Events []Event
}

// Event is what became of one key. An expiry is a deletion.
type Event struct {
	KV
	Deleted bool
}

// Watch yields every change in a range after a revision, or with 0 from now on: each once, in revision order.
// A [Change] without events comes once the watch is established, and every five seconds while the range is quiet.
//
// It rides out any outage, and ends when the loop is left or with an error: [ErrUnavailable] once ctx has ended, or
// [ErrCompacted] if it has fallen further behind than the cluster's history. A slow loop holds up nobody else.
func (c *Client) Watch(ctx context.Context, r Range, after int64) iter.Seq2[Change, error] {
	return func(yield func(Change, error) bool) {
		for news, err := range c.conn.Watch(ctx, meta.Range(r), meta.Revision(after)) {
			change := Change{Revision: int64(news.Revision)}
			for _, e := range news.Events {
				kv := KV{Key: e.Key, Value: e.Value, Revision: change.Revision, Expires: timeOf(int64(e.Expires))}
				change.Events = append(change.Events, Event{KV: kv, Deleted: e.Deleted})
			}
			if !yield(change, err) {
				return
			}
		}
	}
}
