package shard

import (
	"bytes"
	"math"
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// A recovery rolls the cluster back to a revision in three passes, each over all shards in key order:
//
//	halt: serve nobody, and keep the history ──► roll back: put each key as it was ──► resume
//
// No shard is rolled back until all are halted, and none resumes until all are rolled back. So no transaction can have
// one part undone and another kept, and nobody sees the cluster half way.

// A roll-back step undoes at most this many keys, and stops once it has this many bytes.
const (
	undoneKeysPerStep  = 1024
	undoneBytesPerStep = 4 << 20
)

func (m *Machine) halted() bool { return m.state.HaltedFor != 0 }

// shardDone is the result of a step after which the pass goes on with the next shard.
func (m *Machine) shardDone() result {
	return result{revision: m.state.Revision, resumeKey: m.state.Descriptor.Range.End}
}

// halt fails if the history no longer reaches the revision, as it does not once the shard has resumed.
func (m *Machine) halt(revision meta.Revision) result {
	if m.state.GCThreshold > revision {
		return result{outcome: api.Outcome_CONDITION_FAILED, revision: m.state.GCThreshold}
	}
	m.state.HaltedFor = meta.Sooner(m.state.HaltedFor, revision)
	return m.shardDone()
}

// syncNewHalt follows an entry. A recovery that is run again must find the halt, even after a crash.
func (m *Machine) syncNewHalt(wasHalted bool) {
	if m.halted() && !wasHalted {
		m.table.FlushDurably(m.state.Proto())
	}
}

// rollBack undoes the later writes to some keys, from one on. It does so by new versions, as revisions never go back.
func (m *Machine) rollBack(from []byte, revision meta.Revision) result {
	if m.state.HaltedFor != revision || m.state.GCThreshold > revision {
		return result{outcome: api.Outcome_CONDITION_FAILED, revision: m.state.GCThreshold}
	}
	if m.oldestLock() != meta.Newest {
		return result{outcome: api.Outcome_LOCKED} // Its writes could land under the new versions, or over them.
	}
	done, size := m.shardDone(), 0
	for i, key := range m.writtenAfter(revision, from, undoneKeysPerStep+1) {
		if i == undoneKeysPerStep || size >= undoneBytesPerStep {
			done.resumeKey = string(key)
			break
		}
		size += m.undo(key, revision)
	}
	return done
}

// writtenAfter lists up to limit keys, from one on, that have a version above a revision.
func (m *Machine) writtenAfter(revision meta.Revision, from []byte, limit int) (keys [][]byte) {
	wanted := meta.Range{Start: string(from), End: m.state.Descriptor.Range.End}
	m.table.Recent([]meta.Range{wanted}, revision, meta.Newest, nil, math.MaxInt, func(key []byte, _ meta.Revision, _ int) bool {
		if len(keys) == 0 || !bytes.Equal(key, keys[len(keys)-1]) {
			keys = append(keys, bytes.Clone(key))
		}
		return len(keys) < limit
	})
	m.table.Unflushed(revision, func(key []byte) {
		if wanted.Contains(string(key)) {
			keys = append(keys, bytes.Clone(key))
		}
	})
	slices.SortFunc(keys, bytes.Compare)
	keys = slices.CompactFunc(keys, bytes.Equal)
	return keys[:min(len(keys), limit)]
}

func (m *Machine) undo(key []byte, revision meta.Revision) (size int) {
	v := m.table.Past(key, revision)
	if v.Deleted {
		m.delete(key)
		return len(key)
	}
	v.Revision = m.state.Revision
	v.Link = nil
	if v.Expires != 0 {
		// Its holder has been renewing the later version, and is owed that time and a grace.
		later, _ := m.table.Newest(key, nil)
		v = m.withExpiry(v, max(v.Expires, later.Expires, m.longGraceEnd(v)))
	}
	m.put(v)
	return len(key) + len(v.Value)
}

// resume refuses every read and watch from before it: what they have seen may have been undone.
func (m *Machine) resume() result {
	if m.halted() {
		m.state.HaltedFor = 0
		m.state.GCThreshold = m.state.Revision
		m.state.history.passAll()
	}
	return m.shardDone()
}
