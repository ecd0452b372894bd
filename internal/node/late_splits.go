package node

import (
	"slices"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/shard"
	"github.com/shardd/shardd/raft"
)

// A replica that has acknowledged a split is one of the majority that holds the new shard's keys, whether or not it heard
// of the commit. Until the new shard has copied itself it may be the only one besides the leader. So it applies the split
// before a snapshot or its own removal takes those keys away.

// owedSplit gives the index that a replica must first apply, going by a later descriptor of its shard, or 0.
func (n *Node) owedSplit(r *replica, later meta.Descriptor) (owed raft.Index) {
	if r.machine == nil || r.installing || later.Range.Covers(r.state.Descriptor.Range) {
		return 0
	}
	for _, split := range later.Splits {
		owed = max(owed, r.raft.LearnCommitted(raft.Position{Index: raft.Index(split.Index), Term: raft.Term(split.Term)}))
	}
	if owed <= r.state.Applied.Index {
		return 0
	}
	r.applyDue = true
	n.touch(r)
	return owed
}

// mayOweSplit is for when there is no descriptor to go by.
func (r *replica) mayOweSplit() bool {
	status := r.raft.Status()
	return status.Applied < status.Commit || slices.ContainsFunc(r.raft.Uncommitted(), shard.Splits)
}

// removeAfterSplits is remove for a replica that a descriptor leaves out.
func (n *Node) removeAfterSplits(r *replica, later meta.Descriptor) {
	if r.removeAt = n.owedSplit(r, later); r.removeAt == 0 {
		n.remove(r)
	}
}
