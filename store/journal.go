package store

import (
	"encoding/binary"
	"fmt"
	"iter"
	"slices"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
)

// Journal gathers what one turn of the loop must sync, for all shards together.
type Journal struct {
	engine  Engine
	batch   Batch
	scratch []byte
}

// NewJournal starts an empty journal.
func (s *Store) NewJournal() *Journal { return &Journal{engine: s.engine} }

// Empty reports whether nothing has been put since the last Take.
func (j *Journal) Empty() bool { return j.batch == nil }

// Take hands over what has been put, or nil.
func (j *Journal) Take() Batch {
	batch := j.batch
	j.batch = nil
	return batch
}

func (j *Journal) set(key, value []byte) {
	if j.batch == nil {
		j.batch = j.engine.NewBatch(len(key) + len(value))
	}
	j.batch.Set(key, value)
}

// PutReady stores what a replica's Raft asks to have stored.
func (j *Journal) PutReady(owner Address, ready raft.Ready) {
	if state := ready.State; state != nil {
		record := &wire.HardState{Term: uint64(state.Term), Vote: uint64(state.Vote), InDoubt: state.InDoubt}
		j.set(owner.key(hardStateTag), wire.Encode(record))
	}
	if len(ready.Entries) == 0 {
		return
	}
	for _, e := range ready.Entries {
		j.putEntry(owner, e)
	}
	for i := ready.Entries[len(ready.Entries)-1].Index + 1; i <= ready.DeleteThrough; i++ {
		j.batch.Delete(owner.logKey(i))
	}
}

func (j *Journal) putEntry(owner Address, e raft.Entry) {
	record := wire.EntryFrom(e)
	size := record.SizeVT()
	j.scratch = slices.Grow(j.scratch[:0], size)[:size]
	if _, err := record.MarshalToSizedBufferVT(j.scratch); err != nil {
		panic(fmt.Sprintf("store: encoding entry %d of shard %d: %v", e.Index, owner.Shard, err))
	}
	j.set(owner.logKey(e.Index), j.scratch)
}

// PutTombstone records that a shard's replicas on this node with ids below the given one are gone for good.
func (j *Journal) PutTombstone(shard meta.ShardID, below meta.ReplicaID) {
	j.set(tombstoneKey(shard), encodeNumber(below))
}

// PutHLCUpperBound stores the upper bound of the HLC, and what the machine's clock will show when that bound is reached.
func (j *Journal) PutHLCUpperBound(bound meta.Revision, due meta.Time) {
	j.set([]byte{hlcBoundDueTag}, encodeNumber(due))
	j.set([]byte{hlcBoundTag}, encodeNumber(bound))
}

// PutRollCall stores whether the node has yet to find out which replicas it may have lost.
func (j *Journal) PutRollCall(open bool) {
	value := uint64(0)
	if open {
		value = 1
	}
	j.set([]byte{rollCallTag}, encodeNumber(value))
}

// PutClocks stores the cluster's time of day and uptime, from which a restart carries on.
func (j *Journal) PutClocks(clocks *wire.Clocks) { j.set([]byte{clocksTag}, wire.Encode(clocks)) }

// PutLivePeaks stores the most live data that the node has had lately, which sets its budget for history.
func (j *Journal) PutLivePeaks(peaks *wire.LivePeaks) {
	j.set([]byte{livePeaksTag}, wire.Encode(peaks))
}

// PutCounterMarks stores when the node heard which values of an etcd cluster's revision counter.
func (j *Journal) PutCounterMarks(marks *wire.CounterMarks) {
	j.set([]byte{counterMarksTag}, wire.Encode(marks))
}

// PutCluster stores the node's copy of the cluster record.
func (j *Journal) PutCluster(cluster *wire.Cluster) { j.set([]byte{clusterTag}, wire.Encode(cluster)) }

// PutIdentity stores the node's identity.
func (j *Journal) PutIdentity(identity *wire.Identity) {
	j.set([]byte{identityTag}, wire.Encode(identity))
}

// PutFounding stores a replica that starts with the cluster, and with the given keys.
func (j *Journal) PutFounding(owner Address, state *wire.ReplicaState, versions ...Version) {
	j.set(owner.key(stateTag), wire.Encode(state))
	for _, v := range versions {
		stored, keyBytes := spaceOf(owner.Shard).appendVersion(nil, v)
		j.set(stored[:keyBytes], stored[keyBytes:])
	}
}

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
		case segmentTag, leaseTag:
			more = it.SeekGE(owner.key(lastTag + 1))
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
