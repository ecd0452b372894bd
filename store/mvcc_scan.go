package store

import (
	"bytes"
	"iter"

	"github.com/shardd/shardd/internal/meta"
)

// versionIterator reads versions out of an engine's iterator, into buffers that it reuses.
type versionIterator struct {
	Iterator
	key, value, prefix []byte
}

// name gives the user's key and the slot that the iterator is on. The key lasts until the next move.
func (it *versionIterator) name() (key []byte, slot meta.Revision) {
	prefix, slot := parseVersionKey(it.Key())
	it.key = appendUserKey(it.key[:0], prefix)
	return it.key, slot
}

// version gives the version that the iterator is on, which lasts until the next move.
func (it *versionIterator) version() Version {
	key, slot := it.name()
	return parseVersion(key, slot, it.Value())
}

// notePrefix remembers the key that the iterator is on, for onKey.
func (it *versionIterator) notePrefix() {
	prefix, _ := parseVersionKey(it.Key())
	it.prefix = append(it.prefix[:0], prefix...)
}

func (it *versionIterator) onKey() bool { return bytes.HasPrefix(it.Key(), it.prefix) }

// Scan yields the keys of a range as they were at a revision. It may yield keys that were absent then too, as Deleted, so
// that the caller can bound its work. A version lasts until the next is yielded.
//
// If the loop's body narrows the range, so as to skip keys, the scan goes on in what is left.
// Call it between entries.
func (d *ReplicaData) Scan(keys *meta.Range, revision meta.Revision, reverse bool) iter.Seq[Version] {
	return d.scan(keys, revision, reverse, false)
}

// ScanPresence is a forward Scan of whose versions only Key and Deleted are sure to be set. It leaves most large values
// unread, which the engine keeps in files of their own.
func (d *ReplicaData) ScanPresence(keys *meta.Range, revision meta.Revision) iter.Seq[Version] {
	return d.scan(keys, revision, false, true)
}

func (d *ReplicaData) scan(keys *meta.Range, revision meta.Revision, reverse, onlyPresence bool) iter.Seq[Version] {
	d.flushForIterators()
	return func(yield func(Version) bool) {
		past := historyReader{history: &d.history}
		defer past.close()
		for narrowed := true; narrowed && !keys.Empty(); {
			began, span := *keys, d.space.span(*keys)
			narrowed = false
			s := undoScan{revision: revision, yield: func(v Version) bool {
				wanted := yield(v)
				narrowed = wanted && *keys != began
				return wanted && !narrowed
			}}
			s.changed = past.merge(d.history.after(revision), versionEntries, span, reverse)
			slots := slotScan{revision: revision, reverse: reverse, visit: s.visit}
			if onlyPresence {
				slots.unchanged = s.unchanged
			}
			if slots.run(d, span) {
				s.yieldBefore(nil)
			}
		}
	}
}

// undoScan turns a scan of the slots into one of an earlier revision, by the entries of the history above that revision.
type undoScan struct {
	revision meta.Revision
	changed  *merger
	yield    func(Version) bool

	name, key, body []byte
}

// unchanged reports whether the history shows, without moving on, that a key has not changed since the revision.
func (s *undoScan) unchanged(prefix []byte) bool {
	return !s.changed.more() || s.changed.precedes(prefix, s.changed.top().prefix())
}

// visit takes the next key that has slots.
func (s *undoScan) visit(prefix []byte, v Version, known bool) bool {
	if !s.changed.more() {
		return s.yield(v)
	}
	if !s.yieldBefore(prefix) {
		return false
	}
	if !known {
		return s.yield(s.undo(prefix))
	}
	s.changed.passKey(prefix, func(*mergedCursor) {})
	return s.yield(v)
}

// yieldBefore yields the keys that only the history has: those before a prefix, or all if that is nil.
func (s *undoScan) yieldBefore(prefix []byte) bool {
	for s.changed.more() && (prefix == nil || s.changed.precedes(s.changed.top().prefix(), prefix)) {
		if !s.yield(s.undo(s.changed.top().prefix())) {
			return false
		}
	}
	return true
}

