package node

import (
	"fmt"
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/store"
)

// A replica comes into being when a message names it, and goes only on proof that it was removed: a committed descriptor
// without it, a later replica of the same shard for this node, or a merge that has ended its shard.
// Its keys need proof of their own; see custody.go. Its tombstone then keeps late messages from reviving it.

// addressee finds the replica that a message is for, and may create it.
func (n *Node) addressee(address store.Address, create bool) *replica {
	r := n.replica(address.Shard)
	if r != nil && r.Address == address {
		return r
	}
	outdated := address.Replica < n.tombstones[address.Shard] || r != nil && address.Replica < r.Replica
	if !create || outdated || address.Replica.Node() != n.id {
		return nil
	}
	if r != nil && !n.mayDropKeys(r) {
		return nil
	}
	r = n.newUnstoredReplica(address, 0)
	n.enrol(r)
	n.touch(r)
	return r
}

// enrol makes r the node's replica of its shard. It reports false, and removes r, if that one is known to be gone.
func (n *Node) enrol(r *replica) bool {
	other := n.replica(r.Shard)
	if r.Replica < n.tombstones[r.Shard] || other != nil && other.Replica > r.Replica || r.state.Descriptor.Removed(r.Replica) {
		n.remove(r)
		return false
	}
	if other != nil {
		n.remove(other)
	}
	n.replicas.Set(r.Shard, r)
	return true
}

// remove ends a replica for which mayDropKeys holds. Its data goes once the tombstone is durable, and after its other jobs.
func (n *Node) remove(r *replica) {
	n.takeOutOfService(r)
	n.tombstones[r.Shard] = max(n.tombstones[r.Shard], r.Replica+1)
	n.disk.journal.PutTombstone(r.Shard, n.tombstones[r.Shard])
	n.afterSync(func() { n.addTask(r, func() { n.destroy(r) }) })
}

func (n *Node) takeOutOfService(r *replica) {
	r.removed = true
	if n.replica(r.Shard) == r {
		n.replicas.Delete(r.Shard)
	}
	n.setUnapplied(r, 0)
	n.budget.weighBacklog(r)
	n.clearChoreTimer(r)
	if n.releaseCalls(r); r.calls != nil {
		for _, req := range r.calls.held {
			n.refuse(req, nil, api.Refusal_WRONG_SHARD, fmt.Sprintf("shard %d has left %v", r.Shard, n.id))
		}
		r.calls = nil
	}
}

func (n *Node) destroy(r *replica) {
	for _, right := range r.absorbed {
		n.remove(right)
	}
	var keys *meta.Range
	if r.machine != nil {
		keys = new(r.state.Descriptor.Range)
	}
	n.occupy(r, func() { n.store.Destroy(r.Address, keys) }, func() {
		if keys != nil {
			n.disown(r)
			n.out.mention(r.Shard, "deleted the replica that was moved away")
		}
	})
}

// disown frees the keys of a replica whose records are gone.
func (n *Node) disown(r *replica) {
	if r.Shard == meta.SystemShard {
		n.systemOwner = nil
	} else {
		n.ranges.Delete(r.state.Descriptor.Range.Start)
	}
	n.share(r.state.Descriptor, -1)
	n.budget.setUnflushed(r, 0)
}

// noticeRemovals acts on a newly applied descriptor. No replica applies its own removal, which a leader neither
// proposes nor sends to it. The notices are only for speed: a replica that misses them asks.
func (n *Node) noticeRemovals(r *replica, before meta.Descriptor) {
	for _, id := range before.Replicas() {
		n.turnAway(r, id)
	}
}

// turnAway reports whether r knows that another replica was removed, and tells that one's node.
func (n *Node) turnAway(r *replica, other meta.ReplicaID) bool {
	removed := r.state.Descriptor.Removed(other)
	if removed && other.Node() != n.id {
		frame := n.out.frame(other.Node(), LogLane, 0)
		frame.Removals = append(frame.Removals, r.state.Descriptor.Proto())
	}
	return removed
}

// inquire is for a replica that has long been without a leader.
func (n *Node) inquire(r *replica) { n.askAround(r, r.inquiry()) }

func (r *replica) inquiry() *wire.MembershipQuery {
	inquiry := &wire.MembershipQuery{Shard: uint64(r.Shard), Replica: uint64(r.Replica)}
	if r.machine != nil {
		inquiry.Known = r.state.Descriptor.Proto()
	}
	return inquiry
}

