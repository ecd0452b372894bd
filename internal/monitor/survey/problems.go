package survey

import (
	"bytes"
	"context"
	"fmt"
	"sort"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/backup"
	"github.com/shardd/shardd/internal/cluster/config"
	"github.com/shardd/shardd/internal/meta"
)

// clockProblems names a leap of the clocks that the cluster's time has not followed yet, single clocks that are wrong, and
// revisions that have been left ahead of the time.
func clockProblems(nodes []*api.NodeStatus) (problems []string) {
	var wrong nameList
	leapt, lead := &api.NodeStatus{}, int64(0)
	for _, n := range nodes {
		if n.ClockLeap > leapt.ClockLeap {
			leapt = n
		}
		if n.ClockError != 0 {
			wrong.add(fmt.Sprintf("the clock of %v (by %s)", meta.NodeID(n.Id), lengthOf(n.ClockError)))
		}
		lead = max(lead, n.RevisionLead)
	}
	if leapt.ClockLeap != 0 {
		problems = append(problems, fmt.Sprintf("the nodes' clocks have leapt %s ahead; if they are wrong, put them back within %s, "+
			"after which keys expire and history goes by them", lengthOf(leapt.ClockLeap), lengthOf(leapt.LeapHold)))
	}
	problems = append(problems, wrong.sentence("off the other nodes'; repair the time service")...)
	if lead != 0 {
		problems = append(problems, fmt.Sprintf("revisions are %s ahead of the time, since clocks were once that far ahead; "+
			"nothing need be done, but do not read a revision as a time", lengthOf(lead)))
	}
	return problems
}

// lockProblems names the users' shards that serve, but keep some keys locked for a transaction whose outcome is in a shard
// that does not. The shards are in key order.
func lockProblems(nodes nodesByID, shards []*api.ShardStatus) []string {
	serves := func(shard *api.ShardStatus) bool {
		return shard.Route.Leader != 0 && nodes.hasMajority(meta.DescriptorFrom(shard.Route.Shard))
	}
	var waiting nameList
	for _, shard := range shards {
		for _, key := range shard.AwaitedDecisions {
			decider := "a range on no live node"
			if holder := holderOf(key, shards); holder != nil && serves(holder) {
				continue
			} else if holder != nil {
				decider = shardName(meta.ShardID(holder.Route.Shard.Id))
			}
			waiting.add(fmt.Sprintf("%s (for %s)", shardName(meta.ShardID(shard.Route.Shard.Id)), decider))
			break
		}
	}
	return waiting.sentence("keeping keys locked until the shard that decided their transaction serves again, since only that knows " +
		"whether it committed")
}

// holderOf finds the shard of a key among users' shards that are in key order, or gives nil.
func holderOf(key []byte, shards []*api.ShardStatus) *api.ShardStatus {
	above := sort.Search(len(shards), func(i int) bool { return bytes.Compare(shards[i].Route.Shard.Start, key) > 0 })
	if above == 0 || !meta.DescriptorFrom(shards[above-1].Route.Shard).Range.Contains(string(key)) {
		return nil
	}
	return shards[above-1]
}

// lengthOf words the size of so many microseconds.
func lengthOf(microseconds int64) string {
	const day = 24 * time.Hour
	switch length := meta.Time(microseconds).Sub(0).Abs(); {
	case length >= 2*day:
		return fmt.Sprintf("%d days", length.Round(day)/day)
	case length >= 10*time.Second:
		return length.Round(time.Second).String()
	default:
		return length.Round(time.Millisecond).String()
	}
}

// restoreProblems tells of a restore that is running or was interrupted. If the survey shows that the system shard is
// down, it goes by the node's copy of the record rather than wait.
func (s *Surveyor) restoreProblems(ctx context.Context, nodes []*api.NodeStatus, shards []*api.ShardStatus) []string {
	cluster, mark := s.cluster(), config.UnfinishedRestore(s.book.View().Record)
	if cluster != nil && hasSystem(shards) && shards[0].Route.Leader != 0 &&
		indexNodes(nodes).hasMajority(meta.DescriptorFrom(shards[0].Route.Shard)) {
		ctx, cancel := context.WithTimeout(ctx, firstPageTimeout)
		defer cancel()
		if stored, err := config.LastRestore(ctx, cluster); err == nil {
			mark = stored
		}
	}
	if backup.Unfinished(mark) {
		return []string{backup.Warning(mark)}
	}
	return nil
}
