package store

import (
	"bytes"
	"slices"

	"github.com/shardd/shardd/internal/meta"
)

// MVCC GC drops the segments that the GC threshold has passed. A compaction rewrites some segments as one, without the
// entries at or below the threshold. It trims a segment that is mostly garbage, or keeps the segments few enough to search.

const (
	// Segments that are adjacent in time are compacted, smallFanIn at once, while each is below smallBytes. A busy shard's
	// flushes are larger than that, so its history is written once and never touched again unless someone reads it.
	smallBytes = 64 << 10
	smallFanIn = 8
	// These hold instead for a history that is being searched.
	largeBytes = 4 << 20
	largeFanIn = 16
	// A compaction's largest input is at most this share of the whole, so each entry is rewritten only a few times.
	largestShare = 2
	// bytesPerStep is how many bytes of values count as one more step of a walk or a compaction.
	bytesPerStep = 256
	// maxSharedRecords bounds the records of segments that a split writes.
	maxSharedRecords = 1 << 17
)

// compaction is the progress of one compaction.
type compaction struct {
	inputs []segment
	output segmentWriter
	// rest is the names that it has yet to copy.
	rest Span
}

func (h *history) abandonCompaction() {
	h.compaction = nil
	h.store.release(h.store.takeDraft(h.owner))
}

// mostlyGarbageAt is the GC threshold from which a segment is worth trimming: the middle of the time that it covers.
func (s *segment) mostlyGarbageAt() meta.Revision { return s.oldest + (s.newest-s.oldest)/2 }

// crowd picks segments that are worth compacting into one, or none.
func (h *history) crowd() []segment {
	limit, fanIn := int64(smallBytes), smallFanIn
	if h.searched {
		limit, fanIn = largeBytes, largeFanIn
	}
	for _, kind := range []segmentKind{changeEntries, settledEntries, renewalEntries} {
		var places [largeFanIn]int
		count := 0
		for i := range h.segments {
			switch s := &h.segments[i]; {
			case s.kind != kind:
			case s.bytes >= limit:
				count = 0
			default:
				places[count%fanIn] = i
				count++
				if count >= fanIn && h.balanced(places[:fanIn]) {
					return h.at(places[:fanIn])
				}
			}
		}
	}
	if h.searched {
		h.searched = false
		return h.crowd()
	}
	return nil
}

func (h *history) balanced(places []int) bool {
	var total, largest int64
	for _, i := range places {
		total += h.segments[i].bytes
		largest = max(largest, h.segments[i].bytes)
	}
	return largest*largestShare <= total
}

func (h *history) at(places []int) (segments []segment) {
	for _, i := range places {
		segments = append(segments, h.segments[i])
	}
	return segments
}

// summarize brings the part of the usage that describes the history up to date.
func (d *ReplicaData) summarize() {
	h, summary := &d.history, historySummary{}
	for i := range h.segments {
		s := &h.segments[i]
		summary.bytes += s.bytes
		summary.oldest = meta.Sooner(summary.oldest, s.oldest)
		summary.dueAt = meta.Sooner(summary.dueAt, s.mostlyGarbageAt())
	}
	summary.crowded = h.compaction != nil || h.crowd() != nil
	d.usage.history = summary
}

// CollectHistory takes about this many steps to drop the history that no read at or above a threshold can see, or else to
// compact it. If thorough, it goes after the last entry of garbage. Call it between entries.
func (d *ReplicaData) CollectHistory(threshold meta.Revision, thorough bool, steps int) {
	if threshold > d.threshold {
		d.Flush() // After a crash, the stored state must not promise history that is gone.
	}
	d.ReleaseFiles()
	h, batch := &d.history, d.store.engine.NewBatch(0)
	switch {
	case h.compaction != nil:
	case len(h.after(threshold)) < len(h.segments):
		h.drop(batch, func(s segment) bool {
			picked := s.newest <= threshold && steps > 0
			steps -= 1 + int(s.bytes/blockBytes)
			return picked
		})
	default:
		h.beginCompaction(threshold, thorough)
	}
	if h.compaction != nil {
		h.compact(batch, threshold, steps)
	}
	d.commit(batch, false)
}

// ExpectSplit says that the next entry shares the segments out among this many shards, each of which needs a record of each.
// It compacts them first if that would be too many. Call it between entries.
func (d *ReplicaData) ExpectSplit(shards int) {
	for h := &d.history; len(h.segments)*shards > maxSharedRecords; {
		h.searched = true
		if h.compaction == nil && h.crowd() == nil {
			return
		}
		d.CollectHistory(d.threshold, false, largeBytes/bytesPerStep)
	}
}

func (h *history) beginCompaction(threshold meta.Revision, thorough bool) {
	var inputs []segment
	wasteful := func(s segment) bool { return s.mostlyGarbageAt() <= threshold || thorough && s.oldest <= threshold }
	if i := slices.IndexFunc(h.segments, wasteful); i >= 0 {
		inputs = []segment{h.segments[i]}
	} else {
		inputs = h.crowd()
	}
	if len(inputs) > 0 {
		rest := tagSpan(inputs[0].keys.Start[0])
		h.compaction = &compaction{inputs: inputs, output: h.store.newSegmentWriter(inputs[0].kind), rest: rest}
	}
}

// compact carries the compaction on for some steps. Its output replaces its inputs in the last batch.
func (h *history) compact(batch Batch, threshold meta.Revision, steps int) {
	c, reader := h.compaction, historyReader{history: h}
	defer reader.close()
	entries := reader.merge(c.inputs, c.output.kind, c.rest, false)
	for ; entries.more() && steps > 0; entries.next() {
		e := entries.top().entry
		steps--
		// A key's newest renewal stands for the earlier ones.
		if e.revision() <= threshold || c.output.kind == renewalEntries && c.output.has(e.prefix()) {
			continue
		}
		e.replaced = entries.top().replacedBody()
		c.output.add(batch, e)
		steps -= len(e.replaced) / bytesPerStep
	}
	if entries.more() {
		c.rest.Start = bytes.Clone(entries.top().name)
		if !c.output.empty() {
			h.store.segments.SetDraft(h.owner, c.output.id)
		}
		return
	}
	h.drop(batch, func(s segment) bool {
		return slices.ContainsFunc(c.inputs, func(input segment) bool { return input.id == s.id && bytes.Equal(input.keys.Start, s.keys.Start) })
	})
	h.add(batch, c.output.finish(batch)...)
	h.store.takeDraft(h.owner)
	h.compaction = nil
}
