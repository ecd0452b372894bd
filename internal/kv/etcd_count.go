package kv

import (
	"context"
	"slices"
	"sync"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// etcd's API gives, with each page of a list, the number of all the keys that remain. To count them each time would take
// time in the square of the list's length. So a Conn remembers what remained after each page that it served, and counts only
// the keys that the list has passed since, which is none unless other nodes served the pages between. A whole list thus
// costs each node at most two walks of its range.

// maxCounted is how many paged lists a Conn can follow at once.
const maxCounted = 1024

// counted is the number of keys in a range at a revision, which never changes.
type counted struct {
	keys  meta.Range
	at    meta.Revision
	count int64
}

// passedBefore gives the keys that a list has passed, if it has gone on from c to another range in either direction.
func (c counted) passedBefore(rest meta.Range) (passed meta.Range, follows bool) {
	switch {
	case !c.keys.Covers(rest):
		return passed, false
	case c.keys.End == rest.End:
		return meta.Range{Start: c.keys.Start, End: rest.Start}, true
	default:
		return meta.Range{Start: rest.End, End: c.keys.End}, c.keys.Start == rest.Start
	}
}

// recentCounts is what remained of the last lists, the oldest first.
type recentCounts struct {
	mu     sync.Mutex
	recent []counted
}

func (r *recentCounts) note(c counted) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.recent) == maxCounted {
		r.recent = slices.Delete(r.recent, 0, 1)
	}
	r.recent = append(r.recent, c)
}

// take removes and returns the count from which that of a range follows with the least work.
func (r *recentCounts) take(keys meta.Range, at meta.Revision) (nearest counted, found bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	var index int
	for i, c := range r.recent {
		if c.at != at {
			continue
		}
		if _, follows := c.passedBefore(keys); follows && (!found || nearest.keys.Covers(c.keys)) {
			nearest, index, found = c, i, true
		}
	}
	if found {
		r.recent = slices.Delete(r.recent, index, index+1)
	}
	return nearest, found
}

// count returns the number of keys at a revision in a range, which is clipped, not empty, and starts at a key.
func (c *Conn) count(ctx context.Context, keys meta.Range, at meta.Revision, step func()) (int64, error) {
	earlier, found := c.counts.take(keys, at)
	if !found {
		return c.countInShards(ctx, keys, at, step)
	}
	if earlier.keys == keys {
		return earlier.count, nil
	}
	passed, _ := earlier.passedBefore(keys)
	count, err := c.countInShards(ctx, passed, at, step)
	return earlier.count - count, err
}

// countInShards has the shards of a range count their keys, several at a time.
func (c *Conn) countInShards(ctx context.Context, keys meta.Range, at meta.Revision, step func()) (count int64, err error) {
	for page, err := range c.Bulk.pagesAhead(ctx, keys, &api.ScanPage{Revision: int64(at), Sizes: true, KeysOnly: true}) {
		if err != nil {
			return 0, Prefixed("count", err)
		}
		for _, size := range page.Sizes {
			count += size.Keys
		}
		step()
	}
	return count, nil
}
