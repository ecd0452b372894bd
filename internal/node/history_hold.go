package node

import (
	"slices"

	"github.com/shardd/shardd/internal/wire"
)

// While a shard has no majority, all shards keep their history. A recovery may then need it, to name the transactions that
// it would tear and to roll them back, and it may be hours until an operator runs one.
//
// A node says in its heartbeats that one of its replicas has lost its majority, and the system shard's leader, which hears
// every node, passes that on. If there is no such leader, then the system shard is one that has none.

// reservesForHold is how many times its reserve a disk must have free for history to be held. So the hold ends, and
// clean-up begins, well before any write is refused.
const reservesForHold = 2

type historyHold struct {
	// stranded says that a replica here has no live majority.
	stranded bool
	holding  bool
}

// holdsHistory reports whether the shards that this node leads must keep their horizons where they are.
func (n *Node) holdsHistory() bool { return n.hold.holding }

func (n *Node) tickHistoryHold() {
	if n.ticks%failureTicks == 0 {
		n.hold.stranded = n.hasStrandedReplica()
	}
	leader, _ := n.systemLeader()
	wanted := leader == 0 || n.hold.stranded || n.anyPeerSays((*wire.HistoryHold).GetWanted)
	n.hold.holding = wanted && !n.shortOfSpace() && !n.anyPeerSays((*wire.HistoryHold).GetShortOfSpace)
}

func (n *Node) hasStrandedReplica() bool {
	if !slices.ContainsFunc(n.peers.all, func(p *peer) bool { return p.down && p.shared > 0 }) {
		return false
	}
	for r := range n.eachReplica {
		if r.machine != nil && !n.peers.majorityLive(r.raft.Members()) {
			return true
		}
	}
	return false
}

func (n *Node) shortOfSpace() bool {
	return n.space.full() || n.space.Reserve > 0 && n.space.Spare() < reservesForHold*n.space.Reserve
}

func (n *Node) anyPeerSays(says func(*wire.HistoryHold) bool) bool {
	return slices.ContainsFunc(n.peers.all, func(p *peer) bool { return says(p.hold) && !p.down && p.inTouch(n.ticks) })
}

// holdToState is for the node's heartbeats, and nil if it has nothing to say.
func (n *Node) holdToState() *wire.HistoryHold {
	wanted := n.hold.stranded || n.systemTerm() != 0 && n.anyPeerSays((*wire.HistoryHold).GetWanted)
	if short := n.shortOfSpace(); wanted || short {
		return &wire.HistoryHold{Wanted: wanted, ShortOfSpace: short}
	}
	return nil
}
