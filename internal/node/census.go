package node

import (
	"time"

	"github.com/shardd/shardd/internal/meta"
)

// Counts is what has happened on a node since it started. A split, a merge or a move counts at the shard's leader.
type Counts struct {
	// Elections counts the terms in which the node has come to lead.
	Elections             uint64
	Splits, Merges, Moves uint64
	SnapshotsInstalled    uint64
}

// Vitals is the figures that cost the same for any number of shards.
type Vitals struct {
	Counts
	Checks            CheckCounts
	Stalled, DiskFull bool
	// PeersDown counts the members that this node needs and does not hear.
	PeersDown                            int
	SnapshotsSending, SnapshotsReceiving int
	Clocks                               Clocks
}

// Vitals reads them.
func (n *Node) Vitals() Vitals {
	return Vitals{
		Counts: n.counts, Checks: n.Checks(), Stalled: n.stalled(), DiskFull: n.DiskFull(), PeersDown: len(n.Unheard()),
		SnapshotsSending: len(n.snapshots.sending), SnapshotsReceiving: len(n.snapshots.receiving), Clocks: n.Clocks(),
	}
}

// Clocks is what is amiss with time, as one node sees it. The zero value is nothing.
type Clocks struct {
	// Unconfirmed says that the node has yet to hear enough other clocks to be sure of the time.
	Unconfirmed bool
	// MachineError is how far the machine's clock is ahead of the other nodes', if too far off to be used.
	MachineError time.Duration
	// Leap is how far the nodes' clocks have leapt ahead of the cluster's time, which follows them after LeapHold more.
	Leap, LeapHold time.Duration
	// RevisionLead is how far revisions are ahead of the cluster's time, if by over a minute.
	RevisionLead time.Duration
}

// Clocks reads them.
func (n *Node) Clocks() Clocks {
	w := &n.clock.wall
	clocks := Clocks{Unconfirmed: !w.confirmed, MachineError: w.machineError, RevisionLead: n.clock.revisionLead()}
	if w.leap.by > 0 {
		clocks.Leap = w.leap.by
		clocks.LeapHold = max(w.leap.followedAt().Sub(n.clock.time()), 0)
	}
	return clocks
}

// Census counts a node's replicas that have data, the system shard's included.
type Census struct {
	Replicas, Leaders int
	// Leaderless replicas know of no leader.
	Leaderless int
	// These count led shards only, so that they add up over a cluster.
	UnderReplicated, Moving int
	Bytes                   int64
}

// AddTo adds up to limit replicas to a census, from a shard id on. It returns the id to go on from, or 0 at the end.
func (n *Node) AddTo(c *Census, from meta.ShardID, limit int) (next meta.ShardID) {
	n.replicas.Ascend(from, func(id meta.ShardID, r *replica) bool {
		if limit--; limit < 0 {
			next = id
		} else if r.machine != nil {
			n.enumerate(c, r)
		}
		return next == 0
	})
	return next
}

func (n *Node) enumerate(c *Census, r *replica) {
	c.Replicas++
	c.Bytes += r.state.Size.Bytes
	if r.raft.Leader() == 0 {
		c.Leaderless++
	}
	if !r.leads() {
		return
	}
	c.Leaders++
	d := &r.state.Descriptor
	whole := len(d.Voters) >= int(n.cluster.Settings.Replicas) && len(r.lagging()) == 0
	for _, id := range d.Voters {
		whole = whole && !n.peers.down(id.Node())
	}
	if !whole {
		c.UnderReplicated++
	}
	if d.Moving() {
		c.Moving++
	}
}
