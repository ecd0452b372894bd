package node

import (
	"math/rand/v2"
	"slices"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node/peers"
	"github.com/shardd/shardd/internal/node/turn"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/store"
)

// removals carries the proof that a replica was removed to that replica's node, where replicaSet acts on it.
//
// A replica never applies the entry that removes it: a leader hands over before it would remove itself, and stops
// replicating to a replica as soon as it appends that entry. So the removed replica learns in one of three other ways.
// Another replica sends it a notice; or it has long been frozen or without a leader, and sends a membership query; or it
// is quiesced, and fails an audit.
type removals struct {
	out       *turn.Outbox
	rand      *rand.Rand
	index     *replicaIndex
	scheduler *scheduler
	guard     *splitGuard
	set       *replicaSet

	// audited is the last shard that nextAudit looked at.
	audited meta.ShardID
}

// notifyIfRemoved sends a notice to another replica's node if r knows that replica to have been removed.
func (m *removals) notifyIfRemoved(r *replica, other meta.ReplicaID) {
	if r.state.Descriptor.Removed(other) && other.Node() != m.out.Self() {
		push(&m.out.To(other.Node()).Proofs, r.state.Descriptor.Proto())
	}
}

// receive takes the parts of a frame that are about removals.
func (m *removals) receive(from meta.NodeID, frame *wire.Frame) {
	for _, query := range frame.MembershipQueries {
		m.onQuery(from, query)
	}
	for _, removal := range frame.Proofs {
		m.set.learnDescriptor(meta.DescriptorFrom(removal))
	}
	for _, id := range frame.Dissolved {
		if r := m.index.get(meta.ShardID(id)); r != nil {
			m.set.dissolve(r)
		}
	}
	for _, audit := range frame.FailedAudits {
		r := m.index.get(meta.ShardID(audit.Shard))
		if r != nil && r.raft.Term() == raft.Term(audit.Term) && (r.leads() || nodeOf(r.raft.Leader()) == from) {
			r.raft.ForgetLeader()
			m.scheduler.wake(r)
		}
	}
}

// onQuery answers with any proof that this node has of the asking replica's end.
func (m *removals) onQuery(from meta.NodeID, query *wire.MembershipQuery) {
	if query.Keys != nil {
		m.guard.sendProofs(from, query)
	}
	id := meta.ShardID(query.Shard)
	if r := m.index.get(id); r != nil {
		m.notifyIfRemoved(r, meta.ReplicaID(query.Replica))
	}
	if m.set.tombstones[id] == store.Dissolved {
		push(&m.out.To(from).Dissolved, query.Shard)
	} else if query.Known != nil {
		known := meta.DescriptorFrom(query.Known)
		for holder := range m.index.byRange.From(known.Range.Start) {
			if d := holder.state.Descriptor; d.Supersedes(known) {
				push(&m.out.To(from).Proofs, d.Proto())
			}
			break
		}
	}
}

// nextAudit goes round the replicas, one a tick, and has a quiesced one state its term to another member. A quiesced
// replica that missed every message about its removal would otherwise trust live nodes for ever. At one audit to a
// heartbeat, the cost is the same for any number of shards.
func (m *removals) nextAudit() (to meta.NodeID, audit *wire.ReplicaTerm) {
	r := m.index.after(m.audited)
	if r == nil {
		return 0, nil
	}
	m.audited = r.Shard
	if !r.raft.Quiet() {
		return 0, nil
	}
	to = nodeOf(r.raft.Leader())
	if r.leads() {
		voters := r.state.Descriptor.Voters
		to = voters[m.rand.IntN(len(voters))].Node()
	}
	return to, &wire.ReplicaTerm{Shard: uint64(r.Shard), Replica: uint64(r.Replica), Term: uint64(r.raft.Term())}
}

// onAudit fails an audit unless the replica here is in the same term, and one of the two leads the other.
func (m *removals) onAudit(from meta.NodeID, audit *wire.ReplicaTerm) {
	if r := m.index.get(meta.ShardID(audit.Shard)); r != nil {
		other := meta.ReplicaID(audit.Replica)
		m.notifyIfRemoved(r, other)
		inStep := r.raft.Term() == raft.Term(audit.Term) && (r.leads() || r.raft.Leader() == raft.ID(other))
		if inStep || r.state.Descriptor.Removed(other) {
			return
		}
	}
	push(&m.out.To(from).FailedAudits, audit)
}

// membershipQuerier asks other nodes what has become of a replica's shard.
type membershipQuerier struct {
	out   *turn.Outbox
	peers *peers.Table
	rand  *rand.Rand
}

// membershipQuery says who asks, and what it knows.
func (r *replica) membershipQuery() *wire.MembershipQuery {
	query := &wire.MembershipQuery{Shard: uint64(r.Shard), Replica: uint64(r.Replica)}
	if r.hasData() {
		query.Known = r.state.Descriptor.Proto()
	}
	return query
}

// ask sends a query to the members that a replica knows. They may all have left, so it also asks a few other nodes.
func (q *membershipQuerier) ask(r *replica, query *wire.MembershipQuery) {
	const randomMembers = 8
	var asked []meta.NodeID
	for _, id := range r.raft.Members().All() {
		asked = append(asked, nodeOf(id))
	}
	members := q.peers.Cluster().Members
	first := q.rand.IntN(len(members))
	for i := range min(randomMembers, len(members)) {
		asked = append(asked, meta.NodeID(members[(first+i)%len(members)].Id))
	}
	slices.Sort(asked)
	for _, id := range slices.Compact(asked) {
		if id != q.out.Self() && !q.peers.Down(id) {
			push(&q.out.To(id).MembershipQueries, query)
		}
	}
}
