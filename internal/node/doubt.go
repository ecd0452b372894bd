package node

import (
	"fmt"

	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/store"
)

// A disk whose log ends in damage may have lost writes that it had synced. Every replica on it is then in doubt, which
// is stored with its term and vote, and Raft keeps it from deciding anything until a leader has caught it up. That
// covers lost fences and ceilings too, as the frames that end a doubt bring the clocks of those that remember them.
// Replicas that were lost altogether are found by a roll call; see roll_call.go.

// doubts follows the replicas that have been in doubt since the start, to say when none is.
type doubts struct {
	// replicas begins with one that still is, and the rest may not be.
	replicas []*replica
	// announced says that the operator has been told of the doubt, and not yet of its end.
	announced bool
}

// InDoubt reports whether the node has yet to regain some of what its disk may have lost.
func (n *Node) InDoubt() bool { return n.doubts.announced }

// storedState is what a replica that is being loaded starts from. One that a split made just before a crash has
// stored none, and so not the doubt that it was due.
func (n *Node) storedState(stored store.Replica) raft.HardState {
	state := stored.HardState
	if n.store.MayHaveLostWrites() || n.rollCall.open && state == (raft.HardState{}) {
		state.InDoubt = true
	}
	return state
}

// beginDoubts follows the loading of the replicas. The engine forgets its doubt only once each of them has stored it.
func (n *Node) beginDoubts() {
	soleVoters := 0
	for r := range n.eachReplica {
		n.noteSoundLog(r)
		if r.raft.InDoubt() {
			n.recordDoubt(r)
			if len(r.state.Descriptor.Replicas()) == 1 {
				soleVoters++
			}
		}
	}
	if n.store.MayHaveLostWrites() {
		n.disk.journal.PutRollCall(true)
		n.afterSync(func() { n.startJob(n.store.LossRecorded, func() {}) })
	}
	if n.doubts.announced = n.rollCall.open || len(n.doubts.replicas) > 0; n.doubts.announced {
		n.out.warn(0, fmt.Sprintf("this node's log ended in damage, as after a power cut, so it may have lost writes; "+
			"its %d replicas in doubt do not count towards a majority until a leader has caught them up", len(n.doubts.replicas)))
	}
	if soleVoters > 0 {
		n.out.warn(0, fmt.Sprintf("%d shards have no other replica to ask, and are served as they are; their last writes may be missing", soleVoters))
	}
}

// newUnstoredReplica makes one that the disk knows nothing of. During a roll call that does not prove it to be new.
func (n *Node) newUnstoredReplica(address store.Address, term raft.Term) *replica {
	r := n.newReplica(address, raft.Saved{HardState: raft.HardState{Term: term, InDoubt: n.rollCall.open}})
	if r.raft.InDoubt() {
		n.recordDoubt(r)
	}
	return r
}

// newSoundReplica makes one that the disk cannot have lost. During a roll call it stores its term at once, since a
// restart would put a replica without one in doubt.
func (n *Node) newSoundReplica(address store.Address, term raft.Term) *replica {
	state := raft.HardState{Term: term}
	if n.rollCall.open {
		n.disk.journal.PutReady(address, raft.Ready{State: &state})
	}
	return n.newReplica(address, raft.Saved{HardState: state})
}

func (n *Node) recordDoubt(r *replica) {
	status := r.raft.Status()
	n.disk.journal.PutReady(r.Address, raft.Ready{State: &raft.HardState{Term: status.Term, Vote: status.Vote, InDoubt: true}})
	n.doubts.replicas = append(n.doubts.replicas, r)
}

func (n *Node) tickDoubts() {
	d := &n.doubts
	if !d.announced {
		return
	}
	n.continueRollCall()
	for len(d.replicas) > 0 && (d.replicas[0].removed || !d.replicas[0].raft.InDoubt()) {
		d.replicas[0], d.replicas = nil, d.replicas[1:]
	}
	if len(d.replicas) == 0 && !n.rollCall.open {
		*d = doubts{}
		n.out.inform("no replica is in doubt any more")
	}
}
