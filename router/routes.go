package router

import (
	"iter"

	"github.com/tidwall/btree"

	"github.com/shardd/shardd/internal/meta"
)

// position is a place in the key space, by which a call finds its shard.
type position struct {
	key string
	// below means the keys just below key, and an empty key is then the end of the key space.
	below  bool
	system bool
}

func startOf(shard meta.Descriptor) position {
	return position{key: shard.Range.Start, system: shard.ID == meta.SystemShard}
}

// routeMap holds the newest known descriptors. They never overlap, and may leave gaps.
type routeMap struct {
	byStart btree.Map[string, *route]
	system  *route
}

// find returns nil for a position in a gap.
func (m *routeMap) find(at position) *route {
	if at.system {
		return m.system
	}
	if at.below {
		return m.findBelow(at.key)
	}
	var found *route
	m.byStart.Descend(at.key, func(_ string, r *route) bool {
		if r.shard.Range.Contains(at.key) {
			found = r
		}
		return false
	})
	return found
}

func (m *routeMap) findBelow(end string) *route {
	var found *route
	visit := func(start string, r *route) bool {
		if r.shard.Range.ContainsBelow(end) {
			found = r
		}
		return start == end
	}
	if end == "" {
		m.byStart.Reverse(visit)
	} else {
		m.byStart.Descend(end, visit)
	}
	return found
}

// cut takes from the front of a range, or from its back, what the map believes to be one shard's part.
func (m *routeMap) cut(keys meta.Range, reverse bool) (piece, rest meta.Range, more bool) {
	var boundary string
	if !reverse {
		boundary = m.boundaryAfter(keys.Start)
	} else if r := m.findBelow(keys.End); r != nil {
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
	for _, r := range [...]*route{m.find(position{key: keys.Start}), m.findBelow(keys.End)} {
		if r != nil {
			keys = keys.Hull(r.shard.Range)
		}
	}
	return keys
}

// pieces yields a range as the map divides it.
func (m *routeMap) pieces(keys meta.Range) iter.Seq[meta.Range] {
	return func(yield func(meta.Range) bool) {
		for more := true; more; {
			var piece meta.Range
			if piece, keys, more = m.cut(keys, false); !yield(piece) {
				return
			}
		}
	}
}

// boundaryAfter is the end of the route or the gap that holds key; empty if that is unbounded.
func (m *routeMap) boundaryAfter(key string) (boundary string) {
	if r := m.find(position{key: key}); r != nil {
		return r.shard.Range.End
	}
	m.byStart.Ascend(key, func(start string, _ *route) bool {
		boundary = start
		return false
	})
	return boundary
}

// insert adds a descriptor unless one that overlaps it is as new. It returns the shard's route, which stays the same
// over the shard's generations and is nil if there is none, and the routes of other shards that had to go.
func (m *routeMap) insert(shard meta.Descriptor) (own *route, evicted []*route) {
	shard, widened := m.widen(shard)
	rivals := m.overlapping(shard)
	stale := false
	for _, r := range rivals {
		stale = stale || r.shard.Generation >= shard.Generation && (!widened || !sameDescriptor(r.shard, shard))
		if r.shard.ID == shard.ID && own == nil {
			own = r
		} else {
			evicted = append(evicted, r)
		}
	}
	if stale {
		return own, nil
	}
	if own == nil {
		own = &route{}
	}
	if shard.ID == meta.SystemShard {
		m.system = own
	} else {
		for _, r := range rivals {
			m.byStart.Delete(r.shard.Range.Start)
		}
		m.byStart.Set(shard.Range.Start, own)
	}
	own.shard = shard
	return own, evicted
}

// widen joins the parts of one descriptor's range that the map has been shown, which differ if the user's grants have
// changed. It reports whether the result is more than any one route has.
func (m *routeMap) widen(shard meta.Descriptor) (_ meta.Descriptor, widened bool) {
	for _, r := range m.overlapping(shard) {
		if sameDescriptor(r.shard, shard) {
			shard.Range = shard.Range.Hull(r.shard.Range)
			widened = widened || shard.Range != r.shard.Range
		}
	}
	return shard, widened
}

func sameDescriptor(a, b meta.Descriptor) bool { return a.ID == b.ID && a.Generation == b.Generation }

func (m *routeMap) overlapping(shard meta.Descriptor) []*route {
	var found []*route
	if r := m.find(startOf(shard)); r != nil {
		found = append(found, r)
	}
	if shard.ID == meta.SystemShard {
		return found
	}
	m.byStart.Ascend(shard.Range.Start+"\x00", func(start string, r *route) bool {
		if !shard.Range.Contains(start) {
			return false
		}
		found = append(found, r)
		return true
	})
	return found
}
