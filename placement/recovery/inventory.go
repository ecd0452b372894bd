package recovery

import (
	"cmp"
	"slices"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
)

// Node is a live node and all that it holds.
type Node struct {
	ID meta.NodeID
	*wire.Holdings
}

// Inventory is what the live nodes hold, and what follows from that. Every other member is taken to be down for good.
type Inventory struct {
	nodes []Node
	// record is the newest copy of the cluster record that any node has.
	record *wire.Cluster
	// replicas lists the replicas that have data. held also has the uninitialized ones.
	replicas []*replica
	held     map[replicaKey]*replica
	// tombstones gives the id below which a node has removed a shard's replicas.
	tombstones map[replicaKey]meta.ReplicaID
	// electable says which shards can elect a leader, and so are available.
	electable map[meta.ShardID]bool
	// longest is the replica with the most up-to-date log, for each lost shard.
	longest map[meta.ShardID]*replica
	// available and lost divide the users' keys between them; see assignKeys.
	available, lost []assignment

	// These are the highest generation, term, shard id and value of the revision counter that any node knows of.
	generation meta.Generation
	term       uint64
	lastShard  meta.ShardID
	counter    meta.Revision
}

type replicaKey struct {
	node  meta.NodeID
	shard meta.ShardID
}

// replica is one replica as its node reports it.
type replica struct {
	*wire.Holding
	// shard is the descriptor that the replica has applied.
	shard meta.Descriptor
}

func (r *replica) id() meta.ReplicaID { return meta.ReplicaID(r.Replica) }

func (r *replica) node() meta.NodeID { return r.id().Node() }

// working reports whether the replica leads and has caught up, so that it knows all that is committed.
func (r *replica) working() bool { return r.Leads && r.Ready }

// order addresses an order to the replica. Its node ignores the order if the replica has changed since the inventory.
func (r *replica) order(order *wire.RecoveryOrder) Order {
	order.From = r.Holding
	return Order{Node: r.node(), RecoveryOrder: order}
}

// compareLogs is Raft's up-to-date rule.
func compareLogs(a, b *replica) int {
	return cmp.Or(cmp.Compare(a.LastTerm, b.LastTerm), cmp.Compare(a.LastIndex, b.LastIndex))
}

// NewInventory works out which shards are lost, and who has their keys. It takes at least one node, in order of id.
func NewInventory(nodes []Node) *Inventory {
	inv := &Inventory{
		nodes: nodes, record: nodes[0].Cluster, held: map[replicaKey]*replica{}, tombstones: map[replicaKey]meta.ReplicaID{},
		electable: map[meta.ShardID]bool{}, longest: map[meta.ShardID]*replica{},
	}
	for _, n := range nodes {
		inv.add(n)
	}
	for _, r := range inv.replicas {
		inv.electable[r.shard.ID] = inv.electable[r.shard.ID] || inv.canWin(r)
	}
	for _, r := range inv.replicas {
		if best := inv.longest[r.shard.ID]; !inv.electable[r.shard.ID] && (best == nil || compareLogs(r, best) > 0) {
			inv.longest[r.shard.ID] = r
		}
	}
	inv.assignKeys()
	return inv
}

func (inv *Inventory) add(n Node) {
	if n.Cluster.Revision > inv.record.Revision {
		inv.record = n.Cluster
	}
	inv.counter = max(inv.counter, meta.Revision(n.Counter))
	for _, tombstone := range n.Tombstones {
		id := meta.ShardID(tombstone.Shard)
		inv.tombstones[replicaKey{n.ID, id}] = meta.ReplicaID(tombstone.Below)
		inv.lastShard = max(inv.lastShard, id)
	}
	for _, holding := range n.Replicas {
		id := meta.ShardID(holding.Shard)
		r := &replica{Holding: holding, shard: meta.DescriptorFrom(holding.Applied)}
		inv.held[replicaKey{n.ID, id}] = r
		if holding.Applied != nil {
			inv.replicas = append(inv.replicas, r)
		}
		inv.generation = max(inv.generation, r.shard.Generation, r.id().Added())
		inv.term = max(inv.term, r.Term)
		inv.lastShard = max(inv.lastShard, id)
	}
}

// canWin reports whether a replica could win an election among the live nodes, by Raft's own rules. A member that its node has
// yet to create votes as if it had an empty log, unless a tombstone keeps the node from creating it.
func (inv *Inventory) canWin(candidate *replica) bool {
	members := candidate.Members.Members()
	stands := slices.Contains(members.All(), raft.ID(candidate.Replica)) || slices.Contains(candidate.shard.Replicas(), candidate.id())
	grants := func(member raft.ID) bool {
		id := meta.ReplicaID(member)
		at := replicaKey{id.Node(), candidate.shard.ID}
		if voter := inv.held[at]; voter != nil && voter.id() >= id {
			return voter.id() == id && !voter.Stopped && compareLogs(candidate, voter) >= 0
		}
		return inv.live(id.Node()) && inv.tombstones[at] <= id
	}
	inDoubt := func(member raft.ID) bool {
		id := meta.ReplicaID(member)
		if voter := inv.held[replicaKey{id.Node(), candidate.shard.ID}]; voter != nil && voter.id() == id {
			return voter.InDoubt
		}
		return slices.ContainsFunc(inv.nodes, func(n Node) bool { return n.ID == id.Node() && n.RollCall })
	}
	return stands && !candidate.Stopped && members.Quorum(grants, inDoubt)
}

func (inv *Inventory) live(id meta.NodeID) bool {
	_, found := slices.BinarySearchFunc(inv.nodes, id, func(n Node, id meta.NodeID) int { return cmp.Compare(n.ID, id) })
	return found
}

// Record is the newest copy of the cluster record. It may list members that were not asked.
func (inv *Inventory) Record() *wire.Cluster { return inv.record }

// down lists the members that are neither retired nor in the inventory.
func (inv *Inventory) down() (down []meta.NodeID) {
	for _, member := range inv.record.Members {
		if id := meta.NodeID(member.Id); member.State != wire.Member_RETIRED && !inv.live(id) {
			down = append(down, id)
		}
	}
	return down
}

// agreedOnRetired reports whether every live node knows of every retirement, and so would refuse those nodes.
func (inv *Inventory) agreedOnRetired() bool {
	retired := func(record *wire.Cluster) int { return len(record.Members) - record.Serving() }
	return !slices.ContainsFunc(inv.nodes, func(n Node) bool { return retired(n.Cluster) < retired(inv.record) })
}

// busy reports whether a node is still carrying out orders, or a lost shard's replica is still applying its log.
func (inv *Inventory) busy() bool {
	return slices.ContainsFunc(inv.nodes, func(n Node) bool { return n.Busy }) ||
		slices.ContainsFunc(inv.replicas, func(r *replica) bool { return r.Applying && !inv.electable[r.shard.ID] })
}
