package server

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

func (a *admin) LastRestore(ctx context.Context, request *api.LastRestoreRequest) (*api.RestoreMark, error) {
	cluster, err := a.conn()
	if err != nil {
		return nil, err
	}
	if request.GetOnlyUnfinished() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, min(refreshTimeout, rpc.Patience(ctx, refreshTimeout)))
		defer cancel()
	}
	mark, err := config.LastRestore(ctx, cluster)
	switch {
	case errors.Is(err, config.ErrBadMark):
		return nil, status.Error(codes.DataLoss, err.Error())
	case err != nil && request.GetOnlyUnfinished():
		return config.UnfinishedRestore(a.book.View().Record), nil
	case err != nil:
		return nil, errNoSystemShard(err)
	}
	return mark, nil
}

func errNoSystemShard(cause error) error {
	return status.Errorf(codes.Unavailable, "that needs the system shard: %s", kv.Reason(cause))
}

func (a *admin) MarkRestore(ctx context.Context, mark *api.RestoreMark) (*api.RestoreMark, error) {
	cluster, err := a.conn()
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
	// Every node that can be reached knows of a restore before it stores a key. Heartbeats tell the others.
	a.book.SetRecord(newest)
	config.Spread(ctx, a.book.View(), a.pool)
	return a.LastRestore(ctx, nil)
}
