package survey

import (
	"context"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/backup"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/record"
)

// restoreProblems tells of a restore that is running or was interrupted. Only the system shard knows, so while that is
// down, which is a problem in itself, nothing is said and nothing waited for.
func (s *Surveyor) restoreProblems(ctx context.Context, nodes []*api.NodeStatus, shards []*api.ShardStatus) []string {
	cluster := s.cluster()
	if cluster == nil || len(shards) == 0 || !isSystem(shards[0]) {
		return nil
	}
	if system := shards[0].Route; system.Leader == 0 || !rosterOf(nodes).hasMajority(meta.DescriptorFrom(system.Shard)) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, firstPageTimeout)
	defer cancel()
	if mark, _ := record.LastRestore(ctx, cluster); backup.Unfinished(mark) {
		return []string{backup.Warning(mark)}
	}
	return nil
}
