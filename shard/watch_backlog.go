package shard

import (
	"slices"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/store"
)

const maxBacklogs = 4

// backlog is the changes in some ranges from one bookmark up to another, as a walk over their versions finds them.
// It serves many polls, or catching up would cost a walk for each page.
type backlog struct {
	store.ChangeSearch
	// polled is the ranges of the polls that it serves, of which the search may need only the end.
	polled     []meta.Range
	start, end bookmark
	// parts says that it may end within a revision.
	parts   bool
	changes []store.Change
	// bytes is their size, of which kept were left by the last halving.
	bytes, kept int
}

// newBacklog begins a search. One from the middle of a revision is only for the rest of that, so it can skip the lower keys.
func newBacklog(ranges []meta.Range, from bookmark, through meta.Revision, parts bool) *backlog {
	search := store.ChangeSearch{Ranges: ranges, After: from.revision - 1, Through: through}
	if i := slices.IndexFunc(ranges, func(keys meta.Range) bool { return keys.Contains(from.key) }); i >= 0 && from.key != "" {
		search.Ranges = slices.Clone(ranges[i:])
		search.Ranges[0].Start = from.key
		search.Through = from.revision
	}
	return &backlog{ChangeSearch: search, polled: ranges, start: from, end: bookmarkAfter(search.Through), parts: parts}
}

// add takes a change that the search has found. When there are too many it keeps the earlier half, and lowers the end to
// match. The half ends with a whole revision, unless it has only one.
func (b *backlog) add(c store.Change, room int) {
	if at := bookmarkOf(c); at.compare(b.start) < 0 || at.compare(b.end) >= 0 {
		return
	}
	b.changes = append(b.changes, c)
	b.bytes += memoryOf(c)
	if b.bytes <= max(room, 2*b.kept) || len(b.changes) == 1 {
		return
	}
	slices.SortFunc(b.changes, inOrder)
	switch middle := b.changes[len(b.changes)/2]; {
	case !b.parts:
		b.Through, b.end = middle.Revision, bookmarkAfter(middle.Revision)
	case b.changes[0].Revision < middle.Revision:
		b.Through, b.end = middle.Revision-1, bookmark{revision: middle.Revision}
	default:
		b.Through, b.end = middle.Revision, bookmarkOf(middle)
	}
	kept := b.end.index(b.changes)
	clear(b.changes[kept:])
	b.changes = b.changes[:kept]
	b.bytes = 0
	for _, c := range b.changes {
		b.bytes += memoryOf(c)
	}
	b.kept = b.bytes
}

// filled reports whether the rest of the search can find nothing. It can be so early for a backlog that ends within its first
// revision, since one revision's changes are found in the order of their keys.
func (b *backlog) filled() bool { return b.end.key != "" && b.end.revision == b.start.revision }

// takeBacklog gives the changes from a bookmark on, if a backlog has them, and drops that backlog.
func (r *recentChanges) takeBacklog(ranges []meta.Range, from bookmark, parts bool) *backlog {
	for i, b := range r.backlogs {
		if b.start.compare(from) <= 0 && from.compare(b.end) < 0 && b.parts == parts && slices.Equal(b.polled, ranges) {
			r.backlogs = slices.Delete(r.backlogs, i, i+1)
			b.start = from
			b.changes = from.onwards(b.changes)
			return b
		}
	}
	return nil
}

// keepBacklog keeps a backlog for the next poll, in place of the oldest if there are too many.
func (r *recentChanges) keepBacklog(b *backlog) {
	r.backlogs = append(r.backlogs, b)
	if len(r.backlogs) > maxBacklogs {
		r.backlogs = slices.Delete(r.backlogs, 0, 1)
	}
}
