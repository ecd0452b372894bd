package store

import (
	"encoding/binary"
	"iter"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
)

// Replica is what the store holds of one replica, apart from what its ReplicaData reads.
type Replica struct {
	Address   Address
	HardState raft.HardState
	// State is nil for a replica that has at most voted, and has no data yet.
	State   *wire.ReplicaState
	Entries []raft.Entry
}

// Replicas reads all the stored replicas in one pass, in order of shard and replica id.
func (s *Store) Replicas() iter.Seq[Replica] {
	return func(yield func(Replica) bool) {
		span := tagSpan(replicaTag)
		it := s.engine.NewIterator(span)
		defer it.Close()
		for ok := it.SeekGE(span.Start); ok; {
			var replica Replica
			replica, ok = readReplica(it)
			if !yield(replica) {
				return
			}
		}
	}
}

// readReplica reads the replica that an iterator is on. It leaves the iterator on the next, and reports whether there is
// one.
func readReplica(it Iterator) (replica Replica, more bool) {
	replica.Address, _, _ = parseReplicaKey(it.Key())
	for more = true; more; {
		owner, tag, rest := parseReplicaKey(it.Key())
		if owner != replica.Address {
			break
		}
		switch tag {
		case hardStateTag:
			state := decode[wire.HardState](it.Value())
			replica.HardState = raft.HardState{Term: raft.Term(state.Term), Vote: raft.ID(state.Vote), InDoubt: state.InDoubt}
		case stateTag:
			replica.State = decode[wire.ReplicaState](it.Value())
		case sessionTag, lockTag, decisionTag, expiryTag:
			more = it.SeekGE(owner.key(logTag))
			continue
		case logTag:
			index := raft.Index(binary.BigEndian.Uint64(rest))
			replica.Entries = append(replica.Entries, decode[wire.Entry](it.Value()).At(index))
		}
		more = it.Next()
	}
	return replica, more
}

// Tombstones gives, for each shard that has had a replica removed here, the lowest id that may still live.
func (s *Store) Tombstones() map[meta.ShardID]meta.ReplicaID {
	tombstones := make(map[meta.ShardID]meta.ReplicaID)
	span := tagSpan(tombstoneTag)
	it := s.engine.NewIterator(span)
	defer it.Close()
	for ok := it.SeekGE(span.Start); ok; ok = it.Next() {
		tombstones[parseTombstoneKey(it.Key())] = meta.ReplicaID(binary.BigEndian.Uint64(it.Value()))
	}
	return tombstones
}

// FillEntries gives consecutive applied entries their data back. It fails if they have left the log meanwhile.
func (s *Store) FillEntries(owner Address, entries []raft.Entry) bool {
	it := s.engine.NewIterator(owner.span(logTag, logTag))
	defer it.Close()
	ok := it.SeekGE(owner.logKey(entries[0].Index))
	for i := range entries {
		if !ok || string(it.Key()) != string(owner.logKey(entries[i].Index)) {
			return false
		}
		entries[i].Data = decode[wire.Entry](it.Value()).Data
		ok = it.Next()
	}
	return true
}
