package client

import (
	"context"
	"iter"

	"github.com/shardd/shardd/internal/meta"
)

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
