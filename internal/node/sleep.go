package node

import (
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/shard"
)

// A replica is in one of three conditions:
//
//	awake   it is ticked
//	quiet   its group agreed that there is nothing to do; node heartbeats keep watch for it
//	parked  it has no leader and no caller, and waits its turn to look for one
//
// A node's failure or return can concern a hundred thousand groups. Those with callers act at once; the rest pass
// through a queue that drains at a bounded rate.

type sleepers struct {
	// queue holds parked replicas and quiet leaders that have something to see to. No replica is in it twice.
	queue []*replica
	// woken counts those taken from the queue in this tick.
	woken int
	// audited is the last shard that nextAudit looked at.
	audited meta.ShardID
}

func (n *Node) enqueue(r *replica) {
	if !r.queued {
		r.queued = true
		n.sleepers.queue = append(n.sleepers.queue, r)
	}
}

func (n *Node) park(r *replica) {
	r.parked = true
	n.enqueue(r)
}

func (n *Node) wakeSleepers() {
	s := &n.sleepers
	for len(s.queue) > 0 && s.woken < n.cfg.Limits.WakesPerTick {
		r := s.queue[0]
		s.queue[0], s.queue, r.queued = nil, s.queue[1:], false
		if !r.removed && (r.parked || r.leads()) {
			s.woken++
			n.rouse(r)
		}
	}
	if len(s.queue) == 0 {
		s.queue = nil
	}
}

// rouse has a leader check on its followers, and a replica without one campaign.
func (n *Node) rouse(r *replica) {
	r.parked, r.leaderlessTicks = false, 0
	r.raft.Wake()
	switch {
	case r.installing || r.raft.Leader() != 0:
		r.raft.Heartbeat()
	case r.heir && r.raft.Appoint(shard.InitialPosition):
	default:
		r.raft.Campaign()
	}
	r.heir = false
	n.touch(r)
}

func (r *replica) needsTicks() bool {
	d := &r.state.Descriptor
	return !r.removed && (r.calls != nil || !r.parked && (!r.raft.Quiet() || d.Frozen != nil || r.leads() && d.Changing()))
}

func (n *Node) keepAwake(r *replica) {
	if !r.awake && r.needsTicks() {
		r.awake = true
		n.awake = append(n.awake, r)
	}
}

func (n *Node) touchAwake() {
	for _, r := range n.awake {
		n.touch(r)
	}
}

func (n *Node) tickReplicas() {
	still := n.awake[:0]
	for _, r := range n.awake {
		if r.awake = r.needsTicks(); r.awake {
			still = append(still, r)
			n.tickReplica(r)
		}
	}
	clear(n.awake[len(still):])
	n.awake = still
	n.sleepers.woken = 0
	n.wakeSleepers()
}

func (n *Node) tickReplica(r *replica) {
	n.touch(r)
	r.applyDue = true
	if r.calls != nil {
		n.repeatRound(r)
		n.tickBlocked(r)
	}
	if r.installing {
		return
	}
	if r.leads() {
		n.watchService(r)
	}
	r.raft.Tick()
	// Frozen replicas that missed their merge may well have a leader among them.
	if r.raft.Leader() != 0 && r.state.Descriptor.Frozen == nil {
		r.leaderlessTicks = 0
		return
	}
	r.leaderlessTicks++
	if r.leaderlessTicks > patienceTicks {
		r.leaderlessTicks = 0
		n.inquire(r)
		if r.calls == nil && r.raft.Leader() == 0 {
			n.park(r)
		}
	}
}

func (n *Node) cutOff(r *replica) bool { return r.leads() && !n.peers.majorityLive(r.raft.Members()) }

// peerLost ends the leaderships of a node that went down or restarted, and those here that depended on it.
func (n *Node) peerLost(id meta.NodeID) {
	n.errands.notePeerLost()
	for r := range n.eachReplica {
		switch leader := r.raft.Leader(); {
		case leader != 0 && nodeOf(leader) == id:
			active := r.awake
			r.raft.ForgetLeader()
			if active {
				n.rouse(r)
			} else {
				n.park(r)
			}
		case n.cutOff(r):
			r.service.interrupt()
			if r.raft.Quiet() {
				n.enqueue(r)
			}
		}
	}
	n.wakeSleepers()
}

// peerReturned has the quiet leaders here catch the node up. Those that are awake see to it by themselves.
func (n *Node) peerReturned(id meta.NodeID) {
	for r := range n.eachReplica {
		if _, member := r.state.Descriptor.ReplicaOn(id); member && r.leads() {
			n.enqueue(r)
		}
	}
	n.wakeSleepers()
}
