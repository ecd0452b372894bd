package store

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/shardd/shardd/internal/meta"
)

// The searches here find what has been written after a revision: for watches, for the conditions of transactions on
// ranges, and for unsafe recovery. The engine skips the blocks that hold only older revisions.

// Change names a version.
type Change struct {
	Revision meta.Revision
	Key      string
	// ValueBytes is about the length of the value.
	ValueBytes int
}

// ChangeSearch asks for the versions in some ranges from above one revision through another.
type ChangeSearch struct {
	// Ranges ascend, and do not overlap.
	Ranges         []meta.Range
	After, Through meta.Revision
	// From is where the last stretch of the search ended.
	From Cursor
}

// Changes looks at about this many versions, calls visit with those that the search asks for, and says where to go on.
// Call it between entries. Nothing may be put at or below s.Through, in the search's ranges, once the search has begun.
func (d *ReplicaData) Changes(s ChangeSearch, steps int, visit func(Change)) Cursor {
	if len(s.From) == 0 {
		d.flushForIterators()
	}
	return d.searchFlushed(s, steps, func(it *versionIterator) bool {
		key, revision := it.name()
		visit(Change{Revision: revision, Key: string(key), ValueBytes: it.ValueLength() - 1})
		return true
	})
}

// VersionsAfter calls visit with each version of a stretch that is above a revision, and says where to go on.
// A version lasts until the next call of visit. Call it between entries.
func (d *ReplicaData) VersionsAfter(s Stretch, after meta.Revision, visit func(Version)) Cursor {
	d.flushForIterators()
	search := ChangeSearch{Ranges: []meta.Range{s.Keys}, After: after, Through: meta.Newest, From: s.From}
	return d.searchFlushed(search, s.Steps, func(it *versionIterator) bool {
		visit(it.version())
		return true
	})
}

// BufferedAfter calls visit with each version above a revision that is in the write buffer. For a Scratch, that is what
// has been put into it. A version lasts until the next call of visit.
func (d *ReplicaData) BufferedAfter(after meta.Revision, visit func(Version)) {
	b := d.buffered()
	var key []byte
	for _, e := range b.versions {
		if prefix, revision := parseVersionKey(b.key(e)); revision > after {
			key = appendUserKey(key[:0], prefix)
			visit(parseBody(key, b.body(e)))
		}
	}
}

// ChangedAfter reports whether any key in some ranges, which ascend, has a version above a revision.
func (d *ReplicaData) ChangedAfter(ranges []meta.Range, after meta.Revision) (changed bool) {
	d.BufferedAfter(after, func(v Version) { changed = changed || meta.AnyContains(ranges, string(v.Key)) })
	if !changed {
		d.searchFlushed(ChangeSearch{Ranges: ranges, After: after, Through: meta.Newest}, math.MaxInt, func(*versionIterator) bool {
			changed = true
			return false
		})
	}
	return changed
}

// KeysChangedAfter lists the first keys of a range, up to a limit, that have a version above a revision.
func (d *ReplicaData) KeysChangedAfter(within meta.Range, after meta.Revision, limit int) (keys [][]byte) {
	search := ChangeSearch{Ranges: []meta.Range{within}, After: after, Through: meta.Newest}
	d.searchFlushed(search, math.MaxInt, func(it *versionIterator) bool {
		if key, _ := it.name(); len(keys) == 0 || !bytes.Equal(key, keys[len(keys)-1]) {
			keys = append(keys, bytes.Clone(key))
		}
		return len(keys) < limit
	})
	d.BufferedAfter(after, func(v Version) {
		if within.Contains(string(v.Key)) {
			keys = append(keys, bytes.Clone(v.Key))
		}
	})
	slices.SortFunc(keys, bytes.Compare)
	keys = slices.CompactFunc(keys, bytes.Equal)
	return keys[:min(len(keys), limit)]
}

// searchFlushed calls visit on each flushed version that a search asks for, until visit returns false.
// If the steps run out first, it says where to go on.
func (d *ReplicaData) searchFlushed(s ChangeSearch, steps int, visit func(*versionIterator) bool) Cursor {
	hull := s.Ranges[0].Hull(s.Ranges[len(s.Ranges)-1])
	it := &versionIterator{Iterator: d.store.engine.NewRecentIterator(d.space.span(hull), s.After)}
	defer it.Close()
	var target []byte
	for _, keys := range s.Ranges {
		span := d.space.span(keys)
		if bytes.Compare(span.Start, s.From) < 0 {
			span.Start = s.From
		}
		for valid := it.SeekGE(span.Start); valid && bytes.Compare(it.Key(), span.End) < 0; steps-- {
			if steps <= 0 {
				return bytes.Clone(it.Key())
			}
			switch prefix, revision := parseVersionKey(it.Key()); {
			case revision <= s.After:
				valid = it.NextKey()
			case revision > s.Through:
				target = appendRevision(append(target[:0], prefix...), s.Through)
				valid = it.SeekGE(target)
			case !visit(it):
				return nil
			default:
				valid = it.Next()
			}
		}
	}
	return nil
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
	it := d.store.engine.NewRecentIterator(d.space.span(keys), changes[0].Revision-1)
	defer it.Close()
	var target []byte
	for _, i := range order {
		key, revision := []byte(changes[i].Key), changes[i].Revision
		target = appendRevision(d.space.appendPrefix(target[:0], key), revision)
		if !it.SeekGE(target) || !bytes.Equal(it.Key(), target) {
			panic(fmt.Sprintf("store: revision %d of %q is in the history, and not in the engine", revision, key))
		}
		visit(i, parseVersion(key, revision, bytes.Clone(it.Value())))
	}
}
