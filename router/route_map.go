package router

import (
	"iter"
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// position is a place in the key space, by which a call finds its shard.
type position struct {
	key string
	// below means the keys just below key, and an empty key is then the end of the key space.
	below bool
	// system means the system shard, which has a key space of its own.
	system bool
}

func startOf(shard meta.Descriptor) position {
	return position{key: shard.Range.Start, system: shard.ID == meta.SystemShard}
}

// routeMap is the client's cache of shards, which holds the newest known descriptors. They never overlap, and may leave gaps.
type routeMap struct{ users, system meta.RangeMap[*route] }

// space is the routes of the users' keys, or of the system shard's.
func (m *routeMap) space(system bool) *meta.RangeMap[*route] {
	if system {
		return &m.system
	}
	return &m.users
}

// find returns nil for a position in a gap.
func (m *routeMap) find(at position) *route {
	if at.below {
		return m.users.FindBelow(at.key)
	}
	return m.space(at.system).Find(at.key)
}

// cut takes from the front of a range, or from its back, what the map believes to be one shard's part.
func (m *routeMap) cut(keys meta.Range, reverse bool) (piece, rest meta.Range, more bool) {
	var boundary string
	if !reverse {
		boundary = m.boundaryAfter(keys.Start)
	} else if r := m.users.FindBelow(keys.End); r != nil {
		boundary = r.shard.Range.Start
	}
	if boundary <= keys.Start || !keys.Contains(boundary) {
		return keys, meta.Range{}, false
	}
	below, above := meta.Range{Start: keys.Start, End: boundary}, meta.Range{Start: boundary, End: keys.End}
	if reverse {
		return above, below, true
	}
	return below, above, true
}

// around widens a range to the boundaries of its shards, as far as they are known.
func (m *routeMap) around(keys meta.Range) meta.Range {
	for _, r := range [...]*route{m.users.Find(keys.Start), m.users.FindBelow(keys.End)} {
		if r != nil {
			keys = keys.Hull(r.shard.Range)
		}
	}
	return keys
}

// pieces yields a range as the map divides it.
func (m *routeMap) pieces(keys meta.Range) iter.Seq[meta.Range] {
	return func(yield func(meta.Range) bool) {
		piece, rest, more := m.cut(keys, false)
		for yield(piece) && more {
			piece, rest, more = m.cut(rest, false)
		}
	}
}

// parts yields a transaction as the map divides it, each part with the range that it was cut to.
func (m *routeMap) parts(t *api.Transaction) iter.Seq2[meta.Range, *api.Transaction] {
	return func(yield func(meta.Range, *api.Transaction) bool) {
		for left := t; left != nil; {
			keys, rest, more := m.cut(meta.Reach(left), false)
			piece := left
			left = nil
			if more {
				piece, left = meta.Part(piece, keys), meta.Part(piece, rest)
			}
			if !yield(keys, piece) {
				return
			}
		}
	}
}

// boundaryAfter is the end of the route or the gap that holds key. It is empty if that route or gap is unbounded.
func (m *routeMap) boundaryAfter(key string) string {
	for r := range m.users.From(key) {
		if r.shard.Range.Contains(key) {
			return r.shard.Range.End
		}
		return r.shard.Range.Start
	}
	return ""
}

// insert adds a descriptor, unless one that overlaps it is as new. It returns the shard's route, which stays the same
// over the shard's generations and is nil if there is none, and the routes of other shards that had to go.
func (m *routeMap) insert(shard meta.Descriptor) (own *route, evicted []*route) {
	space := m.space(shard.ID == meta.SystemShard)
	// A node narrows a descriptor's range to the user's grants. So if the grants have changed, the map may have other
	// parts of the same descriptor, which are joined. widened says that the result is more than some route has.
	same := func(r *route) bool { return r.shard.ID == shard.ID && r.shard.Generation == shard.Generation }
	widened := false
	for _, r := range space.Overlapping(shard.Range) {
		if r.shard.ID == shard.ID && own == nil {
			own = r
		}
		if same(r) {
			shard.Range = shard.Range.Hull(r.shard.Range)
			widened = widened || shard.Range != r.shard.Range
		}
	}
	evicted, ok := space.Evict(shard.Range, func(r *route) bool { return r.shard.Generation < shard.Generation || widened && same(r) })
	if !ok {
		return own, nil
	}
	if own == nil {
		own = &route{}
	}
	own.shard = shard
	space.Set(own)
	return own, slices.DeleteFunc(evicted, func(r *route) bool { return r == own })
}
