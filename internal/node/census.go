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
	// ClockError is how far the machine's clock is from the other nodes', if too far to be used, and else 0.
	ClockError time.Duration
}

// Vitals reads them.
func (n *Node) Vitals() Vitals {
	v := Vitals{
		Counts: n.counts, Checks: n.Checks(), Stalled: n.stalled(), DiskFull: n.DiskFull(), PeersDown: len(n.Unheard()),
		SnapshotsSending: len(n.snapshots.sending), SnapshotsReceiving: len(n.snapshots.receiving),
	}
	if n.clock.distrusted {
		v.ClockError = time.Duration(n.clock.machine.offset()-n.clock.offset) * time.Microsecond
	}
	return v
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
