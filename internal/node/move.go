package node

import (
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/placement"
	"github.com/shardd/shardd/raft"
)

// mover moves a shard's replicas between nodes, by the conf changes that package placement chooses, and its leadership
// between replicas.
type mover struct {
	env
	rand      *rand.Rand
	scheduler *scheduler
	replies   *responder
	counter   *revisionCounter
}

// serveMove begins to move a replica, and answers an operator once it has moved.
// It also serves placement's orders to only add a replica (from is 0) or only remove one (to is 0).
func (m *mover) serveMove(r *replica, op *adminOp, from, to meta.NodeID) wait {
	d := r.state.Descriptor
	leaving, hasFrom := d.ReplicaOn(from)
	_, hasTo := d.ReplicaOn(to)
	switch {
	case d.Moving() && d.Leaving.Node() == from && hasTo:
		op.begun = true
		return "the move to finish"
	case !r.settled():
		return anotherChange
	case hasTo && !hasFrom && !d.Moving():
		return m.replies.succeed(r, op)
	case !r.canBeginChange():
		return anotherChange
	case hasTo:
		return m.replies.fail(r, op, "%v already has a replica of shard %d; choose a node without one", to, r.Shard)
	case !hasFrom && from != 0:
		return m.replies.fail(r, op, "%v has no replica of shard %d; `shardctl shards` shows which nodes do", from, r.Shard)
	case to == 0 && len(d.Voters) == 1:
		return m.replies.fail(r, op, "%v has the only replica of shard %d", from, r.Shard)
	case to == 0:
	case m.peers.Member(to).GetState() != wire.Member_ACTIVE:
		return m.replies.fail(r, op, "%v is being decommissioned; choose another node", to)
	case op.begun && r.leader.fullTarget == to || m.peers.Disk(to).Full():
		return m.replies.fail(r, op, "the disk of %v has no room for shard %d; free space there, or choose another node", to, r.Shard)
	case op.begun || m.peers.Down(to):
		return m.replies.waitThenFail(r, op,
			"%v is down, so shard %d stays on %v; start it or choose another node", to, r.Shard, from)
	case m.peers.Member(to) == nil:
		return m.replies.waitThenFail(r, op, "there is no node %v; `shardctl nodes` lists them", to)
	}
	next := placement.Begin(d, leaving, to)
	r.leader.fullTarget = 0
	if op.order != nil {
		r.proposeConfChange(next)
		m.replies.answer(op, &api.Reply{})
		return noWait
	}
	op.begun = true
	next.HeldUntil = m.clock.Now().Add(holdTime)
	r.proposeConfChange(next)
	return "the move to finish"
}

// continueMove takes the next step of a move, whichever leader began it and whether or not a client still waits.
func (m *mover) continueMove(r *replica) {
	if !r.state.Descriptor.Moving() || !r.canTransfer() {
		return
	}
	step := placement.Next(r.state.Descriptor, placement.LeaderView{
		Leader:   r.Replica,
		CaughtUp: func(id meta.ReplicaID) bool { return r.raft.CaughtUp(raft.ID(id)) },
		Lost: func(id meta.NodeID) bool {
			replica, _ := r.state.Descriptor.ReplicaOn(id)
			return r.raft.HasStopped(raft.ID(replica)) || m.peers.SilentTicks(id) > lostTicks ||
				m.peers.Member(id).GetState() != wire.Member_ACTIVE || id == r.leader.fullTarget || m.peers.Disk(id).Full()
		},
	})
	switch {
	case step.Propose != nil:
		r.proposeConfChange(*step.Propose)
	case step.TransferTo != 0:
		m.transfer(r, step.TransferTo)
	}
}

// removeFaulty removes a replica that has diverged or stopped, and placement then adds one as in any repair.
// The removal waits while it would leave the shard without a live majority.
func (m *mover) removeFaulty(r *replica) {
	if len(r.leader.faulty) == 0 || !r.canBeginChange() {
		return
	}
	d, faulty := r.state.Descriptor, r.leader.faulty[0]
	if !slices.Contains(d.Voters, faulty) {
		pop(&r.leader.faulty)
		m.scheduler.touch(r)
		return
	}
	rest := placement.Begin(d, faulty, 0)
	if m.peers.MajorityLive(raft.Membership{Voters: meta.Convert[raft.ID](rest.Voters)}) {
		r.proposeConfChange(rest)
	}
}

// serveTransfer hands the leadership to a node. The new leader gives the answer, when the client asks it again.
func (m *mover) serveTransfer(r *replica, op *adminOp, to meta.NodeID) wait {
	self := m.out.Self()
	target, member := r.state.Descriptor.ReplicaOn(to)
	switch {
	case !r.canTransfer():
		return anotherChange
	case to == self:
		if op.order == nil {
			r.leader.heldUntil = m.clock.Now().Add(holdTime)
		}
		return m.replies.succeed(r, op)
	case !member || !slices.Contains(r.state.Descriptor.Voters, target):
		return m.replies.fail(r, op, "%v has no voting replica of shard %d; move one there first", to, r.Shard)
	case m.peers.Down(to) || m.peers.Draining(to):
		return m.replies.waitThenFail(r, op,
			"%v is down or stopping, so %v still leads shard %d; start it or choose another node", to, self, r.Shard)
	case op.begun && m.clock.Since(op.arrived) > longTimeoutTicks:
		return m.replies.fail(r, op, "%v did not take shard %d over from %v; see its log", to, r.Shard, self)
	case m.clock.Since(r.leader.since) < failureTicks/2:
		// Whoever sent the leadership here must get to hear so first, or two operators could pass it to and fro for ever.
		return anotherChange
	case !r.raft.CaughtUp(raft.ID(target)):
		// A transfer stops the shard's writes, so it does not start while that would take long.
		op.begun = false
		return wait(fmt.Sprintf("%v to catch up", to))
	}
	op.begun = true
	m.transfer(r, target)
	return wait(fmt.Sprintf("%v to take over", to))
}

func (m *mover) transfer(r *replica, to meta.ReplicaID) {
	m.counter.handOver(r)
	r.transferLeadership(to)
}

// successors lists the voters that could take a leadership over at once.
func (m *mover) successors(r *replica) []meta.ReplicaID {
	return slices.DeleteFunc(slices.Clone(r.state.Descriptor.Voters), func(id meta.ReplicaID) bool {
		return !r.raft.CaughtUp(raft.ID(id)) || m.peers.Draining(id.Node())
	})
}

// handOverIfDraining gives a leadership away if this node is about to stop.
func (m *mover) handOverIfDraining(r *replica) {
	if !m.peers.Draining(m.out.Self()) || !r.canTransfer() {
		return
	}
	if successors := m.successors(r); len(successors) > 0 {
		m.transfer(r, successors[m.rand.IntN(len(successors))])
	}
}