// askAround asks the members that a replica knows. They may all have left, so it also asks a few other nodes.
func (n *Node) askAround(r *replica, inquiry *wire.MembershipQuery) {
	const strangers = 8
	var asked []meta.NodeID
	for _, id := range r.raft.Members().All() {
		asked = append(asked, nodeOf(id))
	}
	members := n.cluster.Members
	for i, first := 0, n.cfg.Rand.IntN(len(members)); i < min(strangers, len(members)); i++ {
		asked = append(asked, meta.NodeID(members[(first+i)%len(members)].Id))
	}
	slices.Sort(asked)
	for _, id := range slices.Compact(asked) {
		if id != n.id && !n.peers.down(id) {
			frame := n.out.frame(id, LogLane, 0)
			frame.MembershipQueries = append(frame.MembershipQueries, inquiry)
		}
	}
}

func (n *Node) receiveMembership(p *peer, frame *wire.Frame) {
	for _, inquiry := range frame.MembershipQueries {
		n.onInquiry(p, inquiry)
	}
	for _, removal := range frame.Removals {
		n.learnDescriptor(meta.DescriptorFrom(removal))
	}
	for _, id := range frame.Dissolved {
		if r := n.replica(meta.ShardID(id)); r != nil {
			n.dissolve(r)
		}
	}
	for _, claim := range frame.FailedAudits {
		r := n.replica(meta.ShardID(claim.Shard))
		if r != nil && r.raft.Term() == raft.Term(claim.Term) && (r.leads() || nodeOf(r.raft.Leader()) == p.id) {
			r.raft.ForgetLeader()
			n.rouse(r)
		}
	}
}

func (n *Node) onInquiry(p *peer, inquiry *wire.MembershipQuery) {
	if inquiry.Keys != nil {
		n.sendProofs(p.id, inquiry)
	}
	id := meta.ShardID(inquiry.Shard)
	if r := n.replica(id); r != nil {
		n.turnAway(r, meta.ReplicaID(inquiry.Replica))
	}
	if n.tombstones[id] == store.Dissolved {
		frame := n.out.frame(p.id, LogLane, 0)
		frame.Dissolved = append(frame.Dissolved, inquiry.Shard)
	} else if inquiry.Known != nil {
		known := meta.DescriptorFrom(inquiry.Known)
		n.upFrom(known.Range.Start, func(holder *replica) bool {
			if d := holder.state.Descriptor; d.Supersedes(known) {
				frame := n.out.frame(p.id, LogLane, 0)
				frame.Removals = append(frame.Removals, d.Proto())
			}
			return false
		})
	}
}

// learnDescriptor removes the replicas that a committed descriptor shows to be gone.
func (n *Node) learnDescriptor(d meta.Descriptor) {
	if r := n.replica(d.ID); r != nil && d.Removed(r.Replica) && n.mayDropKeys(r, d) {
		n.remove(r)
	}
	for _, r := range n.owners(d) {
		n.weighProof(r, d)
		if !r.removed && d.Supersedes(r.state.Descriptor) {
			n.dissolve(r, d)
		}
	}
}

// owners lists the replicas that own any of a shard's keys here.
func (n *Node) owners(d meta.Descriptor) (owners []*replica) {
	if d.ID == meta.SystemShard {
		if n.systemOwner != nil {
			owners = append(owners, n.systemOwner)
		}
		return owners
	}
	n.upFrom(d.Range.Start, func(r *replica) bool {
		overlaps := r.state.Descriptor.Range.Overlaps(d.Range)
		if overlaps {
			owners = append(owners, r)
		}
		return overlaps
	})
	return owners
}

// nextAudit goes round the replicas, one a tick. A quiet replica that missed every message about its removal would
// otherwise trust live nodes for ever. At one to a heartbeat, the cost is the same for any number of shards.
func (n *Node) nextAudit() (to meta.NodeID, audit *wire.ReplicaTerm) {
	r := n.replicaAfter(n.sleepers.audited)
	if r == nil {
		return 0, nil
	}
	n.sleepers.audited = r.Shard
	if !r.raft.Quiet() {
		return 0, nil
	}
	if to = nodeOf(r.raft.Leader()); r.leads() {
		voters := r.state.Descriptor.Voters
		to = voters[n.cfg.Rand.IntN(len(voters))].Node()
	}
	return to, &wire.ReplicaTerm{Shard: uint64(r.Shard), Replica: uint64(r.Replica), Term: uint64(r.raft.Term())}
}

func (n *Node) onAudit(p *peer, audit *wire.ReplicaTerm) {
	if r := n.replica(meta.ShardID(audit.Shard)); r != nil {
		inStep := r.raft.Term() == raft.Term(audit.Term) && (r.leads() || r.raft.Leader() == raft.ID(audit.Replica))
		if n.turnAway(r, meta.ReplicaID(audit.Replica)) || inStep {
			return
		}
	}
	frame := n.out.frame(p.id, LogLane, 0)
	frame.FailedAudits = append(frame.FailedAudits, audit)
}
