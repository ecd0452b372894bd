package node

import (
	"slices"

	"github.com/shardd/shardd/internal/meta"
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

// leaderlessLooks is how many looks in a row, a failure timeout apart, show that what is missing is more than an election.
const leaderlessLooks = 3

type historyHold struct {
	// stranded says that a replica here has no majority that can elect a leader.
	stranded bool
	// leaderless counts the looks in a row that have found a replica with a voter down and no leader.
	leaderless int
	holding    bool
}

// holdsHistory reports whether the shards that this node leads must keep their horizons where they are.
func (n *Node) holdsHistory() bool { return n.hold.holding }

func (n *Node) tickHistoryHold() {
	if n.ticks%failureTicks == 0 {
		n.lookForStranded()
	}
	leader, _ := n.systemLeader()
	wanted := leader == 0 || n.hold.stranded || n.anyPeerSays((*wire.HistoryHold).GetWanted)
	n.hold.holding = wanted && !n.shortOfSpace() && !n.anyPeerSays((*wire.HistoryHold).GetShortOfSpace)
}

// lookForStranded also goes by the lack of a leader, since a live voter that is in doubt or has stopped may elect nobody.
func (n *Node) lookForStranded() {
	outnumbered, leaderless := false, false
	if slices.ContainsFunc(n.peers.all, func(p *peer) bool { return p.down && p.shared > 0 }) {
		down := func(voter meta.ReplicaID) bool { return n.peers.down(voter.Node()) }
		for r := range n.eachReplica {
			if outnumbered = r.machine != nil && !n.peers.majorityLive(r.raft.Members()); outnumbered {
				break
			}
			leaderless = leaderless || (r.raft.Leader() == 0 || r.stopped) && slices.ContainsFunc(r.state.Descriptor.Voters, down)
		}
	}
	if outnumbered || leaderless {
		n.hold.leaderless++
	} else {
		n.hold.leaderless = 0
	}
	n.hold.stranded = outnumbered || n.hold.leaderless >= leaderlessLooks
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
