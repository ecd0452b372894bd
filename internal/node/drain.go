package node

import (
	"slices"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/raft"
)

// Drain has the node hand over the shards that it leads, and any that it comes to lead. Status says how many are left.
func (n *Node) Drain() {
	n.draining, n.drainUnsaid = true, true
	n.touchAwake()
	for r := range n.eachReplica {
		if r.leads() {
			n.enqueue(r)
		}
	}
}

// beginDrain waits for no tick, since the node may well have stopped by the next.
func (n *Node) beginDrain() {
	n.drainUnsaid = false
	for _, p := range n.peers.all {
		if p.inTouch(n.ticks) {
			n.sendHeartbeat(p)
		}
	}
	n.wakeSleepers()
}

func (n *Node) isDraining(id meta.NodeID) bool {
	if id == n.id {
		return n.draining
	}
	return n.peers.get(id).draining
}

// heirs lists the voters that could take a leadership over at once.
func (n *Node) heirs(r *replica) []meta.ReplicaID {
	return slices.DeleteFunc(slices.Clone(r.state.Descriptor.Voters), func(id meta.ReplicaID) bool {
		return !r.raft.CaughtUp(raft.ID(id)) || n.isDraining(id.Node())
	})
}

func (n *Node) handOver(r *replica) {
	if !r.settled() || r.raft.Transferee() != 0 {
		return
	}
	if heirs := n.heirs(r); len(heirs) > 0 {
		n.transfer(r, heirs[n.cfg.Rand.IntN(len(heirs))])
	}
}
