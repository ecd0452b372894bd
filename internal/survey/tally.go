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
type tally map[meta.ShardID]sighting

type sighting struct {
	// newest has the highest generation and, of those, the highest term.
	newest *api.ShardStatus
	// claim is the report of highest term in which a node names itself as the leader. Hearsay does not count: the
	// followers of a quiet shard may not have noticed that their leader is gone.
	claim *api.ShardStatus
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
	if meta.NodeID(route.GetLeader()) == reporter && route.GetTerm() >= seen.claim.GetRoute().GetTerm() {
		seen.claim = report
	}
	t[id] = seen
}

// shards lists the system shard, if it was seen, and then users' shards in key order. It uses the tally up.
// It also reports whether a shard has a leader by hearsay alone, which a second look may settle: a split fell between
// two nodes' reports, or the others have elected while the survey waited for a frozen leader.
func (t tally) shards(live map[meta.NodeID]bool) (shards []*api.ShardStatus, raced bool) {
	shards = make([]*api.ShardStatus, 0, len(t))
	for seen := range maps.Values(t) {
		shard, route := seen.newest, seen.newest.Route
		claim := seen.claim.GetRoute()
		if claim != nil && claim.Term >= route.Term && live[meta.NodeID(claim.Leader)] {
			route.Leader, route.Term = claim.Leader, claim.Term
			shard.Bytes, shard.AwaitingSnapshot = seen.claim.Bytes, seen.claim.AwaitingSnapshot
		} else {
			raced = raced || route.Leader != 0
			route.Leader = 0
		}
		shards = append(shards, shard)
	}
	slices.SortFunc(shards, inKeyOrder)
	clip(shards)
	return shards, raced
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
		return bytes.Compare(a.Route.Shard.Start, b.Route.Shard.Start)
	}
}

// clip ends each shard where the next begins. A shard overlaps the next only if it was reported before splitting it off.
func clip(shards []*api.ShardStatus) {
	for i := 1; i < len(shards); i++ {
		left, right := shards[i-1].Route.Shard, shards[i].Route.Shard
		if !isSystem(shards[i-1]) && (len(left.End) == 0 || bytes.Compare(left.End, right.Start) > 0) {
			left.End = right.Start
		}
	}
}
