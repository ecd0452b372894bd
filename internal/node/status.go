package node

import (
	"iter"
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node/hlc"
	"github.com/shardd/shardd/internal/node/peers"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/store"
)

// Clock is the node's HLC.
func (n *Node) Clock() meta.Revision { return n.clock.Now() }

// Time is the cluster's physical time, as far as the node knows.
func (n *Node) Time() meta.Time { return n.clock.Time() }

// Uptime is the cluster's, or 0 while a node that has just started waits to hear it.
func (n *Node) Uptime() meta.Uptime {
	if n.clock.AwaitsPeers() {
		return 0
	}
	return n.clock.Uptime()
}

// RevisionAt finds the revision that the cluster had at a time.
func (n *Node) RevisionAt(request *api.RevisionAtRequest) *api.RevisionAtResponse {
	now := n.clock.Time()
	asked := now - meta.Time(request.Ago)
	if request.Time != nil {
		asked = meta.Time(*request.Time)
	}
	revision, certainty, err := n.clock.RevisionAt(max(asked, 1), request.Time == nil)
	if err != nil {
		return &api.RevisionAtResponse{Unknown: err.Error(), Now: int64(now)}
	}
	if !n.counterClient.etcd() {
		return &api.RevisionAtResponse{Revision: int64(revision), Certainty: certainty, Now: int64(now)}
	}
	if heard := n.counterClient.marks.revisionAt(revision); heard != 0 {
		return &api.RevisionAtResponse{Revision: int64(heard), Certainty: api.RevisionAtResponse_INFERRED, AtLeast: true, Now: int64(now)}
	}
	return &api.RevisionAtResponse{Unknown: "no node that answers has a record of the revision counter at that time", Now: int64(now)}
}

// TimeOf is about the time of day at which users' keys had a revision, or 0 if the node cannot tell.
func (n *Node) TimeOf(revision meta.Revision) meta.Time {
	if n.counterClient.etcd() {
		revision = n.counterClient.marks.momentOf(revision)
	}
	return n.clock.TimeOf(revision)
}

// Greeting is a frame for a client with only the node's clocks.
func (n *Node) Greeting() *api.ReplyFrame {
	return &api.ReplyFrame{Clock: int64(n.Clock()), Uptime: int64(n.Uptime()), Etcd: n.counterClient.etcd()}
}

// Stats is the figures that cost the same for any number of shards.
type Stats struct {
	// These count since the node started. Elections is the terms in which it has come to lead. A split, a merge or a move
	// counts at the shard's leader.
	Elections, Splits, Merges, Moves, SnapshotsInstalled uint64
	Checks                                               CheckCounts
	// Stalled says that the disk has stopped syncing.
	Stalled bool
	// DiskFull says that the shards with a replica here refuse new writes.
	DiskFull bool
	// InDoubt says that the node has yet to regain some of what its disk may have lost.
	InDoubt bool
	// Unheard lists the members that this node needs and does not hear.
	Unheard                              []meta.NodeID
	SnapshotsSending, SnapshotsReceiving int
	Clocks                               hlc.Health
}

// Stats gathers the owners' figures.
func (n *Node) Stats() Stats {
	return Stats{
		Elections: n.leaderships.elections, Splits: n.set.splits, Merges: n.set.merges, Moves: n.applier.moves,
		SnapshotsInstalled: n.receiver.installed, Checks: n.checker.counts,
		Stalled: n.disk.stalled(), DiskFull: n.space.Full(), InDoubt: n.doubts.announced, Unheard: n.peers.Unheard(),
		SnapshotsSending: len(n.sender.sending), SnapshotsReceiving: len(n.receiver.receiving), Clocks: n.clock.Health(),
	}
}

// Status is how far the node has got with starting, or with stopping.
type Status struct {
	// Ready says that every replica has caught up with its leader.
	Ready bool
	// ToHandOver counts the led shards that another node could take over, and the transactions being coordinated.
	ToHandOver int
}

