package client

import (
	"context"
	"iter"
)

// GroupSize counts some keys that begin with a prefix. Bytes is that of the keys and their present values, without
// history, compression or replicas.
type GroupSize struct {
	Prefix      string
	Keys, Bytes int64
}

// Sizes counts the keys under a prefix in one snapshot, by the groups that [Delimiter] would make, in key order. The keys
// that are in no group come last, under the prefix itself; with an empty delimiter that is all of them.
//
// The nodes do the counting, in several shards at once, and send only the sums.
func (c *Client) Sizes(ctx context.Context, prefix, delimiter string) iter.Seq2[GroupSize, error] {
	return c.SizesWithProgress(ctx, prefix, delimiter, func() {})
}

// SizesWithProgress is [Client.Sizes] for a long job. It calls step at each sign of progress, also within a large group.
func (c *Client) SizesWithProgress(ctx context.Context, prefix, delimiter string, step func()) iter.Seq2[GroupSize, error] {
	return func(yield func(GroupSize, error) bool) {
		for run, err := range c.conn.Sizes(ctx, prefix, delimiter) {
			if err != nil {
				yield(GroupSize{}, err)
				return
			}
			step()
			for _, group := range run {
				if !yield(GroupSize{Prefix: string(group.Prefix), Keys: group.Keys, Bytes: group.Bytes}, nil) {
					return
				}
			}
		}
	}
}
