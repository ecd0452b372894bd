package store

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"
	"sort"
	"strings"

	"github.com/shardd/shardd/internal/meta"
)

// The searches here find what has been written after a revision: for watches, for the conditions of transactions on
// ranges, and for unsafe recovery. They read the replica's own segments from that revision on.

// windowSegments is about how many segments a search for changes merges at a time.
const windowSegments = 16

// Change names a version.
type Change struct {
	Revision meta.Revision
	Key      string
	// ValueBytes is about the length of the value.
	ValueBytes int
	Deleted    bool
	Place      meta.Place
}

// ChangeSearch asks for the versions in some ranges from above one revision through another.
type ChangeSearch struct {
	// Ranges ascend, and do not overlap.
	Ranges         []meta.Range
	After, Through meta.Revision
	// From is where the last stretch of the search ended.
	From Cursor
}

// window is a part of a search: the changes above one revision and through another, from a name on. A search goes by
// windows, the oldest first, so a caller that has enough can lower Through and end it. A cursor is a window, and names no
// segment, since those may be compacted between stretches.
type window struct {
	after, through meta.Revision
	from           []byte
}

func (w window) cursor() Cursor {
	return slices.Concat(encodeNumber(w.after), encodeNumber(w.through), w.from)
}

func parseWindow(c Cursor) window {
	return window{after: meta.Revision(binary.BigEndian.Uint64(c)), through: meta.Revision(binary.BigEndian.Uint64(c[8:])), from: c[16:]}
}

func (h *history) windowAfter(revision meta.Revision) window {
	count := 0
	for _, s := range h.after(revision) {
		if s.kind == changeEntries {
			count++
		}
		if count == windowSegments {
			return window{after: revision, through: s.newest}
		}
	}
	return window{after: revision, through: meta.Newest}
}

// Changes looks at about this many entries, calls visit with those that the search asks for, and says where to go on.
// Call it between entries. Nothing may be put at or below s.Through, in the search's ranges, once the search has begun.
func (d *ReplicaData) Changes(s ChangeSearch, steps int, visit func(Change)) Cursor {
	var w window
	if len(s.From) == 0 {
		d.flushForIterators()
		w = d.history.windowAfter(s.After)
	} else {
		w = parseWindow(s.From)
	}
	past := historyReader{history: &d.history}
	defer past.close()
	spans := d.space.spans(s.Ranges)
	for w.after < s.Through {
		w.through = min(w.through, s.Through)
		if steps <= 0 {
			return w.cursor()
		}
		w.from, steps = past.searchWindow(w, spans, steps, visit)
		if w.from == nil {
			w = d.history.windowAfter(w.through)
		}
	}
	return nil
}

// searchWindow visits the changes of a window that lie in some spans. If the steps run out first, it says where to go on.
func (r *historyReader) searchWindow(w window, spans []Span, steps int, visit func(Change)) (next []byte, left int) {
	var segments []segment
	for _, s := range r.after(w.after) {
		if s.oldest <= w.through {
			segments = append(segments, s)
		}
	}
	hull := Span{Start: later(spans[0].Start, w.from), End: spans[len(spans)-1].End}
	var key, target []byte
	entries := r.merge(segments, changeEntries, hull, false)
	for ; entries.more() && steps > 0; steps-- {
		c := entries.top()
		spans = endingAbove(spans, c.name)
		switch revision := c.revision(); {
		case !spans[0].contains(c.name):
			entries.moved(c.seekGE(spans[0].Start))
		case revision > w.through:
			target = appendRevision(append(target[:0], c.prefix()...), w.through)
			entries.moved(c.seekGE(target))
		case revision <= w.after:
			target = appendPastPrefix(target[:0], c.prefix())
			entries.moved(c.seekGE(target))
		default:
			key = appendUserKey(key[:0], c.prefix())
			visit(Change{Revision: revision, Key: string(key), ValueBytes: c.valueBytes, Deleted: c.deleted, Place: c.position})
			entries.next()
		}
	}
	if entries.more() {
		return bytes.Clone(entries.top().name), 0
	}
	return nil, steps - len(segments)
}

// endingAbove drops those of some ascending spans that end at or below a name.
func endingAbove(spans []Span, name []byte) []Span {
	return spans[sort.Search(len(spans), func(i int) bool { return bytes.Compare(spans[i].End, name) > 0 }):]
}

