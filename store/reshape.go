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
	State     AppliedState
	Sessions  []StoredSession
	Locks     []*wire.Lock
	Decisions []*api.Attempt
}

// putChildren adds the children's states and records to a batch, and opens their data.
func (d *ReplicaData) putChildren(batch Batch, children []Child) []*ReplicaData {
	opened := make([]*ReplicaData, len(children))
	for i, child := range children {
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
		opened[i] = d.store.OpenReplicaData(child.Address, child.State)
		opened[i].cache.epoch = d.cache.epoch // The cached keys change owner and stay true.
	}
	return opened
}

// Split flushes the buffer and creates the children in the same batch. The batch is durable on return: the children will
// write to their keys, and a parent that replayed its log after a crash would write under them.
func (d *ReplicaData) Split(children []Child) []*ReplicaData {
	batch := d.takeBatch()
	opened := d.putChildren(batch, children)
	batch.Commit(true)
	return opened
}

// Absorb flushes the buffer and ends the replica whose keys this one has taken over, in one batch that is durable on
// return.
func (d *ReplicaData) Absorb(right Address) {
	batch := d.takeBatch()
	d.store.endReplica(batch, right, Dissolved)
	batch.Commit(true)
	// The cache may hold what was true of those keys before an earlier split.
	d.cache.clear()
}

// Recreate ends the replica for an unsafe recovery, and has the children start in a term. It stores the buffered versions,
// and deletes the dropped ranges, which go to no child. It is durable on return.
func (d *ReplicaData) Recreate(children []Child, term raft.Term, dropped []meta.Range) []*ReplicaData {
	engine := d.store.engine
	batch := engine.NewBatch(0)
	d.takeVersions(batch)
	d.store.endReplica(batch, d.owner, d.owner.Replica+1)
	for _, keys := range dropped {
		Clear(engine, batch, d.space.span(keys))
	}
	for _, child := range children {
		batch.Set(child.Address.key(hardStateTag), wire.Encode(&wire.HardState{Term: uint64(term)}))
	}
	opened := d.putChildren(batch, children)
	batch.Commit(true)
	return opened
}
