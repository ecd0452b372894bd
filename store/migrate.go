package store

import (
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

// Migrate brings a replica that format 1 stored to the present layout, and gives its state. It leaves any other as it is.
//
// Format 1 stored every version as a blind write does now, so its slots stay as they are, and the replica settles them in
// its own time. What it lacks is the list of its changes above the GC threshold. One batch gives it that list with its new
// state, so after a crash it is either migrated or untouched.
func (s *Store) Migrate(owner Address, stored *wire.ReplicaState) *wire.ReplicaState {
	if stored.Format != 0 {
		return stored
	}
	state := decode[wire.ReplicaState](wire.Encode(stored))
	usage := Usage{Size: Size{Bytes: state.Bytes, Versions: state.Versions}}
	usage.blind = usage.Size
	if state.Counting {
		usage.Recount(state.Unindexed)
	}
	segments := s.listChanges(owner, state)
	usage.Store(state)
	state.GcPassThreshold = 0

	batch, h := s.engine.NewBatch(0), history{store: s, owner: owner}
	h.add(batch, segments...)
	batch.Set(owner.key(stateTag), wire.Encode(state))
	batch.Commit(false)
	return state
}

// listChanges stores an entry for each of a replica's slots that is above its GC threshold.
func (s *Store) listChanges(owner Address, state *wire.ReplicaState) []segment {
	threshold, span := meta.Revision(state.GcThreshold), spaceOf(owner.Shard).span(meta.DescriptorFrom(state.Shard).Range)
	builder := s.newHistoryBuilder(meta.Revision(state.Revision))
	it := s.engine.NewRecentIterator(span, threshold)
	defer it.Close()
	for ok := it.SeekGE(span.Start); ok; ok = it.Next() {
		switch _, revision := parseVersionKey(it.Key()); {
		case revision <= threshold:
		case it.ValueLength() > maxMarkerBytes:
			builder.addChange(entry{name: it.Key(), valueBytes: it.ValueLength() - 1})
		default:
			builder.addChange(changeEntry(it.Key(), parseVersion(nil, revision, it.Value())))
		}
	}
	return builder.finish()
}
