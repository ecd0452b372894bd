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

// Look is what the live nodes hold. Every other member is taken for lost.
type Look struct {
	nodes []Node
	// record is the newest copy.
	record *wire.Cluster
	// replicas is those that have data, and held all of them.
	replicas   []*replica
	held       map[place]*replica
	tombstones map[place]meta.ReplicaID
	// alive is the shards that can elect a leader, and longest each other shard's most advanced replica.
	alive   map[meta.ShardID]bool
	longest map[meta.ShardID]*replica

	// These are the highest that any node knows of.
	generation meta.Generation
	term       uint64
	lastShard  meta.ShardID
}

type place struct {
	node  meta.NodeID
	shard meta.ShardID
}

type replica struct {
	*wire.Holding
	shard meta.Descriptor
}

func (r *replica) id() meta.ReplicaID { return meta.ReplicaID(r.Replica) }

func (r *replica) node() meta.NodeID { return r.id().Node() }

// compareLogs is Raft's up-to-date rule.
func compareLogs(a, b *replica) int {
	return cmp.Or(cmp.Compare(a.LastTerm, b.LastTerm), cmp.Compare(a.LastIndex, b.LastIndex))
}

// NewLook takes at least one node, in order of id.
func NewLook(nodes []Node) *Look {
	l := &Look{
		nodes: nodes, record: nodes[0].Cluster, held: map[place]*replica{}, tombstones: map[place]meta.ReplicaID{},
		alive: map[meta.ShardID]bool{}, longest: map[meta.ShardID]*replica{},
	}
	for _, n := range nodes {
		l.enter(n)
	}
	for _, r := range l.replicas {
		l.alive[r.shard.ID] = l.alive[r.shard.ID] || l.electable(r)
	}
	for _, r := range l.replicas {
		if best := l.longest[r.shard.ID]; !l.alive[r.shard.ID] && (best == nil || compareLogs(r, best) > 0) {
			l.longest[r.shard.ID] = r
		}
	}
	return l
}

func (l *Look) enter(n Node) {
	if n.Cluster.Revision > l.record.Revision {
		l.record = n.Cluster
	}
	for _, tombstone := range n.Tombstones {
		id := meta.ShardID(tombstone.Shard)
		l.tombstones[place{n.ID, id}], l.lastShard = meta.ReplicaID(tombstone.Below), max(l.lastShard, id)
	}
	for _, holding := range n.Replicas {
		r, id := &replica{Holding: holding, shard: meta.DescriptorFrom(holding.Applied)}, meta.ShardID(holding.Shard)
		if l.held[place{n.ID, id}] = r; holding.Applied != nil {
			l.replicas = append(l.replicas, r)
		}
		l.generation, l.term, l.lastShard = max(l.generation, r.shard.Generation, r.id().Added()), max(l.term, r.Term), max(l.lastShard, id)
	}
}

// electable asks what Raft would. A replica that has yet to be made votes as an empty log.
func (l *Look) electable(candidate *replica) bool {
	members := candidate.Members.Members()
	stands := slices.Contains(members.All(), raft.ID(candidate.Replica)) || slices.Contains(candidate.shard.Replicas(), candidate.id())
	grants := func(member raft.ID) bool {
		id := meta.ReplicaID(member)
		at := place{id.Node(), candidate.shard.ID}
		if voter := l.held[at]; voter != nil && voter.id() >= id {
			return voter.id() == id && !voter.Stopped && compareLogs(candidate, voter) >= 0
		}
		return l.live(id.Node()) && l.tombstones[at] <= id
	}
	inDoubt := func(member raft.ID) bool {
		id := meta.ReplicaID(member)
		if voter := l.held[place{id.Node(), candidate.shard.ID}]; voter != nil && voter.id() == id {
			return voter.InDoubt
		}
		return slices.ContainsFunc(l.nodes, func(n Node) bool { return n.ID == id.Node() && n.RollCall })
	}
	return stands && !candidate.Stopped && members.Quorum(grants, inDoubt)
}

func (l *Look) live(id meta.NodeID) bool {
	_, found := slices.BinarySearchFunc(l.nodes, id, func(n Node, id meta.NodeID) int { return cmp.Compare(n.ID, id) })
	return found
}

// Record is the newest copy of the cluster record. It may list members that were not asked.
func (l *Look) Record() *wire.Cluster { return l.record }

func (l *Look) down() (down []meta.NodeID) {
	for _, member := range l.record.Members {
		if id := meta.NodeID(member.Id); member.State != wire.Member_RETIRED && !l.live(id) {
			down = append(down, id)
		}
	}
	return down
}

// agreedOnRetired reports whether every live node would refuse every retired one.
func (l *Look) agreedOnRetired() bool {
	retired := func(record *wire.Cluster) int { return len(record.Members) - record.Serving() }
	return !slices.ContainsFunc(l.nodes, func(n Node) bool { return retired(n.Cluster) < retired(l.record) })
}

func (l *Look) busy() bool {
	return slices.ContainsFunc(l.nodes, func(n Node) bool { return n.Busy }) ||
		slices.ContainsFunc(l.replicas, func(r *replica) bool { return r.Applying && !l.alive[r.shard.ID] })
}
