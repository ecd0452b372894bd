package survey

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// tally merges what the nodes report of their shards, keeping little more than one report of each.
type tally map[meta.ShardID]shardReports

// shardReports is what a tally keeps of the reports of one shard.
type shardReports struct {
	// newest has the highest generation and, of those, the highest term.
	newest *api.ShardStatus
	// fromLeader is the report of highest term in which a node names itself as the leader. What followers say does not
	// count, since those of a quiesced shard may not have noticed that their leader is gone. Their word is taken only for
	// a leader that is alive and could not be asked.
	fromLeader *api.ShardStatus
	// inDoubt and stopped list the nodes whose replicas are in those states. Each node speaks only for its own replica.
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

// shards lists the system shard, if it was reported, and then the users' shards in key order. It changes the reports, so
// the tally cannot be used again.
func (t tally) shards(nodes nodesByID) []*api.ShardStatus {
	shards := make([]*api.ShardStatus, 0, len(t))
	for _, seen := range t {
		shard, route := seen.newest, seen.newest.Route
		if led := seen.fromLeader.GetRoute(); led != nil && led.Term >= route.Term && nodes.live(meta.NodeID(led.Leader)) {
			copyLeaderFields(shard, seen.fromLeader)
		} else if !nodes.unreached(meta.NodeID(route.Leader)) {
			route.Leader = 0
			shard.Load, shard.HottestKey = 0, nil
		}
		slices.Sort(seen.inDoubt)
		slices.Sort(seen.stopped)
		shard.InDoubt, shard.Stopped = seen.inDoubt, seen.stopped
		shards = append(shards, shard)
	}
	slices.SortFunc(shards, inKeyOrder)
	return resolveOverlaps(shards)
}

// copyLeaderFields gives a shard's status the leader of another report, and the figures that only a leader knows.
func copyLeaderFields(shard, led *api.ShardStatus) {
	shard.Route.Leader, shard.Route.Term = led.Route.Leader, led.Route.Term
	shard.Bytes = led.Bytes
	shard.AwaitingSnapshot = led.AwaitingSnapshot
	shard.AwaitedDecisions = led.AwaitedDecisions
	shard.Load, shard.HottestKey = led.Load, led.HottestKey
}

// needsSecondPass reports whether asking again may show more. Nodes report at different moments, so a split, merge or
// transfer between two reports leaves a shard without a leader, or keys without a shard. So does an election that took
// place while the survey waited for a frozen leader.
func needsSecondPass(shards []*api.ShardStatus, oneShard bool) bool {
	return len(shards) == 0 || !oneShard && len(gaps(shards)) > 0 ||
		slices.ContainsFunc(shards, func(s *api.ShardStatus) bool { return s.Route.Leader == 0 })
}

// combine returns the second of two passes, in which a shard is left without a leader only if it had none in both. A large
// cluster that is balancing has some shard between two leaders at any moment.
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

// inKeyOrder sorts the system shard first, and the others by their starts, the newer of two with one start first.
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

// resolveOverlaps makes sorted shards disjoint, in favour of the higher generation. If the left shard has it, a merge has
// ended the right one, which is dropped. Otherwise the left shard was reported before it split the right one off, and is
// cut short. (A meta.RangeMap would drop that left shard, and so show its keys as being on no node.)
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

// hasSystem reports whether the system shard is among shards, which are in a tally's order.
func hasSystem(shards []*api.ShardStatus) bool { return len(shards) > 0 && isSystem(shards[0]) }
