package survey

import (
	"context"
	"fmt"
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
