package node

import (
	"slices"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node/hlc"
	"github.com/shardd/shardd/internal/node/turn"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/shard"
)

// maxProofs is how many descriptors answer one query. A split with more children takes more rounds.
const maxProofs = 256

// splitGuard keeps a replica from deleting keys that the children of a split may still need.
//
// A replica that has acknowledged a split may be one of the bare majority that holds the new shards' keys, whether or not
// it heard of the commit. What has since become of its own shard says nothing about those keys. So a removal, a merge,
// a snapshot and an unsafe recovery all ask mayDropKeys first, and a replica with a split in its log keeps its keys until
// a committed descriptor proves one of two things:
//
//	the split was committed   the descriptor is a child's, or names a child as the next shard
//	a child does not need it  the descriptor has some of that child's keys, in the child's first generation or a later one
//
// In the first case the replica applies the split. In the second, either the split was never committed, or the child has
// since committed a change without this node, which took a majority that has its keys.
type splitGuard struct {
	clock     *hlc.Clock
	out       *turn.Outbox
	index     *replicaIndex
	scheduler *scheduler
	queries   *membershipQuerier
}

// pendingSplit is a split at the end of a replica's log that may have been committed.
type pendingSplit struct {
	entry raft.Position
	// children is the shards that it would make, in key order, less those that are proved not to need this replica.
	children []meta.Descriptor
	// nextQuery is the soonest that other nodes are asked again.
	nextQuery tick
}

// mayDropKeys reports whether a replica's log and keys may be deleted, given any committed descriptors at hand.
// If not, the replica sets about applying its split or finding proof. Whoever wanted the deletion asks again later.
func (g *splitGuard) mayDropKeys(r *replica, proofs ...meta.Descriptor) bool {
	if !r.hasData() || r.installing() {
		return true
	}
	changes := slices.DeleteFunc(r.raft.Unapplied(), func(e raft.Entry) bool { return !shard.ChangesDescriptor(e) })
	if !slices.ContainsFunc(changes, shard.Splits) {
		return true
	}
	first := raft.Position{Index: changes[0].Index, Term: changes[0].Term}
	switch {
	case shard.Absorbs(changes[0]) && !g.index.canAbsorb(r):
		return true // An unsafe recovery has taken the frozen shard, so this log ends here for good.
	case len(changes) > 1 || first.Index <= r.raft.Status().Commit:
		// A leader proposes a change of the descriptor only once the one before is committed.
		g.applyThrough(r, first)
		return false
	case r.split == nil || r.split.entry != first:
		r.split = &pendingSplit{entry: first, children: shard.ChildrenOf(r.state.Descriptor, changes[0])}
	}
	for _, d := range proofs {
		g.weighProof(r, d)
	}
	if len(r.split.children) == 0 {
		return true
	}
	g.askForProof(r)
	return false
}

func (g *splitGuard) applyThrough(r *replica, committed raft.Position) {
	r.raft.LearnCommitted(committed)
	r.applySoon()
	g.scheduler.touch(r)
}

// weighProof acts on what a committed descriptor says of a replica's pending split, if it has one.
func (g *splitGuard) weighProof(r *replica, d meta.Descriptor) {
	switch {
	case r.split == nil || !r.serving():
	case slices.ContainsFunc(r.split.children, d.Attests):
		g.applyThrough(r, r.split.entry)
	default:
		r.split.children = slices.DeleteFunc(r.split.children, d.Outdates)
	}
}

// askForProof asks other nodes for their descriptors of the keys that are still in question.
func (g *splitGuard) askForProof(r *replica) {
	split := r.split
	if g.clock.Ticks() < split.nextQuery {
		return
	}
	split.nextQuery = g.clock.Ticks() + failureTicks
	first, last := split.children[0], split.children[len(split.children)-1]
	query := r.membershipQuery()
	query.Keys = first.Range.Hull(last.Range).Proto()
	query.Generation = uint32(first.Generation)
	g.queries.ask(r, query)
}

// sendProofs answers askForProof with the shards here that have some of the keys, or end where those begin.
func (g *splitGuard) sendProofs(to meta.NodeID, query *wire.MembershipQuery) {
	keys, sent := meta.RangeFrom(query.Keys), 0
	from := keys.Start
	if before := g.index.byRange.FindBelow(keys.Start); before != nil && before.Bounds().End == keys.Start {
		from = before.Bounds().Start
	}
	for holder := range g.index.byRange.From(from) {
		d := holder.state.Descriptor
		if sent == maxProofs || d.Range.End != keys.Start && !d.Range.Overlaps(keys) {
			return
		}
		if d.Generation >= meta.Generation(query.Generation) {
			push(&g.out.Frame(to, LogTraffic, len(d.Range.Start)+len(d.Range.End)).Proofs, d.Proto())
			sent++
		}
	}
}
