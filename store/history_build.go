package store

import (
	"math/bits"
	"slices"

	"github.com/shardd/shardd/internal/meta"
)

const (
	// youngestAge is the span of time, about a second, that the newest of a built history's segments covers.
	youngestAge = 1 << 20
	// builtBatchBytes bounds a historyBuilder's batches.
	builtBatchBytes = 1 << 20
)

// historyBuilder makes a replica's whole history out of entries in order of name, for a snapshot or a migration. It sorts
// them into segments whose ages double, so that reading the changes since a revision goes back at most twice as far.
// Nothing owns the segments until the caller stores their records.
type historyBuilder struct {
	engine Engine
	// newest is the replica's revision.
	newest   meta.Revision
	changes  []segmentWriter
	renewals segmentWriter
	// batch is nil while it would be empty, and has about batchBytes.
	batch      Batch
	batchBytes int
}

func (s *Store) newHistoryBuilder(newest meta.Revision) *historyBuilder {
	b := &historyBuilder{engine: s.engine, newest: newest, renewals: s.newSegmentWriter(renewalEntries)}
	for range bits.Len64(uint64(max(newest, 0)/youngestAge)) + 1 {
		b.changes = append(b.changes, s.newSegmentWriter(changeEntries))
	}
	return b
}

// addChange takes an entry whose revision is positive.
func (b *historyBuilder) addChange(e entry) {
	age := max(b.newest-e.revision(), 0)
	b.add(&b.changes[bits.Len64(uint64(age/youngestAge))], e)
}

// addRenewal lists a key as renewed at a revision, unless it has just been listed.
func (b *historyBuilder) addRenewal(prefix []byte, at meta.Revision) {
	if !b.renewals.has(prefix) {
		b.add(&b.renewals, entry{name: appendRevision(slices.Clip(prefix), at)})
	}
}

func (b *historyBuilder) add(w *segmentWriter, e entry) {
	if b.batch == nil {
		b.batch = b.engine.NewBatch(0)
	}
	w.add(b.batch, e)
	b.batchBytes += len(e.name) + len(e.replaced)
	if b.batchBytes >= builtBatchBytes {
		b.commit()
	}
}

// commit stores the blocks that are full.
func (b *historyBuilder) commit() {
	if b.batch != nil {
		b.batch.Commit(false)
	}
	b.batch, b.batchBytes = nil, 0
}

// finish stores the rest, and gives the segments.
func (b *historyBuilder) finish() (segments []segment) {
	for _, w := range append(b.changes, b.renewals) {
		if !w.empty() && b.batch == nil {
			b.batch = b.engine.NewBatch(0)
		}
		segments = append(segments, w.finish(b.batch)...)
	}
	b.commit()
	return segments
}
