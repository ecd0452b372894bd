package node

import (
	"fmt"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/shard"
	"github.com/shardd/shardd/store"
)

// This file has the transitions of replicaSet in which keys pass from one replica to another: a split, a merge, the
// install of a snapshot, and an unsafe recovery.

// adoptChildren makes replicas of the shards that a split has made. The leader that proposed the split leads each without
// an election: there is only one such leader, and it gets here only once, since the split is durable by now.
func (s *replicaSet) adoptChildren(parent *replica, children []*shard.Machine, split raft.Entry) {
	for _, machine := range children {
		s.adoptChild(parent, machine, split)
	}
	if len(children) > 0 && parent.leads() {
		s.splits += uint64(len(children))
		s.out.Mention(parent.Shard, fmt.Sprintf("split into %d shards", len(children)+1))
		s.scheduler.wakeQueued()
	}
}

// adoptChild gives a child's machine to its replica here, which is made now unless a message has made it already.
func (s *replicaSet) adoptChild(parent *replica, machine *shard.Machine, split raft.Entry) {
	proposedHere := split.Term == parent.ledTerm()
	// The disk cannot have lost the replica if this run of the node proposed the split, or if that came after the loss.
	sound := proposedHere || parent.followsLoss(split.Index)
	d := machine.State().Descriptor
	address := store.Address{Shard: d.ID, Replica: parent.Replica}
	// The replica exists already if its leader was quicker than this split. It then keeps its term and vote.
	r := s.index.get(d.ID)
	known := r != nil && r.Address == address
	switch {
	case known && sound:
		r.raft.DismissDoubt()
	case sound:
		r = s.newSound(address, shard.InitialPosition.Term)
	case !known:
		r = s.newUnstored(address, shard.InitialPosition.Term)
	}
	r.raft.Restore(shard.InitialPosition, shard.Members(d))
	s.doubts.noteSoundLog(r)
	s.setMachine(r, machine)
	if !known {
		r.schedule.firstLeader = proposedHere
		s.registerParked(r)
		return
	}
	if early := r.follow.early; early != nil {
		r.raft.Step(*early)
		r.follow.early = nil
		s.scheduler.unpark(r)
	}
	s.scheduler.touch(r)
}

// withdraw takes a frozen replica out of service for the left one that is about to absorb it, whose jobs wait until the
// frozen one is at rest. Nothing is journalled: after a crash it is there again, for the same entry or another snapshot.
func (s *replicaSet) withdraw(right, left *replica) {
	s.takeOutOfService(right, store.Dissolved)
	left.absorbed = append(left.absorbed, right)
	s.whenAtRest(right, s.jobs.block(left))
}

// finishAbsorbing frees the keys of the replicas that a left one has durably taken over.
func (s *replicaSet) finishAbsorbing(left *replica) {
	for _, right := range left.absorbed {
		s.releaseKeys(right)
		if !left.leads() {
			continue
		}
		if left.leader != nil {
			left.leader.outages.absorbed(s.clock.Time(), right.state.Timeline.Served, left.state.Timeline.Served)
		}
		s.merges++
		s.out.Mention(left.Shard, fmt.Sprintf("merged with shard %d", right.Shard))
	}
	left.absorbed = nil
}

// dissolve removes a replica of a shard that a merge has ended, unless the left replica here has yet to absorb it.
func (s *replicaSet) dissolve(r *replica, proofs ...meta.Descriptor) {
	if merge := r.state.Descriptor.Frozen; merge != nil {
		if left := s.index.withData(merge.Left); left != nil && left.generation() <= merge.Generation {
			return
		}
	}
	if s.guard.mayDropKeys(r, proofs...) {
		s.tombstones[r.Shard] = store.Dissolved
		s.remove(r)
	}
}

