package etcdapi

import (
	"context"
	"errors"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/shardd/shardd/internal/frontend/forward"
	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/router"
)

var errOrdinaryCluster = status.Error(codes.FailedPrecondition,
	"this shardd cluster does not serve etcd's API; found one that does with `shardctl init --etcd`, or run `shardd dev --etcd`")

// etcdErrors gives etcd's status for each kind of error that etcd has too. Its clients know them by their exact texts.
// The first match counts.
var etcdErrors = []struct{ kind, status error }{
	{forward.ErrStopping, rpctypes.ErrGRPCStopped},
	// etcd has this one answer for a write that may have been applied and for one that was not.
	{kv.ErrUnknownOutcome, rpctypes.ErrGRPCTimeout},
	{kv.ErrLeaseNotFound, rpctypes.ErrGRPCLeaseNotFound},
	{kv.ErrLeaseExists, rpctypes.ErrGRPCLeaseExist},
	{router.ErrFuture, rpctypes.ErrGRPCFutureRev},
	{kv.ErrCompacted, rpctypes.ErrGRPCCompacted},
	{kv.ErrTooLarge, rpctypes.ErrGRPCRequestTooLarge},
	{kv.ErrNoSpace, rpctypes.ErrGRPCNoSpace},
	{context.Canceled, rpctypes.ErrGRPCCanceled},
	{kv.ErrUnavailable, rpctypes.ErrGRPCTimeout},
	{context.DeadlineExceeded, rpctypes.ErrGRPCTimeout},
}

// toStatus gives an error the status that etcd would. It returns nil for nil, and leaves a status as it is.
func toStatus(err error) error {
	if err == nil {
		return nil
	}
	for _, known := range etcdErrors {
		if errors.Is(err, known.kind) {
			return known.status
		}
	}
	if _, is := err.(interface{ GRPCStatus() *status.Status }); is {
		return err
	}
	return forward.Status(err)
}

// unimplemented is the status of a method that shardd has no use for, or does in another way.
func unimplemented(advice string) error {
	return status.Error(codes.Unimplemented, "shardd does not serve this call of etcd's: "+advice)
}
