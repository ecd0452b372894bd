package node

import (
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/shard"
	"github.com/shardd/shardd/store"
)

// replicaSet is the only creator and remover of replicas, and the only writer of tombstones. This file has the ordinary
// cases, and replica_set_handover.go those in which keys pass from one replica to another.
//
// A replica comes into being when a message names it, and goes only on proof that it was removed: a committed descriptor
// without it, a later replica of the same shard for this node, or a merge that has ended its shard. Its keys need proof
// of their own, which splitGuard asks for. Its tombstone then keeps late messages from reviving it.
type replicaSet struct {
	env
	store      *store.Store
	raftConfig *raft.Config
	index      *replicaIndex
	scheduler  *scheduler
	disk       *diskWriter
	budget     *budget
	jobs       *machineJobs
	replies    *responder
	expirer    *expirer
	doubts     *doubts
	guard      *splitGuard

	// tombstones has, for a shard, the lowest replica id that may still exist here. It is store.Dissolved after a merge.
	tombstones map[meta.ShardID]meta.ReplicaID
	// splits and merges count those that were applied here as leader.
	splits, merges uint64
}

// load puts the stored replicas into service.
func (s *replicaSet) load() {
	s.store.DropOrphans()
	for stored := range s.store.Replicas() {
		var machine *shard.Machine
		if stored.State != nil {
			machine = shard.Open(s.store, stored.Address.Replica, stored.State)
		}
		s.resume(stored.Address, raft.Saved{HardState: s.doubts.storedState(stored), Entries: stored.Entries}, machine)
	}
	s.dropAbsorbed()
}

// resume puts one stored replica into service. Its machine is nil if it has no data.
func (s *replicaSet) resume(address store.Address, saved raft.Saved, machine *shard.Machine) *replica {
	if machine != nil {
		state := machine.State()
		saved.Cut = state.Truncated
		saved.Applied = state.Applied.Index
		saved.Members = shard.Members(state.Descriptor)
	}
	r := s.newReplica(address, saved)
	r.raft.Release()
	if machine != nil {
		s.setMachine(r, machine)
	}
	s.registerParked(r)
	return r
}

func (s *replicaSet) newReplica(address store.Address, saved raft.Saved) *replica {
	return &replica{Address: address, raft: raft.New(raft.ID(address.Replica), s.raftConfig, saved)}
}

// newUnstored makes a replica with no stored state. During a roll call the disk may have lost that state, so the replica
// then starts in doubt.
func (s *replicaSet) newUnstored(address store.Address, term raft.Term) *replica {
	r := s.newReplica(address, raft.Saved{HardState: raft.HardState{Term: term, InDoubt: s.doubts.rollCallOpen}})
	s.doubts.record(r)
	return r
}

// newSound makes a replica that the disk cannot have lost. During a roll call it stores its term at once, since a
// restart would put a replica without one in doubt.
func (s *replicaSet) newSound(address store.Address, term raft.Term) *replica {
	state := raft.HardState{Term: term}
	if s.doubts.rollCallOpen {
		s.disk.putHardState(address, state)
	}
	return s.newReplica(address, raft.Saved{HardState: state})
}

// findOrCreate finds the replica that a message is for, or is nil. If create is set, it makes one that may be new.
func (s *replicaSet) findOrCreate(address store.Address, create bool) *replica {
	r := s.index.get(address.Shard)
	if r != nil && r.Address == address {
		return r
	}
	outdated := address.Replica < s.tombstones[address.Shard] || r != nil && address.Replica < r.Replica
	if !create || outdated || address.Replica.Node() != s.out.Self() {
		return nil
	}
	// A later replica id proves that r was removed, and register will delete r, so r's keys must be free to go.
	if r != nil && !s.guard.mayDropKeys(r) {
		return nil
	}
	r = s.newUnstored(address, 0)
	s.register(r)
	s.scheduler.touch(r)
	return r
}

// register makes r the node's replica of its shard, in place of any earlier one. If r is known to be gone, it removes r.
func (s *replicaSet) register(r *replica) {
	other := s.index.get(r.Shard)
	if r.Replica < s.tombstones[r.Shard] || other != nil && other.Replica > r.Replica || r.state.Descriptor.Removed(r.Replica) {
		s.remove(r)
		return
	}
	if other != nil {
		s.remove(other)
	}
	s.index.byID.Set(r.Shard, r)
}