// undo passes a key's entries, and gives the version that they hold for the revision, or else a deletion.
func (s *undoScan) undo(prefix []byte) Version {
	s.name = appendRevision(append(s.name[:0], prefix...), s.revision)
	prefix = s.name[:len(prefix)]
	s.key, s.body = appendUserKey(s.key[:0], prefix), s.body[:0]
	s.changed.passKey(prefix, func(c *mergedCursor) {
		if len(s.body) == 0 && c.seekInForce(s.name) {
			s.body = append(s.body, c.replacedBody()...)
		}
	})
	if len(s.body) == 0 {
		return Version{Key: s.key, Deleted: true}
	}
	return parseBody(s.key, s.body)
}

// slotVisitor takes a key that has slots, and its version at the scan's revision. If the slots do not tell that, the version
// is a deletion and is not known. It reports whether it wants more.
type slotVisitor func(prefix []byte, v Version, known bool) bool

// slotScan goes through the keys that have slots. It leaps over the replica's gaps, and tells the replica of new ones.
type slotScan struct {
	versionIterator
	engine   Engine
	gaps     *gapList
	revision meta.Revision
	reverse  bool
	visit    slotVisitor
	// unchanged is nil unless the scan only asks which keys are present.
	unchanged func(prefix []byte) bool

	// edge is where the scan last met a live key. Since then it has taken so many steps, and passed deletions through since.
	edge  []byte
	steps int
	since meta.Revision
	// passed is what the iterator had passed when that was last added to steps.
	passed int
}

// scanSlots visits the keys of a span, and reports whether it got to the end.
func (d *ReplicaData) scanSlots(span Span, revision meta.Revision, reverse bool, visit slotVisitor) bool {
	return (&slotScan{revision: revision, reverse: reverse, visit: visit}).run(d, span)
}

// run is scanSlots for a scan that has been told what to look for.
func (s *slotScan) run(d *ReplicaData, span Span) bool {
	s.engine, s.gaps = d.store.engine, &d.gaps
	revision, reverse := s.revision, s.reverse
	near, far := span.Start, span.End
	if reverse {
		near, far = far, near
	}
	edge, since := d.gaps.widen(near, reverse)
	s.edge, s.since = bytes.Clone(edge), since
	for !span.empty() {
		g, found := d.gaps.next(span, revision, reverse)
		if !found {
			g.Span = Span{Start: far, End: far}
		}
		if reverse {
			// Going backwards, the engine would pass all that the gap's first key has ever held. So that key is read forwards.
			if !s.walk(Span{Start: g.End, End: span.End}, s.backwards) {
				return false
			}
			s.leap(g)
			if found && !s.walk(only(g.Start).intersect(span), s.forwards) {
				return false
			}
			span.End = g.Start
		} else {
			before := Span{Start: span.Start, End: far}
			if found {
				before.End = pastPrefix(g.Start)
			}
			if !s.walk(before, s.forwards) {
				return false
			}
			s.leap(g)
			span.Start = g.End
		}
	}
	s.noteGap(far)
	return true
}

// leap counts a gap as enough steps that two in a row are joined.
func (s *slotScan) leap(g gap) {
	if !g.empty() {
		s.steps += gapSteps / 2
		s.since = max(s.since, g.since)
	}
}

// walk goes through a span with an iterator of its own, which cannot stray into a gap. It reports whether it got to the end.
func (s *slotScan) walk(span Span, direction func(Span) bool) bool {
	if span.empty() {
		return true
	}
	s.Iterator, s.passed = s.engine.NewIterator(span), 0
	defer s.Close()
	finished := direction(span)
	s.countSteps()
	return finished
}

func (s *slotScan) countSteps() {
	passed := s.Passed()
	s.steps += passed - s.passed
	s.passed = passed
}

func (s *slotScan) forwards(span Span) bool {
	for valid := s.SeekGE(span.Start); valid; {
		s.notePrefix()
		v, known := s.top(), true
		dead := v.Deleted && v.Revision <= s.revision
		if v.Revision > s.revision {
			v, known, valid = s.asOf()
		}
		if !s.meet(v, known, dead) {
			return false
		}
		if valid && (known || s.onKey()) {
			valid = s.NextKey()
		}
	}
	return true
}

