package adminapi

import (
	"context"
	"errors"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/cluster/config"
	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/rpc"
)

// maxMarkBytes is ample for a mark's two ids.
const maxMarkBytes = 256

// LastRestore reads the mark of the last restore. A caller that only asks whether one is unfinished is answered from the
// node's copy of the record if the system shard is slow or down.
func (s *Service) LastRestore(ctx context.Context, request *api.LastRestoreRequest) (*api.RestoreMark, error) {
	cluster, err := s.Bootstrap.RequireConn()
	if err != nil {
		return nil, err
	}
	if request.GetOnlyUnfinished() {
		var cancel context.CancelFunc
		ctx, cancel = rpc.WithTimeoutAtMost(ctx, refreshTimeout)
		defer cancel()
	}
	mark, err := config.LastRestore(ctx, cluster)
	switch {
	case errors.Is(err, config.ErrBadMark):
		return nil, status.Error(codes.DataLoss, err.Error())
	case err != nil && request.GetOnlyUnfinished():
		return config.UnfinishedRestore(s.Book.View().Record), nil
	case err != nil:
		return nil, errNoSystemShard(err)
	}
	return mark, nil
}

func errNoSystemShard(cause error) error {
	return status.Errorf(codes.Unavailable, "that needs the system shard: %s", kv.Reason(cause))
}

// MarkRestore replaces the mark if it still has the request's revision, and returns the mark that is then stored.
func (s *Service) MarkRestore(ctx context.Context, mark *api.RestoreMark) (*api.RestoreMark, error) {
	cluster, err := s.Bootstrap.RequireConn()
	if err != nil {
		return nil, err
	}
	if mark.Revision < 0 || mark.SizeVT() > maxMarkBytes {
		return nil, status.Error(codes.InvalidArgument, "a restore's mark has two short ids, and a revision that is not negative")
	}
	newest, err := config.MarkRestore(ctx, cluster, mark)
	if err != nil {
		return nil, errNoSystemShard(err)
	}
	// Every reachable node learns of a restore before the restore stores a key. Heartbeats tell the others.
	s.Book.SetRecord(newest)
	config.Broadcast(ctx, s.Book.View(), s.Pool)
	return s.LastRestore(ctx, nil)
}
