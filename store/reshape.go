package store

import (
	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
)

// Keys pass from one replica to others on the same node without moving, in one durable batch.

// Child is a replica that takes over some of another's keys.
type Child struct {
	Address   Address
	Keys      meta.Range
	State     AppliedState
	Usage     *Usage
	Sessions  []StoredSession
	Locks     []*wire.Lock
	Decisions []*api.Attempt
}

// putChildren adds the children's states and records to a batch, and opens their data. It takes each one's segments.
func (d *ReplicaData) putChildren(batch Batch, children []Child, segments [][]segment) []*ReplicaData {
	opened := make([]*ReplicaData, len(children))
	for i, child := range children {
		opened[i] = d.store.newReplicaData(child.Address, child.State, child.Usage)
		opened[i].cache.epoch = d.cache.epoch // The cached keys change owner and stay true.
		opened[i].history.add(batch, segments[i]...)
		opened[i].summarize()
		batch.Set(child.Address.key(stateTag), wire.Encode(child.State.Proto()))
		for _, s := range child.Sessions {
			batch.Set(child.Address.sessionKey(s.ID), wire.Encode(s.Session))
		}
		for _, lock := range child.Locks {
			batch.Set(child.Address.recordKey([]byte(lockName(lock))), wire.Encode(lock))
		}
		for _, decision := range child.Decisions {
			batch.Set(child.Address.recordKey([]byte(decisionName(decision))), wire.Encode(decision))
		}
	}
	return opened
}

func (d *ReplicaData) spansOf(children []Child) (spans []Span) {
	for _, child := range children {
		spans = append(spans, d.space.span(child.Keys))
	}
	return spans
}

// Split flushes the buffer and creates the children in the same batch, and leaves the replica the rest of its keys. The batch
// is durable on return: the children will write to their keys, and a parent that replayed its log after a crash would write under them.
func (d *ReplicaData) Split(rest meta.Range, children []Child) []*ReplicaData {
	batch := d.newBatch()
	d.takeVersions(batch)
	segments := d.history.divide(batch, append(d.spansOf(children), d.space.span(rest)))
	d.history.add(batch, segments[len(children)]...)
	if len(children) > 0 {
		d.dropLeaseIndex(batch)
	}
	d.takeState(batch)
	opened := d.putChildren(batch, children, segments)
	d.commit(batch, true)
	return opened
}

// Absorb flushes the buffer and ends the replica whose keys this one has taken over, in one batch that is durable on
// return.
func (d *ReplicaData) Absorb(right Address) {
	batch := d.newBatch()
	d.takeVersions(batch)
	d.history.add(batch, d.store.storedSegments(right)...)
	d.store.release(d.store.takeDraft(right))
	d.takeState(batch)
	d.store.endReplica(batch, right, Dissolved)
	d.commit(batch, true)
	// The cache and the gaps may hold what was true of those keys before an earlier split.
	d.cache.clear()
	d.gaps = gapList{}
	d.settledFrom = nil
}

// Recreate ends the replica for an unsafe recovery, and has the children start in a term. It stores the buffered versions,
// and deletes the dropped ranges, which go to no child. It is durable on return.
func (d *ReplicaData) Recreate(children []Child, term raft.Term, dropped []meta.Range) []*ReplicaData {
	engine := d.store.engine
	batch := engine.NewBatch(0)
	d.takeVersions(batch)
	segments := d.history.divide(batch, d.spansOf(children))
	d.store.endReplica(batch, d.owner, d.owner.Replica+1)
	for _, keys := range dropped {
		Clear(engine, batch, d.space.span(keys))
	}
	for _, child := range children {
		batch.Set(child.Address.key(hardStateTag), wire.Encode(&wire.HardState{Term: uint64(term)}))
	}
	opened := d.putChildren(batch, children, segments)
	d.commit(batch, true)
	return opened
}
