package survey

import (
	"context"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/backup"
	"github.com/shardd/shardd/internal/cluster/config"
	"github.com/shardd/shardd/internal/meta"
)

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
