package store

import (
	"cmp"
	"slices"
	"sort"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

// A replica's history is an undo log, kept in segments away from its live keys. Each flush adds a segment, which lists the
// flush's writes by key, with the versions that they replaced. So whatever concerns the time after a revision is in the
// segments that are newer than it, and MVCC GC drops whole segments.
//
// A replica has a record for each of its segments. A split copies the records and leaves the segments shared. A segment is
// stored before or with its first record, and deleted after its last, so a crash can leave only segments that nobody owns.

// history is one replica's segments.
type history struct {
	store *Store
	owner Address
	// segments ascend by their newest revision.
	segments []segment
	// dropped is those whose records a batch deletes that has yet to be committed.
	dropped []segment
	// compaction is the one in progress, or nil.
	compaction *compaction
	// searched says that a read has had to look into many segments, which makes it worth compacting the large ones too.
	searched bool
}

// storedSegments reads a replica's records of its segments.
func (s *Store) storedSegments(owner Address) (segments []segment) {
	span := owner.span(segmentTag, segmentTag)
	it := s.engine.NewIterator(span)
	defer it.Close()
	for ok := it.SeekGE(span.Start); ok; ok = it.Next() {
		segments = append(segments, segmentFrom(decode[wire.Segment](it.Value())))
	}
	slices.SortStableFunc(segments, byAge)
	return segments
}

func byAge(a, b segment) int { return cmp.Compare(a.newest, b.newest) }

// after gives the segments that have any entry above a revision.
func (h *history) after(revision meta.Revision) []segment {
	return h.segments[sort.Search(len(h.segments), func(i int) bool { return h.segments[i].newest > revision }):]
}

// add makes some segments the replica's, as of a batch.
func (h *history) add(batch Batch, segments ...segment) {
	for _, s := range segments {
		batch.Set(h.owner.segmentKey(s), wire.Encode(s.proto()))
		h.segments = slices.Insert(h.segments, len(h.segments)-len(h.after(s.newest)), s)
	}
}

// drop gives up the segments that a function picks, as of a batch. Call release once that is committed.
func (h *history) drop(batch Batch, picked func(segment) bool) {
	h.segments = slices.DeleteFunc(h.segments, func(s segment) bool {
		if !picked(s) {
			return false
		}
		batch.Delete(h.owner.segmentKey(s))
		h.dropped = append(h.dropped, s)
		return true
	})
}

func (h *history) release() {
	h.store.release(h.dropped)
	h.dropped = nil
}

// divide takes all the segments from the replica, as of a batch, and gives the part of them that lies in each of some spans.
// A segment's bytes are shared out evenly, since counting them would make a split's time depend on the shard's size.
func (h *history) divide(batch Batch, spans []Span) [][]segment {
	h.abandonCompaction()
	parts := make([][]segment, len(spans))
	var heirs []int
	for _, s := range h.segments {
		heirs = heirs[:0]
		for i, span := range spans {
			if s.keys.overlaps(span) {
				heirs = append(heirs, i)
			}
		}
		h.store.segments.Share(s.id, len(heirs))
		for _, i := range heirs {
			part := s
			part.keys = s.keys.intersect(spans[i])
			part.bytes = max(s.bytes/int64(len(heirs)), 1)
			parts[i] = append(parts[i], part)
		}
	}
	h.drop(batch, func(segment) bool { return true })
	return parts
}

// loadSegments counts the records of each stored segment, and notes those that have none.
func (s *Store) loadSegments() {
	blocks := s.engine.NewIterator(tagSpan(segmentsTag))
	defer blocks.Close()
	if !blocks.SeekGE([]byte{segmentsTag}) {
		return
	}
	records := countSegmentRecords(s.engine)
	for more := true; more; {
		id := parseSegmentID(blocks.Key())
		s.segments.Share(id, records[id]-1)
		if records[id] == 0 {
			s.orphans = append(s.orphans, segment{id: id})
		}
		more = blocks.SeekGE(id.span().End)
	}
}

func countSegmentRecords(engine Engine) map[segmentID]int {
	counts := make(map[segmentID]int)
	it := engine.NewIterator(Records())
	defer it.Close()
	for ok := it.SeekGE(Records().Start); ok; {
		switch owner, tag, _ := parseReplicaKey(it.Key()); {
		case tag < segmentTag:
			ok = it.SeekGE(owner.key(segmentTag))
		case tag > segmentTag:
			ok = it.SeekGE(owner.key(lastTag + 1))
		default:
			counts[segmentFrom(decode[wire.Segment](it.Value())).id]++
			ok = it.Next()
		}
	}
	return counts
}

// takeDraft gives the segment that a replica's compaction is writing, which has no record yet, and forgets it.
func (s *Store) takeDraft(owner Address) []segment {
	if id, found := s.segments.TakeDraft(owner); found {
		return []segment{{id: id}}
	}
	return nil
}

// segmentsToRelease gives all that a replica holds, for when its records are about to be deleted or replaced.
func (s *Store) segmentsToRelease(owner Address) []segment {
	return append(s.storedSegments(owner), s.takeDraft(owner)...)
}

// release follows the commit that has deleted the records of some segments. It deletes the segments that have none left.
func (s *Store) release(segments []segment) {
	var batch Batch
	for _, gone := range segments {
		if !s.segments.Release(gone.id) {
			continue
		}
		if batch == nil {
			batch = s.engine.NewBatch(0)
		}
		Clear(s.engine, batch, gone.id.span())
		s.engine.Freed(gone.id.span(), gone.bytes)
	}
	if batch != nil {
		batch.Commit(false)
	}
}

// DropOrphans deletes the segments of history that a crash had left without an owner when the store was opened.
func (s *Store) DropOrphans() {
	s.release(s.orphans)
	s.orphans = nil
}
