package node

import (
	"fmt"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/shard"
)

// A shard makes one change at a time: a split, a step of a merge or of a move, a transfer of its leadership, or a
// consistency check. Each is decided on the applied descriptor, so that must be the latest. This file is the only way to
// make such a change, and refuses one while the last is in flight.

// settled reports whether the replica leads and its applied descriptor is the latest, with no change behind it in the log.
func (r *replica) settled() bool {
	return r.raft.Settled() && r.leader != nil && r.state.Applied.Index >= r.leader.changeIndex
}

// canProposeChange reports whether a change, or the next step of one, may be proposed now.
func (r *replica) canProposeChange() bool { return r.settled() && r.raft.HasRoom() }

// canBeginChange also requires that no merge or move, which take several entries, is under way.
func (r *replica) canBeginChange() bool {
	return r.canProposeChange() && !r.state.Descriptor.Changing()
}

// canTransfer reports whether the leader is settled, and not already handing its leadership over.
func (r *replica) canTransfer() bool { return r.settled() && r.raft.Transferee() == 0 }

func (r *replica) mustBeSettled() {
	if !r.settled() {
		panic(fmt.Sprintf("node: shard %d began a change while another was in flight", r.Shard))
	}
}

// proposeChange proposes a command that leaves the shard unsettled until it is applied.
func (p *proposer) proposeChange(r *replica, command *wire.Command) raft.Position {
	r.mustBeSettled()
	entry := p.propose(r, command)
	r.leader.changeIndex = entry.Index
	return entry
}

// proposeDescriptor proposes the next generation of a descriptor, with the same range and replicas.
func (p *proposer) proposeDescriptor(r *replica, change func(next *meta.Descriptor)) {
	next := r.state.Descriptor
	next.Generation++
	change(&next)
	p.proposeChange(r, &wire.Command{NextDescriptor: next.Proto()})
}

// proposeConfChange proposes a descriptor with other replicas. Raft keeps the shard unsettled until that is applied.
func (r *replica) proposeConfChange(next meta.Descriptor) {
	r.mustBeSettled()
	if _, err := r.raft.ProposeMembers(shard.Members(next), wire.Encode(&wire.Command{NextDescriptor: next.Proto()})); err != nil {
		panic(fmt.Sprintf("node: shard %d was settled and refused %+v: %v", r.Shard, next, err))
	}
}

// transferLeadership begins to hand the leadership to another voter. The log has no room until that is over.
func (r *replica) transferLeadership(to meta.ReplicaID) {
	r.mustBeSettled()
	if err := r.raft.Transfer(raft.ID(to)); err != nil {
		panic(fmt.Sprintf("node: shard %d was settled and refused a transfer to %v: %v", r.Shard, to, err))
	}
}