// dropAbsorbed finishes, at a start, what a crash cut short: a snapshot took over a frozen replica's keys,
// and that replica's records are still there.
func (s *replicaSet) dropAbsorbed() {
	var absorbed []*replica
	var owner *replica
	for r := range s.index.byRange.All() {
		if owner != nil && owner.Bounds().Contains(r.Bounds().Start) {
			absorbed = append(absorbed, r)
		} else {
			owner = r
		}
	}
	for _, r := range absorbed {
		if !r.frozen() || r.removed() {
			panic(fmt.Sprintf("node: %+v overlaps another stored replica", r.state.Descriptor))
		}
		s.store.Dissolve(r.Address)
		s.takeOutOfService(r, store.Dissolved)
		s.releaseKeys(r)
	}
}

// beginInstall withdraws the frozen replicas whose keys a snapshot brings, and then runs the install as a task of r. That
// must come after the replica's last write to its log, and after the term and clock that came with the snapshot are durable.
func (s *replicaSet) beginInstall(r *replica, d meta.Descriptor, install func()) {
	for _, owner := range s.index.owners(d) {
		if owner != r && !owner.removed() {
			s.withdraw(owner, r)
		}
	}
	r.phase = phaseInstalling
	s.whenAtRest(r, install)
}

// finishInstall puts a replica back into service with a snapshot's data, unless it has been removed meanwhile.
func (s *replicaSet) finishInstall(r *replica, machine *shard.Machine, state shard.State) {
	s.finishAbsorbing(r)
	s.setMachine(r, machine)
	s.budget.setUnflushed(r, 0)
	r.raft.Restore(state.Applied, shard.Members(state.Descriptor))
	if r.installing() {
		r.phase = phaseServing
	}
}

// inheritTombstones takes the shards that a snapshot's has absorbed, so that the news of a merge outlives the nodes that
// made it. A replica that never had data knows no key to ask about, so nothing else would tell it.
func (s *replicaSet) inheritTombstones(absorbed []meta.ShardID) {
	for _, id := range absorbed {
		if r := s.index.get(id); r == nil {
			s.raiseTombstone(id, store.Dissolved)
		} else if !r.hasData() {
			s.dissolve(r)
		}
	}
}

// recreate replaces a replica with the new shards that an unsafe recovery makes of its data, and then calls done. The job,
// which also stores the tombstone, follows the replica's last write to its log and an HLC upper bound above the revision.
func (s *replicaSet) recreate(r *replica, plan shard.Recreation, done func()) {
	s.takeOutOfService(r, r.Replica+1)
	var machines []*shard.Machine
	s.whenAtRest(r, func() {
		s.jobs.occupy(r, func() { machines = r.machine.Recreate(plan) }, func() {
			done()
			s.releaseKeys(r)
			for _, machine := range machines {
				s.adoptRecreated(machine, plan.Term, fmt.Sprintf(
					"recovered from what %v had of shard %d, which may lack writes after revision %d",
					s.out.Self(), r.Shard, r.state.Revision))
			}
		})
	})
}

// recreateEmpty starts a shard of which an unsafe recovery found nothing, unless a replica here has some of its keys.
// It needs no job: the replica leads only after a vote, which is synced after what is journalled here.
func (s *replicaSet) recreateEmpty(plan shard.Recreation) {
	state := plan.Empty()
	if len(s.index.owners(state.Descriptor)) > 0 {
		return
	}
	address := store.Address{Shard: state.Descriptor.ID, Replica: state.Descriptor.Voters[0]}
	s.disk.journal.PutFounding(address, state.Proto(), plan.Versions...)
	s.disk.putHardState(address, raft.HardState{Term: plan.Term})
	machine := shard.Open(s.store, address.Replica, state.Proto())
	r := s.adoptRecreated(machine, plan.Term, "started again empty, since no replica of its keys was left")
	s.disk.afterSync(s.jobs.block(r)) // No job may count its versions before they are there.
}

// adoptRecreated puts a shard that an unsafe recovery has made into service, and warns the operator.
func (s *replicaSet) adoptRecreated(machine *shard.Machine, term raft.Term, news string) *replica {
	d := machine.State().Descriptor
	s.out.Warn(d.ID, news)
	return s.resume(store.Address{Shard: d.ID, Replica: d.Voters[0]}, raft.Saved{HardState: raft.HardState{Term: term}}, machine)
}
