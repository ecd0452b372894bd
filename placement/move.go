package placement

import (
	"slices"

	"github.com/shardd/shardd/internal/meta"
)

// Begin is the first step of a move, in a shard that is not changing and has no replica on the target.
// With no source it only adds a replica, and with no target it only removes one.
func Begin(d meta.Descriptor, from meta.ReplicaID, to meta.NodeID) meta.Descriptor {
	d.Generation++
	d.Leaving = from
	if to == 0 {
		return swap(d)
	}
	d.Learners = []meta.ReplicaID{meta.NewReplicaID(d.Generation, to)}
	return d
}

// swap enters the joint membership in which any learner replaces any leaving replica.
func swap(d meta.Descriptor) meta.Descriptor {
	staying := slices.DeleteFunc(slices.Clone(d.Voters), func(id meta.ReplicaID) bool { return id == d.Leaving })
	d.Outgoing, d.Voters, d.Learners = d.Voters, append(staying, d.Learners...), nil
	return d
}

// LeaderView is what a shard's leader knows beyond the descriptor.
type LeaderView struct {
	Leader   meta.ReplicaID
	CaughtUp func(meta.ReplicaID) bool
	// Lost says that a node is leaving, has no room, or has been down for too long to wait for.
	Lost func(meta.NodeID) bool
}

// MoveStep is what a leader does next in a move. With neither field set, the leader waits.
type MoveStep struct {
	// Propose is the descriptor to propose as a conf change.
	Propose *meta.Descriptor
	// TransferTo is the replica to hand the leadership to.
	TransferTo meta.ReplicaID
}

// Next is the next step of the move that a descriptor is in the middle of, if any.
func Next(d meta.Descriptor, view LeaderView) MoveStep {
	switch {
	case len(d.Outgoing) > 0 && view.Leader == d.Leaving:
		// The newcomer, which is last, is the first choice: the leadership then moves with the replica.
		for _, transferee := range slices.Backward(d.Voters) {
			if view.CaughtUp(transferee) {
				return MoveStep{TransferTo: transferee}
			}
		}
		return MoveStep{}
	case len(d.Outgoing) > 0:
		d.Outgoing, d.Leaving = nil, 0
	case len(d.Learners) > 0 && view.Lost(d.Learners[0].Node()):
		d.Learners, d.Leaving = nil, 0
	case len(d.Learners) > 0 && view.CaughtUp(d.Learners[0]):
		d = swap(d)
	default:
		return MoveStep{}
	}
	d.Generation++
	return MoveStep{Propose: &d}
}
