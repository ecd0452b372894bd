package shard

import (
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

// halted reports whether the shard serves nobody, because a rollback is under way.
func (s *State) halted() bool { return s.HaltedFor != 0 }

// shardDone is the result of a step after which the pass goes on with the next shard.
func (s *State) shardDone() result {
	return result{revision: s.Revision, resumeKey: s.Descriptor.Range.End}
}

// halt stops the shard from serving, until it has been rolled back to a revision. It fails if the history no longer reaches
// that revision, as it does not once the shard has resumed.
func (s *State) halt(revision meta.Revision) result {
	if s.GCThreshold > revision {
		return result{outcome: api.Outcome_CONDITION_FAILED, revision: s.GCThreshold}
	}
	s.HaltedFor = meta.Sooner(s.HaltedFor, revision)
	return s.shardDone()
}

// rollBack undoes the later writes to some keys, from one on. It does so by new versions, as revisions never go back.
func (m *Machine) rollBack(from []byte, revision meta.Revision) result {
	if m.state.HaltedFor != revision || m.state.GCThreshold > revision {
		return result{outcome: api.Outcome_CONDITION_FAILED, revision: m.state.GCThreshold}
	}
	if m.locks.oldestLock() != meta.Newest {
		return result{outcome: api.Outcome_LOCKED} // The lock's writes could land under the new versions, or over them.
	}
	done, size := m.state.shardDone(), 0
	rest := meta.Range{Start: string(from), End: m.state.Descriptor.Range.End}
	for i, key := range m.data.KeysChangedAfter(rest, revision, undoneKeysPerStep+1) {
		if i == undoneKeysPerStep || size >= undoneBytesPerStep {
			done.resumeKey = string(key)
			break
		}
		size += m.undo(key, revision)
	}
	return done
}

// undo writes a key again as it was at a revision, and gives the size of what it wrote.
func (m *Machine) undo(key []byte, revision meta.Revision) (size int) {
	v := m.data.Past(key, revision)
	if v.Deleted {
		m.delete(key)
		return len(key)
	}
	v.Revision = m.state.Revision
	v.Link, v.Place = nil, 0
	if v.Expires != 0 {
		// The key's holder has been renewing the later version, and is owed that time and a grace.
		later, _ := m.data.Newest(key, nil)
		v = m.withExpiry(v, max(v.Expires, later.Expires, m.longGraceEnd(v)))
	}
	m.put(v)
	return len(key) + len(v.Value)
}

// resume ends the halt, and the history. Every read and watch from before it is refused: what they have seen may have been
// undone.
func (s *State) resume() result {
	if s.halted() {
		s.HaltedFor = 0
		s.GCThreshold = s.Revision
		s.history.passAll()
	}
	return s.shardDone()
}
