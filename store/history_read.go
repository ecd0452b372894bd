package store

import (
	"bytes"
	"container/heap"

	"github.com/shardd/shardd/internal/meta"
)

const (
	// manySegments is how many one read may look into before the replica compacts them for the next.
	manySegments = 64
	// keptCursors bounds the blocks that a historyReader keeps for the next key.
	keptCursors = 1024
)

// historyReader reads a replica's segments, which must not change while it is open, except under a merger.
type historyReader struct {
	*history
	// blocks is opened when it is first needed. Most reads of the present never need it.
	blocks Iterator
	// cursors has those that looked up the last keys, by their place from the end of the segments. The rest use spare.
	cursors map[int]*segmentCursor
	spare   segmentCursor
}

func (r *historyReader) iterator() Iterator {
	if r.blocks == nil {
		r.blocks = r.store.engine.NewIterator(tagSpan(segmentsTag))
	}
	return r.blocks
}

func (r *historyReader) close() {
	if r.blocks != nil {
		r.blocks.Close()
	}
	*r = historyReader{history: r.history}
}

// find gives a cursor for which seek has succeeded, or nil. It tries the segments of some kinds that may have entries in a
// span above a revision, the oldest first.
func (r *historyReader) find(kinds segmentKind, keys Span, after meta.Revision, seek func(*segmentCursor) bool) *segmentCursor {
	segments, tried := r.after(after), 0
	for i := range segments {
		s := &segments[i]
		if s.kind&kinds == 0 || !s.keys.overlaps(keys) {
			continue
		}
		tried++
		r.searched = r.searched || tried > manySegments
		if c := r.cursor(s, len(segments)-i); seek(c) {
			return c
		}
	}
	return nil
}

func (r *historyReader) cursor(s *segment, place int) *segmentCursor {
	c := r.cursors[place]
	switch {
	case c != nil:
		return c
	case len(r.cursors) == keptCursors:
		c = &r.spare
	case r.cursors == nil:
		c = &segmentCursor{}
		r.cursors = map[int]*segmentCursor{place: c}
	default:
		c = &segmentCursor{}
		r.cursors[place] = c
	}
	c.open(*s, s.keys, r.iterator())
	return c
}

// inForce finds the version that a key had at a revision and that has been replaced since. It takes the name of the key and
// the revision, and gives a body that lasts until the next read, or nil.
func (r *historyReader) inForce(name []byte) []byte {
	prefix, revision := parseVersionKey(name)
	c := r.find(versionEntries, only(prefix), revision, func(c *segmentCursor) bool { return c.seekInForce(name) })
	if c == nil {
		return nil
	}
	return c.replacedBody()
}

// merge starts a merger of the entries in a span, of those of some segments that are of the given kinds.
func (r *historyReader) merge(segments []segment, kinds segmentKind, keys Span, reverse bool) *merger {
	m := &merger{reverse: reverse}
	for i := range segments {
		if s := &segments[i]; s.kind&kinds != 0 && s.keys.overlaps(keys) {
			c := &mergedCursor{kind: s.kind}
			c.open(*s, keys, r.iterator())
			if reverse && c.seekLT(keys.End) || !reverse && c.seekGE(keys.Start) {
				m.cursors = append(m.cursors, c)
			}
		}
	}
	r.searched = r.searched || len(m.cursors) > manySegments
	heap.Init(m)
	return m
}

// merger goes through the entries of several segments in order of name. It is a heap of their cursors.
type merger struct {
	cursors []*mergedCursor
	reverse bool
	target  []byte
}

type mergedCursor struct {
	segmentCursor
	kind segmentKind
}

func (m *merger) Len() int      { return len(m.cursors) }
func (m *merger) Swap(i, j int) { m.cursors[i], m.cursors[j] = m.cursors[j], m.cursors[i] }
func (m *merger) Push(any)      { panic("store: a merger takes no more cursors") }

// Less puts a blind write's entry before the settled one that has the version which it replaced.
func (m *merger) Less(i, j int) bool {
	a, b := m.cursors[i], m.cursors[j]
	if order := bytes.Compare(a.name, b.name); order != 0 {
		return order < 0 != m.reverse
	}
	return a.kind < b.kind
}

func (m *merger) Pop() any {
	m.cursors = m.cursors[:len(m.cursors)-1]
	return nil
}

// precedes reports whether one name or prefix comes before another in the merger's direction.
func (m *merger) precedes(a, b []byte) bool {
	if m.reverse {
		a, b = b, a
	}
	return bytes.Compare(a, b) < 0
}

func (m *merger) more() bool { return len(m.cursors) > 0 }

// top is the cursor that is on the next entry.
func (m *merger) top() *mergedCursor { return m.cursors[0] }

// next passes one entry, going forwards.
func (m *merger) next() { m.moved(m.top().next()) }

// moved puts the top cursor back in its place.
func (m *merger) moved(found bool) {
	if found {
		heap.Fix(m, 0)
	} else {
		heap.Pop(m)
	}
}

// passKey passes all the entries of a key, if they are next. It first calls visit with each cursor that has any, which may
// move that cursor. The prefix must not share a cursor's memory.
func (m *merger) passKey(prefix []byte, visit func(*mergedCursor)) {
	for m.more() && m.top().of(prefix) {
		c := m.top()
		visit(c)
		if m.reverse {
			m.moved(c.seekLT(prefix))
		} else {
			m.target = appendPastPrefix(m.target[:0], prefix)
			m.moved(c.seekGE(m.target))
		}
	}
}