// Status looks at every replica.
func (n *Node) Status() Status {
	status := Status{Ready: true, ToHandOver: n.coordinator.coordinating}
	for r := range n.index.all {
		status.Ready = status.Ready && r.ready()
		if r.leads() && len(n.mover.successors(r)) > 0 {
			status.ToHandOver++
		}
	}
	return status
}

// Shards describes up to limit users' shards that are held here, from the one that holds or follows a key.
func (n *Node) Shards(from string, limit int) (shards []*api.ShardStatus) {
	for r := range n.index.byRange.From(from) {
		if !r.removed() {
			shards = append(shards, r.status())
		}
		if len(shards) >= limit {
			break
		}
	}
	return shards
}

// Shard describes one shard, or is nil if it is not held here.
func (n *Node) Shard(id meta.ShardID) *api.ShardStatus {
	if r := n.index.withData(id); r != nil {
		return r.status()
	}
	return nil
}

// status describes the replica for an operator.
func (r *replica) status() *api.ShardStatus {
	status := &api.ShardStatus{
		Route: r.route(), Bytes: r.state.LiveBytes(), AwaitingSnapshot: meta.Convert[uint32](r.lagging()),
		Load: uint32(r.meter.load()), HottestKey: []byte(r.meter.lastShape().hottest),
	}
	if r.leader != nil && r.state.Overdue != 0 {
		status.AwaitedDecisions = r.leader.expiry.awaited
	}
	if r.stopped {
		status.Stopped = []uint32{uint32(r.Replica.Node())}
	} else if r.raft.InDoubt() {
		status.InDoubt = []uint32{uint32(r.Replica.Node())}
	}
	return status
}

// ReplicaView is a replica as a test's checker sees it.
type ReplicaView struct {
	Address store.Address
	// Descriptor is zero in a replica that has no data yet.
	Descriptor meta.Descriptor
	Raft       raft.Status
	// AppliedTerm is the term of the last entry applied.
	AppliedTerm raft.Term
	Quiesced    bool
}

// Replicas yields the node's replicas in order of shard id.
func (n *Node) Replicas() iter.Seq[ReplicaView] {
	return func(yield func(ReplicaView) bool) {
		n.index.all(func(r *replica) bool {
			view := ReplicaView{
				Address: r.Address, Descriptor: r.state.Descriptor, Raft: r.raft.Status(),
				AppliedTerm: r.state.Applied.Term, Quiesced: r.raft.Quiet(),
			}
			return yield(view)
		})
	}
}

// ReplicaCounts counts a node's replicas that have data, the system shard's included.
type ReplicaCounts struct {
	Replicas, Leaders int
	// Leaderless replicas know of no leader.
	Leaderless int
	// These count led shards only, so that they add up over a cluster.
	UnderReplicated, Moving int
	Bytes                   int64
}

// CountReplicas adds up to limit replicas to a counts, from a shard id on. It returns the id to go on from, or 0 at the end.
func (n *Node) CountReplicas(c *ReplicaCounts, from meta.ShardID, limit int) (next meta.ShardID) {
	for r := range n.index.from(from) {
		if limit <= 0 {
			return r.Shard
		}
		limit--
		if r.hasData() {
			c.add(r, n.peers)
		}
	}
	return 0
}

func (c *ReplicaCounts) add(r *replica, table *peers.Table) {
	c.Replicas++
	c.Bytes += r.state.LiveBytes()
	if r.raft.Leader() == 0 {
		c.Leaderless++
	}
	if !r.leads() {
		return
	}
	c.Leaders++
	d := &r.state.Descriptor
	if len(d.Voters) < int(table.Settings().Replicas) || len(r.lagging()) > 0 || slices.ContainsFunc(d.Voters, table.ReplicaDown) {
		c.UnderReplicated++
	}
	if d.Moving() {
		c.Moving++
	}
}
