package node

import (
	"iter"

	"github.com/tidwall/btree"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/raft"
)

// replicaIndex finds a node's replicas by shard id and by key. Every owner may read it; only replicaSet changes it.
type replicaIndex struct {
	// byID has no removed replicas.
	byID btree.Map[meta.ShardID, *replica]
	// byRange holds the replicas that own users' keys here, and systemOwner the one that owns the system's.
	// A removed replica stays the owner until its data is deleted.
	byRange     meta.RangeMap[*replica]
	systemOwner *replica
}

// get returns the replica of a shard, or nil.
func (x *replicaIndex) get(id meta.ShardID) *replica {
	r, _ := x.byID.Get(id)
	return r
}

// withData is get, except that it is also nil for a replica that has no data yet.
func (x *replicaIndex) withData(id meta.ShardID) *replica {
	if r := x.get(id); r != nil && r.hasData() {
		return r
	}
	return nil
}

// all yields the replicas in order of shard id. The loop's body must not add or remove one.
func (x *replicaIndex) all(yield func(*replica) bool) { x.from(0)(yield) }

// from is all, from a shard id on.
func (x *replicaIndex) from(first meta.ShardID) iter.Seq[*replica] {
	return func(yield func(*replica) bool) {
		x.byID.Ascend(first, func(_ meta.ShardID, r *replica) bool { return yield(r) })
	}
}

// after returns the next replica in order of shard id, and the first after the last. It is nil if there are none.
func (x *replicaIndex) after(id meta.ShardID) *replica {
	for r := range x.from(id + 1) {
		return r
	}
	_, first, _ := x.byID.Min()
	return first
}

// owners lists the replicas that own any of a shard's keys here.
func (x *replicaIndex) owners(d meta.Descriptor) []*replica {
	if d.ID != meta.SystemShard {
		return x.byRange.Overlapping(d.Range)
	}
	if x.systemOwner == nil {
		return nil
	}
	return []*replica{x.systemOwner}
}

// systemTerm is the term in which this node leads the system shard, or 0.
func (x *replicaIndex) systemTerm() raft.Term {
	if r := x.get(meta.SystemShard); r != nil && r.leads() {
		return r.raft.Term()
	}
	return 0
}

// canAbsorb reports whether the frozen shard that a replica is merging with is on this node.
func (x *replicaIndex) canAbsorb(left *replica) bool {
	merge := left.state.Descriptor.Absorbing
	return len(left.absorbed) > 0 || merge != nil && x.get(merge.Right).frozenFor(merge.MergeAttempt)
}
