package sim

import (
	"slices"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/router"
	"github.com/shardd/shardd/shard"
)

// These hold an operator's acknowledged orders to what the cluster did. Another operator may have undone a move or a
// transfer before its answer arrives, so it is enough that the order was fulfilled at some time.

func checkMoved(g *groupRecord, move *router.MoveOp) {
	on := func(node meta.NodeID) func(raft.ID) bool {
		return func(id raft.ID) bool { return meta.ReplicaID(id).Node() == node }
	}
	members := shard.Members(move.Shard)
	for _, at := range g.committed {
		if e := g.entries[at.Position]; e.Members != nil {
			members = *e.Members
		}
		if slices.ContainsFunc(members.Voters, on(move.To)) && !slices.ContainsFunc(members.All(), on(move.From)) {
			return
		}
	}
	failf("shard %d was reported moved from %v to %v, and no committed membership shows it", g.id, move.From, move.To)
}

func checkTransferred(g *groupRecord, transfer *router.TransferOp) {
	for _, leader := range g.leaders {
		if meta.ReplicaID(leader).Node() == transfer.To {
			return
		}
	}
	failf("shard %d was reported transferred to %v, which has never led it", g.id, transfer.To)
}

func checkMerged(c *replicaChecker, right meta.Descriptor) {
	if !c.merged(right) {
		failf("%s was reported merged, and no replica has taken its keys over", describeDescriptor(right))
	}
}

// checkBoundaries wants each boundary that an operator made to stay, unless an operator asked for a merge there.
func checkBoundaries(c *cluster, h *history) {
	for _, key := range h.boundaries {
		shards := c.descriptors()
		if slices.Contains(h.merges, key) {
			shards = c.observer.replicas.shapes
		}
		if !slices.ContainsFunc(shards, func(d meta.Descriptor) bool { return d.Pinned && d.Range.Start == key }) {
			failf("a split at %q was acknowledged, and no shard is pinned to start there", key)
		}
	}
}
