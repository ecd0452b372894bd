package node

import (
	"iter"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/store"
)

// Status is the node's condition.
type Status struct {
	Clock meta.Revision
	// Ready says that every replica has caught up with its leader.
	Ready bool
	// Stalled says that the disk has stopped syncing.
	Stalled bool
	// DiskFull says that the shards with a replica here refuse new writes.
	DiskFull bool
	// ToHandOver counts the led shards that another node could take over, and the transactions being coordinated.
	ToHandOver int
	// Elections counts those won since the start.
	Elections uint64
}

// Clock is the node's clock of revisions.
func (n *Node) Clock() meta.Revision { return n.clock.now }

// Time is the cluster's time of day, as far as the node knows.
func (n *Node) Time() meta.Time { return n.clock.time() }

// Uptime is the cluster's, or 0 while a node that has just started waits to hear it.
func (n *Node) Uptime() meta.Uptime {
	if n.awaitsClocks() {
		return 0
	}
	return n.clock.uptime()
}

// Greeting is a frame for a client with only the node's clocks.
func (n *Node) Greeting() *api.ReplyFrame {
	return &api.ReplyFrame{Clock: int64(n.clock.now), Uptime: int64(n.Uptime())}
}

// Stalled is that part of Status, without its cost.
func (n *Node) Stalled() bool { return n.stalled() }

// Elections counts those won since the start.
func (n *Node) Elections() uint64 { return n.counts.Elections }

// Unheard lists the members that this node needs and does not hear.
func (n *Node) Unheard() (ids []meta.NodeID) {
	for _, p := range n.peers.all {
		if p.down && !p.retired {
			ids = append(ids, p.id)
		}
	}
	return ids
}

// Status looks at every replica.
func (n *Node) Status() Status {
	status := Status{Clock: n.clock.now, Ready: true, Stalled: n.stalled(), Elections: n.counts.Elections, ToHandOver: n.errands.coordinating}
	status.DiskFull = n.DiskFull()
	for r := range n.eachReplica {
		status.Ready = status.Ready && r.ready()
		if r.leads() && len(n.heirs(r)) > 0 {
			status.ToHandOver++
		}
	}
	return status
}

func (r *replica) ready() bool {
	if r.leads() {
		_, serving := r.raft.BeginRead()
		return serving
	}
	return r.raft.Leader() != 0 && !r.raft.InDoubt() && r.readyAt != 0 && r.state.Applied.Index >= r.readyAt
}

// Shards describes up to limit users' shards that are held here, from the one that holds or follows a key.
func (n *Node) Shards(from string, limit int) (shards []*api.ShardStatus) {
	n.upFrom(from, func(r *replica) bool {
		if !r.removed {
			shards = append(shards, r.status())
		}
		return len(shards) < limit
	})
	return shards
}

// Shard describes one shard, or is nil if it is not held here.
func (n *Node) Shard(id meta.ShardID) *api.ShardStatus {
	if r := n.replica(id); r != nil && r.machine != nil {
		return r.status()
	}
	return nil
}

func (r *replica) status() *api.ShardStatus {
	status := &api.ShardStatus{
		Route: r.route(), Bytes: r.state.Size.Bytes, AwaitingSnapshot: meta.Convert[uint32](r.lagging()),
		Load: uint32(r.meter.load()), HottestKey: []byte(r.meter.hottest()),
	}
	if r.stopped {
		status.Stopped = []uint32{uint32(r.Replica.Node())}
	} else if r.raft.InDoubt() {
		status.InDoubt = []uint32{uint32(r.Replica.Node())}
	}
	return status
}

// ReplicaView is a replica as a checker sees it.
type ReplicaView struct {
	Address store.Address
	// Descriptor is zero in a replica that has no data yet.
	Descriptor meta.Descriptor
	Raft       raft.Status
	Quiesced   bool
}

// Replicas yields them in order of shard id.
func (n *Node) Replicas() iter.Seq[ReplicaView] {
	return func(yield func(ReplicaView) bool) {
		for r := range n.eachReplica {
			if !yield(ReplicaView{Address: r.Address, Descriptor: r.state.Descriptor, Raft: r.raft.Status(), Quiesced: r.raft.Quiet()}) {
				return
			}
		}
	}
}
