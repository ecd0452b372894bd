package survey

import (
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// departureOf counts what a leaving node still holds, and names what keeps it from being retired. It goes by the shards'
// descriptors, since the node may be dead.
func departureOf(leaver meta.NodeID, nodes []*api.NodeStatus, shards []*api.ShardStatus, replicas int) *api.Departure {
	known, targets, departure := indexNodes(nodes), moveTargets(nodes), &api.Departure{}
	var lost, stuck, leaderless, stranded nameList
	if !hasSystem(shards) {
		lost.add(shardName(meta.SystemShard))
	}
	// Nobody can tell whether these ranges were on the node, so the node cannot be retired.
	for _, gap := range gaps(shards) {
		lost.add("the range " + gap.String())
	}
	for _, shard := range shards {
		desc := meta.DescriptorFrom(shard.Route.Shard)
		_, held := desc.ReplicaOn(leaver)
		if held {
			departure.Replicas++
			departure.Bytes += shard.Bytes
		}
		switch {
		// A node is retired only when every shard has a leader to say that the node has no replica of it.
		case !known.hasMajority(desc):
			stuck.add(shardName(desc.ID))
		case shard.Route.Leader == 0:
			leaderless.add(shardName(desc.ID))
		case held && !desc.Moving() && len(desc.Voters) <= replicas && lacksTarget(shard, desc, targets):
			stranded.add(shardName(desc.ID))
		}
	}
	departure.Obstacles = slices.Concat(lost.sentence(wording[unreported]), stuck.sentence(wording[noMajority]),
		leaderless.sentence(wording[noLeader]),
		stranded.sentence("waiting for a live node with room and no replica yet; restart or add a node, or free disk space"))
	return departure
}