// VersionsAfter calls visit with each version of a stretch that is above a revision, and says where to go on.
// A version lasts until the next call of visit. Call it between entries.
func (d *ReplicaData) VersionsAfter(s Stretch, after meta.Revision, visit func(Version)) Cursor {
	d.flushForIterators()
	versions := d.versions(s.span(d.space), after)
	defer versions.close()
	var last []byte
	for ; versions.more(); s.Steps-- {
		if s.Steps <= 0 && !bytes.Equal(versions.prefix(), last) {
			return bytes.Clone(versions.prefix())
		}
		last = append(last[:0], versions.prefix()...)
		versions.step(func(v Version) {
			if v.Revision > after {
				visit(v)
			}
		})
	}
	return nil
}

// BufferedAfter calls visit with each version above a revision that is in the write buffer. For a Scratch, that is what
// has been put into it. A version lasts until the next call of visit.
func (d *ReplicaData) BufferedAfter(after meta.Revision, visit func(Version)) {
	b := d.buffered()
	var key []byte
	for _, e := range b.versions {
		if bodyRevision(b.body(e)) > after {
			key = appendUserKey(key[:0], b.prefix(e))
			visit(parseBody(key, b.body(e)))
		}
	}
}

// ChangedAfter reports whether any key in some ranges, which ascend, has a version above a revision.
func (d *ReplicaData) ChangedAfter(ranges []meta.Range, after meta.Revision) (changed bool) {
	d.BufferedAfter(after, func(v Version) { changed = changed || meta.AnyContains(ranges, string(v.Key)) })
	return changed || d.flushedChangeAfter(d.space.spans(ranges), after)
}

// KeyChangedAfter reports whether a key has been put or deleted after a revision.
func (d *ReplicaData) KeyChangedAfter(key []byte, after meta.Revision) bool {
	if v, _ := d.Newest(key, nil); v.Revision != 0 {
		return v.Revision > after
	}
	return d.flushedChangeAfter([]Span{only(d.space.appendPrefix(nil, key))}, after)
}

func (d *ReplicaData) flushedChangeAfter(spans []Span, after meta.Revision) bool {
	hull := Span{Start: spans[0].Start, End: spans[len(spans)-1].End}
	return nil != d.pointReader().past.find(changeEntries, hull, after, func(c *segmentCursor) bool {
		for left, found := spans, c.seekGE(hull.Start); found; {
			switch left = endingAbove(left, c.name); {
			case len(left) == 0:
				return false
			case !left[0].contains(c.name):
				found = c.seekGE(left[0].Start)
			case c.revision() > after:
				return true
			default:
				found = c.seekGE(pastPrefix(c.prefix()))
			}
		}
		return false
	})
}

// KeysChangedAfter lists the first keys of a range, up to a limit, that have a version above a revision.
func (d *ReplicaData) KeysChangedAfter(within meta.Range, after meta.Revision, limit int) (keys [][]byte) {
	past := historyReader{history: &d.history}
	defer past.close()
	entries := past.merge(d.history.after(after), changeEntries, d.space.span(within), false)
	for entries.more() && len(keys) < limit {
		prefix := bytes.Clone(entries.top().prefix())
		if entries.top().revision() > after {
			keys = append(keys, appendUserKey(nil, prefix))
		}
		entries.passKey(prefix, func(*mergedCursor) {})
	}
	d.BufferedAfter(after, func(v Version) {
		if within.Contains(string(v.Key)) {
			keys = append(keys, bytes.Clone(v.Key))
		}
	})
	slices.SortFunc(keys, bytes.Compare)
	keys = slices.CompactFunc(keys, bytes.Equal)
	return keys[:min(len(keys), limit)]
}

// ReadChanges calls visit with the place and the version of each of some changes, which Changes has found and the caller
// has sorted by revision. It goes in the engine's order, which is several times faster than in theirs.
func (d *ReplicaData) ReadChanges(changes []Change, visit func(place int, v Version)) {
	if len(changes) == 0 {
		return
	}
	order := make([]int, len(changes))
	for i := range order {
		order[i] = i
	}
	slices.SortFunc(order, func(a, b int) int { return cmp.Or(strings.Compare(changes[a].Key, changes[b].Key), b-a) })
	keys := meta.Only(changes[order[0]].Key).Hull(meta.Only(changes[order[len(order)-1]].Key))
	r := d.newRecentReader(d.space.span(keys), changes[0].Revision-1)
	defer r.close()
	var name []byte
	for _, i := range order {
		c := changes[i]
		v := Version{Key: []byte(c.Key), Revision: c.Revision, Deleted: true, Place: c.Place}
		if !c.Deleted {
			name = appendRevision(d.space.appendPrefix(name[:0], v.Key), c.Revision)
			v = r.at(v.Key, name)
		}
		if v.Revision != c.Revision {
			panic(fmt.Sprintf("store: revision %d of %q is listed in the history, and not stored", c.Revision, c.Key))
		}
		visit(i, v)
	}
}