// registerParked is register for a replica that has no leader yet, and waits its turn to campaign.
func (s *replicaSet) registerParked(r *replica) {
	s.register(r)
	if r.removed() {
		return
	}
	s.scheduler.park(r)
	if r.needsWalk() {
		s.scheduler.touch(r)
	}
}

// setMachine gives a replica its data, or new data, and makes it the owner of its keys.
func (s *replicaSet) setMachine(r *replica, machine *shard.Machine) {
	r.machine = machine
	if r.phase == phaseEmpty {
		r.phase = phaseServing
	}
	s.jobs.refreshState(r)
	if r.Shard == meta.SystemShard {
		s.index.systemOwner = r
	} else {
		s.index.byRange.Set(r)
	}
}

// learnDescriptor removes the replicas that a committed descriptor shows to be gone.
func (s *replicaSet) learnDescriptor(d meta.Descriptor) {
	if r := s.index.get(d.ID); r != nil && d.Removed(r.Replica) && s.guard.mayDropKeys(r, d) {
		s.remove(r)
	}
	for _, r := range s.index.owners(d) {
		s.guard.weighProof(r, d)
		if !r.removed() && d.Supersedes(r.state.Descriptor) {
			s.dissolve(r, d)
		}
	}
}

// remove ends a replica for which splitGuard.mayDropKeys holds.
// Its data is deleted once its tombstone is durable, and after its other jobs.
func (s *replicaSet) remove(r *replica) {
	s.takeOutOfService(r, r.Replica+1)
	s.disk.journal.PutTombstone(r.Shard, s.tombstones[r.Shard])
	s.whenAtRest(r, func() { s.destroy(r) })
}

// takeOutOfService is the first step of every removal. It raises the shard's tombstone in memory only, and the caller
// sees to it that either the tombstone becomes durable, or a restart finds the replica as it was.
func (s *replicaSet) takeOutOfService(r *replica, tombstone meta.ReplicaID) {
	r.phase = phaseRemoved
	s.tombstones[r.Shard] = max(s.tombstones[r.Shard], tombstone)
	if s.index.get(r.Shard) == r {
		s.index.byID.Delete(r.Shard)
	}
	s.budget.setUnapplied(r, 0)
	s.budget.weighBacklog(r)
	s.expirer.stopTimer(r)
	s.replies.refuseAllCalls(r)
	s.scheduler.touch(r) // A quiet shard must wake in this turn, since withdrawals of its acks no longer find it.
}

// raiseTombstone stores a tombstone for a shard that has no replica here, unless there is one as high.
func (s *replicaSet) raiseTombstone(id meta.ShardID, below meta.ReplicaID) {
	if below > s.tombstones[id] {
		s.tombstones[id] = below
		s.disk.journal.PutTombstone(id, below)
	}
}

// whenAtRest runs a task once all that the node has journalled is durable, and the replica's machine is free.
func (s *replicaSet) whenAtRest(r *replica, task func()) {
	s.disk.afterSync(func() { s.jobs.addTask(r, task) })
}

// destroy deletes a removed replica's records and keys.
func (s *replicaSet) destroy(r *replica) {
	for _, right := range r.absorbed {
		s.remove(right)
	}
	var keys *meta.Range
	if r.hasData() {
		keys = new(r.Bounds())
	}
	s.jobs.occupy(r, func() { s.store.Destroy(r.Address, keys) }, func() {
		if keys != nil {
			s.releaseKeys(r)
			s.out.Mention(r.Shard, "deleted the removed replica")
		}
	})
}

// releaseKeys frees the keys of a replica whose records are gone, so that another replica may have them.
func (s *replicaSet) releaseKeys(r *replica) {
	if r.Shard == meta.SystemShard {
		s.index.systemOwner = nil
	} else {
		s.index.byRange.Delete(r.Bounds().Start)
	}
	s.peers.Share(r.state.Descriptor, -1)
	s.budget.setUnflushed(r, 0)
}
