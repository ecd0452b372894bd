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
	State     *wire.ReplicaState
	Sessions  []StoredSession
	Locks     []*wire.Lock
	Decisions []*api.Attempt
}

func (t *ReplicaData) putChildren(batch Batch, children []Child) []*ReplicaData {
	tables := make([]*ReplicaData, len(children))
	for i, child := range children {
		batch.Set(child.Address.key(stateTag), Encode(child.State))
		for _, s := range child.Sessions {
			batch.Set(child.Address.sessionKey(s.ID), Encode(s.Session))
		}
		for _, lock := range child.Locks {
			batch.Set(child.Address.recordKey([]byte(lockName(lock))), Encode(lock))
		}
		for _, decision := range child.Decisions {
			batch.Set(child.Address.recordKey([]byte(decisionName(decision))), Encode(decision))
		}
		tables[i] = t.store.OpenReplicaData(child.Address, child.State)
		tables[i].cache.epoch = t.cache.epoch // The cached keys change owner and stay true.
	}
	return tables
}

// Split flushes the table and creates the children in the same batch. That is durable on return: the children will
// write to their keys, and a parent that replayed its log after a crash would write under them.
func (t *ReplicaData) Split(state *wire.ReplicaState, children []Child) []*ReplicaData {
	batch := t.flushInto(state)
	tables := t.putChildren(batch, children)
	batch.Commit(true)
	return tables
}

// Absorb flushes the table and ends the replica whose keys it has taken over, in one batch that is durable on return.
func (t *ReplicaData) Absorb(state *wire.ReplicaState, right Address) {
	batch := t.flushInto(state)
	t.store.dissolve(batch, right)
	batch.Commit(true)
	// The cache may hold what was true of those keys before an earlier split.
	t.cache.clear()
}

// Recreate ends a replica that has been flushed, and has its heirs start in a term. It stores what has been Put since,
// and deletes the keys that go to no heir.
func (t *ReplicaData) Recreate(heirs []Child, term raft.Term, dropped []meta.Range) []*ReplicaData {
	engine := t.store.engine
	batch := engine.NewBatch(0)
	t.flushVersions(batch)
	Clear(engine, batch, t.owner.span(hardStateTag, logTag))
	batch.Set(tombstoneKey(t.owner.Shard), tombstoneValue(t.owner.Replica+1))
	for _, keys := range dropped {
		Clear(engine, batch, t.space.span(keys))
	}
	for _, heir := range heirs {
		batch.Set(heir.Address.key(hardStateTag), Encode(&wire.HardState{Term: uint64(term)}))
	}
	tables := t.putChildren(batch, heirs)
	batch.Commit(true)
	return tables
}
