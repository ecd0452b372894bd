package store

import (
	"bytes"
	"cmp"
	"slices"
	"sort"

	"github.com/shardd/shardd/internal/meta"
)

// What was deleted or overwritten stays in a scan's way until the engine compacts it: as markers that have yet to be settled,
// and as the engine's own tombstones and shadowed values. So a replica remembers, in memory, where a scan has found a long
// stretch of that, and later scans leap over it.

const (
	// gapSteps is how much a scan must pass between two live keys for a gap to be worth remembering.
	gapSteps = 128
	maxGaps  = 32
)

// gap is a span of prefixes in which no key is live at or above a revision, except perhaps the first.
type gap struct {
	Span
	since meta.Revision
	// used orders the gaps by their last use.
	used uint64
}

// gapList is a replica's gaps, which ascend and do not overlap.
type gapList struct {
	gaps []gap
	uses uint64
}

// endingAbove gives the place of the first gap that ends above a prefix.
func (l *gapList) endingAbove(prefix []byte) int {
	return sort.Search(len(l.gaps), func(i int) bool { return bytes.Compare(l.gaps[i].End, prefix) > 0 })
}

// overlapping gives the places from and to which the gaps overlap a span.
func (l *gapList) overlapping(span Span) (from, to int) {
	from = l.endingAbove(span.Start)
	for to = from; to < len(l.gaps) && bytes.Compare(l.gaps[to].Start, span.End) < 0; {
		to++
	}
	return from, to
}

// next gives the first gap in a span, or with reverse the last, that holds at a revision.
func (l *gapList) next(span Span, revision meta.Revision, reverse bool) (gap, bool) {
	from, to := l.overlapping(span)
	for i := range to - from {
		g := &l.gaps[from+i]
		if reverse {
			g = &l.gaps[to-1-i]
		}
		if g.since <= revision {
			l.uses++
			g.used = l.uses
			return *g, true
		}
	}
	return gap{}, false
}

// add remembers a gap, joined with any that it overlaps. It forgets the least recently used if there are too many.
func (l *gapList) add(g gap) {
	from, to := l.overlapping(g.Span)
	for _, other := range l.gaps[from:to] {
		g.Span = Span{Start: earlier(g.Start, other.Start), End: later(g.End, other.End)}
		g.since = max(g.since, other.since)
	}
	l.uses++
	g.used = l.uses
	l.gaps = slices.Replace(l.gaps, from, to, g)
	l.trim()
}

func (l *gapList) trim() {
	if len(l.gaps) > maxGaps {
		oldest := slices.MinFunc(l.gaps, func(a, b gap) int { return cmp.Compare(a.used, b.used) }).used
		i := slices.IndexFunc(l.gaps, func(g gap) bool { return g.used == oldest })
		l.gaps = slices.Delete(l.gaps, i, i+1)
	}
}

// cut takes the keys that a flush puts out of the gaps. It is given their number, and their prefixes in order.
func (l *gapList) cut(count int, prefix func(int) []byte) {
	above := func(bound []byte) int {
		return sort.Search(count, func(i int) bool { return bytes.Compare(prefix(i), bound) > 0 })
	}
	for i, g := range slices.Backward(slices.Clone(l.gaps)) {
		first, last := above(g.Start), above(g.End)-1
		for last >= first && bytes.Equal(prefix(last), g.End) {
			last--
		}
		if first <= last {
			left, right := g, g
			left.End, right.Start = bytes.Clone(prefix(first)), bytes.Clone(prefix(last))
			l.gaps = slices.Replace(l.gaps, i, i+1, left, right)
		}
	}
	for len(l.gaps) > maxGaps {
		l.trim()
	}
}

// widen gives the start of the gap that reaches up to a prefix from below, or with reverse the end of that gap. A scan that
// begins at the prefix has in effect passed that gap, and no other. If there is none, it gives the prefix.
func (l *gapList) widen(prefix []byte, reverse bool) (bound []byte, since meta.Revision) {
	for _, g := range l.gaps {
		if bytes.Compare(g.Start, prefix) >= 0 || bytes.Compare(prefix, g.End) > 0 {
			continue
		}
		if reverse {
			return g.End, g.since
		}
		return g.Start, g.since
	}
	return prefix, 0
}
