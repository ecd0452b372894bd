package survey

import (
	"bytes"
	"cmp"
	"maps"
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// tally merges what the nodes report of their shards, keeping little more than one report of each.
type tally map[meta.ShardID]shardReports

type shardReports struct {
	// newest has the highest generation and, of those, the highest term.
	newest *api.ShardStatus
	// fromLeader is the report of highest term in which a node names itself as the leader. Hearsay does not count: the
	// followers of a quiet shard may not have noticed that their leader is gone. It has to do for a leader
	// that is alive and could not be asked.
	fromLeader *api.ShardStatus
	// Each node speaks only for its own replica.
	inDoubt, stopped []uint32
}

// add takes one node's report of one shard.
func (t tally) add(reporter meta.NodeID, report *api.ShardStatus) {
	route := report.GetRoute()
	id := meta.ShardID(route.GetShard().GetId())
	seen := t[id]
	if known := seen.newest.GetRoute(); known == nil || cmp.Or(
		cmp.Compare(route.GetShard().GetGeneration(), known.GetShard().GetGeneration()),
		cmp.Compare(route.GetTerm(), known.GetTerm())) > 0 {
		seen.newest = report
	}
	if meta.NodeID(route.GetLeader()) == reporter && route.GetTerm() >= seen.fromLeader.GetRoute().GetTerm() {
		seen.fromLeader = report
		if newest := seen.newest.Route; route.Term == newest.Term && route.Shard.Generation == newest.Shard.Generation {
			seen.newest = report
		}
	}
	seen.inDoubt = append(seen.inDoubt, report.InDoubt...)
	seen.stopped = append(seen.stopped, report.Stopped...)
	t[id] = seen
}

// shards lists the system shard, if it was seen, and then users' shards in key order. It uses the tally up.
func (t tally) shards(nodes nodesByID) []*api.ShardStatus {
	shards := make([]*api.ShardStatus, 0, len(t))
	for seen := range maps.Values(t) {
		shard, route := seen.newest, seen.newest.Route
		if claim := seen.fromLeader.GetRoute(); claim != nil && claim.Term >= route.Term && nodes.live(meta.NodeID(claim.Leader)) {
			copyLeaderFields(shard, seen.fromLeader)
		} else if !nodes.unreached(meta.NodeID(route.Leader)) {
			route.Leader, shard.Load, shard.HottestKey = 0, 0, nil
		}
		slices.Sort(seen.inDoubt)
		slices.Sort(seen.stopped)
		shard.InDoubt, shard.Stopped = seen.inDoubt, seen.stopped
		shards = append(shards, shard)
	}
	slices.SortFunc(shards, inKeyOrder)
	return resolveOverlaps(shards)
}

// copyLeaderFields gives a shard its leader, and what only that knows.
func copyLeaderFields(shard, claim *api.ShardStatus) {
	shard.Route.Leader, shard.Route.Term = claim.Route.Leader, claim.Route.Term
	shard.Bytes, shard.AwaitingSnapshot, shard.Load, shard.HottestKey = claim.Bytes, claim.AwaitingSnapshot, claim.Load, claim.HottestKey
}

// needsSecondPass reports whether a second look may show more. Nodes report at different moments, so a split, merge or
// transfer between two reports leaves a shard without a leader, or keys without a shard. So does an election that took
// place while the survey waited for a frozen leader.
func needsSecondPass(shards []*api.ShardStatus, narrow bool) bool {
	return len(shards) == 0 || !narrow && len(gaps(shards)) > 0 ||
		slices.ContainsFunc(shards, func(s *api.ShardStatus) bool { return s.Route.Leader == 0 })
}

// combine is the second of two looks, with a shard leaderless only if it was in both.
// A large cluster that is balancing has some shard between two leaders at any moment.
func combine(first, second []*api.ShardStatus, nodes []*api.NodeStatus) []*api.ShardStatus {
	known := indexNodes(nodes)
	led := map[uint64]*api.ShardStatus{}
	for _, shard := range first {
		if known.live(meta.NodeID(shard.Route.Leader)) {
			led[shard.Route.Shard.Id] = shard
		}
	}
	for _, shard := range second {
		if earlier := led[shard.Route.Shard.Id]; shard.Route.Leader == 0 && earlier != nil {
			copyLeaderFields(shard, earlier)
		}
	}
	return second
}

// gaps lists the ranges of users' keys that none of the shards holds.
func gaps(shards []*api.ShardStatus) []meta.Range {
	ranges := make([]meta.Range, 0, len(shards))
	for _, shard := range shards {
		if !isSystem(shard) {
			ranges = append(ranges, meta.Range{Start: string(shard.Route.Shard.Start), End: string(shard.Route.Shard.End)})
		}
	}
	return meta.Gaps(ranges)
}

func isSystem(shard *api.ShardStatus) bool {
	return meta.ShardID(shard.Route.Shard.Id) == meta.SystemShard
}

func inKeyOrder(a, b *api.ShardStatus) int {
	switch {
	case isSystem(a):
		return -1
	case isSystem(b):
		return 1
	default:
		return cmp.Or(bytes.Compare(a.Route.Shard.Start, b.Route.Shard.Start), cmp.Compare(b.Route.Shard.Generation, a.Route.Shard.Generation))
	}
}

// resolveOverlaps settles each overlap for the newer shard. If that is the left one, a merge has ended the right.
// Otherwise the left was reported before it split the right off.
func resolveOverlaps(shards []*api.ShardStatus) []*api.ShardStatus {
	kept := shards[:0]
	for _, shard := range shards {
		if last := len(kept) - 1; last >= 0 && !isSystem(kept[last]) {
			left, right := kept[last].Route.Shard, shard.Route.Shard
			if len(left.End) == 0 || bytes.Compare(left.End, right.Start) > 0 {
				if left.Generation > right.Generation {
					continue
				}
				left.End = right.Start
			}
		}
		kept = append(kept, shard)
	}
	return kept
}