// aboveAnyMarker is a length that no deletion's slot reaches, whatever its link.
const aboveAnyMarker = 1 << 10

// top gives the version in a key's top slot, or only the key if that is all that is wanted and the slot need not be read.
func (s *slotScan) top() Version {
	if s.unchanged != nil && s.ValueLength() >= aboveAnyMarker && s.unchanged(s.prefix) {
		key, slot := s.name()
		return Version{Key: key, Revision: slot}
	}
	return s.version()
}

// asOf moves to the key's slot for the revision, or else past the key.
func (s *slotScan) asOf() (v Version, known, valid bool) {
	valid = s.SeekGE(appendRevision(s.prefix, s.revision))
	if valid && s.onKey() {
		if v = s.version(); v.Revision <= s.revision {
			return v, true, true
		}
	}
	s.key = appendUserKey(s.key[:0], s.prefix)
	return Version{Key: s.key, Deleted: true}, false, valid
}

// backwards meets each key's lowest slot first. Most keys have only one, and only the others cost seeks.
func (s *slotScan) backwards(span Span) bool {
	for valid := s.SeekLT(span.End); valid; {
		s.notePrefix()
		s.countSteps()
		key, slot := s.name()
		s.value = append(s.value[:0], s.Value()...)
		v := parseVersion(key, slot, s.value)
		valid = s.Prev()
		several := valid && s.onKey()
		if several {
			s.SeekGE(s.prefix)
			v = s.version()
		}
		known, dead := v.Revision <= s.revision, v.Deleted && v.Revision <= s.revision
		if !known && several {
			v, known, _ = s.asOf()
		}
		v.Deleted = v.Deleted || !known
		if !s.meet(v, known, dead) {
			if valid && !several {
				s.noteGapAhead()
			}
			return false
		}
		if several {
			valid = s.SeekLT(s.prefix)
		}
	}
	return true
}

// meet visits the key that has s.prefix. A key is dead if its top slot is a deletion at or below the revision.
func (s *slotScan) meet(v Version, known, dead bool) (wanted bool) {
	if !s.reverse {
		s.countSteps()
	}
	wanted = s.visit(s.prefix, v, known)
	if dead {
		s.since = max(s.since, v.Revision)
		s.steps++
	}
	if !dead || !wanted {
		s.noteGap(s.prefix)
		s.edge = append(s.edge[:0], s.prefix...)
		s.steps, s.since = 0, 0
	}
	return wanted
}

// noteGapAhead is for a backward scan that has ended one key short of where its iterator has got.
func (s *slotScan) noteGapAhead() {
	s.countSteps()
	prefix, _ := parseVersionKey(s.Key())
	s.noteGap(prefix)
}

// noteGap remembers the span between the edge and a prefix, if it took long to pass.
func (s *slotScan) noteGap(prefix []byte) {
	if s.steps < gapSteps {
		return
	}
	span := Span{Start: bytes.Clone(s.edge), End: bytes.Clone(prefix)}
	if s.reverse {
		span.Start, span.End = span.End, span.Start
	}
	if !span.empty() {
		s.gaps.add(gap{Span: span, since: s.since})
	}
}

// probe scans about this many keys of a span in which many have just been deleted, so that the next reader finds the gap.
// A large deletion takes many flushes, so the scan begins at the gap before the span if nothing lies between. That joins them.
func (d *ReplicaData) probe(span Span, keys int) {
	if before := d.gaps.endingAbove(span.Start) - 1; before >= 0 {
		if end := d.gaps.gaps[before].End; !d.hasSlots(Span{Start: end, End: span.Start}) {
			span.Start = end
		}
	}
	d.scanSlots(span, meta.Newest, false, func([]byte, Version, bool) bool {
		keys--
		return keys > 0
	})
}

func (d *ReplicaData) hasSlots(span Span) bool {
	if span.empty() {
		return false
	}
	it := d.store.engine.NewIterator(span)
	defer it.Close()
	return it.SeekGE(span.Start)
}
