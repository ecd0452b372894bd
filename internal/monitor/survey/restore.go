package survey

import (
	"context"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/backup"
	"github.com/shardd/shardd/internal/cluster/config"
	"github.com/shardd/shardd/internal/meta"
)

// restoreProblems tells of a restore that is running or was interrupted. While the system shard is down it waits for
// nothing, and goes by the node's copy of the record.
func (s *Surveyor) restoreProblems(ctx context.Context, nodes []*api.NodeStatus, shards []*api.ShardStatus) []string {
	cluster, copied := s.cluster(), config.UnfinishedRestore(s.book.View().Record)
	if cluster == nil || len(shards) == 0 || !isSystem(shards[0]) {
		return problemsOf(copied)
	}
	if system := shards[0].Route; system.Leader == 0 || !indexNodes(nodes).hasMajority(meta.DescriptorFrom(system.Shard)) {
		return problemsOf(copied)
	}
	ctx, cancel := context.WithTimeout(ctx, firstPageTimeout)
	defer cancel()
	mark, err := config.LastRestore(ctx, cluster)
	if err != nil {
		return problemsOf(copied)
	}
	return problemsOf(mark)
}

func problemsOf(mark *api.RestoreMark) []string {
	if backup.Unfinished(mark) {
		return []string{backup.Warning(mark)}
	}
	return nil
}
