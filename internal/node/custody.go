package node

import (
	"slices"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/shard"
)

// A replica that has acknowledged a split may be one of the bare majority that holds the new shards' keys, whether or not
// it heard of the commit. What has since become of its own shard says nothing about those keys. So a removal, a merge,
// a snapshot and a recovery all ask mayDropKeys first, and a replica with a split in its log keeps its keys until a
// committed descriptor proves one of two things:
//
//	the split was committed   the descriptor is a child's, or names a child as the next shard
//	a child does not need it  the descriptor has some of that child's keys, in the child's first generation or a later one
//
// In the first case the replica applies the split. In the second, either the split was never committed, or the child has
// since committed a change without this node, which took a majority that has its keys.

// maxProofs is how many descriptors answer one inquiry. A split with more children takes more rounds.
const maxProofs = 256

// owedSplit is a split at the end of a replica's log that may have been committed.
type owedSplit struct {
	entry raft.Position
	// children is the shards that it would make, in key order, less those that are proved not to need this replica.
	children []meta.Descriptor
	// nextInquiry is the soonest that other nodes are asked again.
	nextInquiry tick
}

// mayDropKeys reports whether a replica's log and keys may be deleted, given any committed descriptors at hand.
// If not, the replica sets about applying its split or finding proof. Whoever wanted the deletion asks again later.
func (n *Node) mayDropKeys(r *replica, proofs ...meta.Descriptor) bool {
	if r.machine == nil || r.installing {
		return true
	}
	changes := slices.DeleteFunc(r.raft.Unapplied(), func(e raft.Entry) bool { return !shard.ChangesDescriptor(e) })
	if !slices.ContainsFunc(changes, shard.Splits) {
		return true
	}
	first := raft.Position{Index: changes[0].Index, Term: changes[0].Term}
	switch {
	case shard.Absorbs(changes[0]) && !n.canAbsorb(r):
		return true // A recovery has taken the frozen shard, so this log ends here for good.
	case len(changes) > 1 || first.Index <= r.raft.Status().Commit:
		// A leader proposes a change of the descriptor only once the one before is committed.
		n.applyThrough(r, first)
		return false
	case r.owed == nil || r.owed.entry != first:
		r.owed = &owedSplit{entry: first, children: shard.ChildrenOf(r.state.Descriptor, changes[0])}
	}
	for _, d := range proofs {
		n.weighProof(r, d)
	}
	if len(r.owed.children) == 0 {
		return true
	}
	n.askForProof(r)
	return false
}

// canAbsorb reports whether the frozen shard that a replica is merging with is on this node.
func (n *Node) canAbsorb(left *replica) bool {
	merge := left.state.Descriptor.Absorbing
	return len(left.absorbed) > 0 || merge != nil && frozenFor(n.replica(merge.Right), merge.MergeAttempt)
}

func (n *Node) applyThrough(r *replica, committed raft.Position) {
	r.raft.LearnCommitted(committed)
	r.applyDue = true
	n.touch(r)
}

// weighProof acts on what a committed descriptor says of a replica's owed split, if it has one.
func (n *Node) weighProof(r *replica, d meta.Descriptor) {
	switch {
	case r.owed == nil || r.removed || r.installing:
	case slices.ContainsFunc(r.owed.children, d.Attests):
		n.applyThrough(r, r.owed.entry)
	default:
		r.owed.children = slices.DeleteFunc(r.owed.children, d.Outdates)
	}
}

func (n *Node) askForProof(r *replica) {
	owed := r.owed
	if n.ticks < owed.nextInquiry {
		return
	}
	owed.nextInquiry = n.ticks + failureTicks
	first, last := owed.children[0], owed.children[len(owed.children)-1]
	inquiry := r.inquiry()
	inquiry.Keys, inquiry.Generation = first.Range.Hull(last.Range).Proto(), uint32(first.Generation)
	n.askAround(r, inquiry)
}

// sendProofs answers askForProof with the shards here that have some of the keys, or end where those begin.
func (n *Node) sendProofs(to meta.NodeID, inquiry *wire.MembershipQuery) {
	keys, sent := meta.RangeFrom(inquiry.Keys), 0
	from := keys.Start
	n.downFrom(keys.Start, func(before *replica) bool {
		if before.state.Descriptor.Range.End == keys.Start {
			from = before.state.Descriptor.Range.Start
		}
		return false
	})
	n.upFrom(from, func(holder *replica) bool {
		d := holder.state.Descriptor
		if d.Range.End != keys.Start && !d.Range.Overlaps(keys) {
			return false
		}
		if d.Generation >= meta.Generation(inquiry.Generation) {
			frame := n.out.frame(to, LogLane, len(d.Range.Start)+len(d.Range.End))
			frame.Removals = append(frame.Removals, d.Proto())
			sent++
		}
		return sent < maxProofs
	})
}
