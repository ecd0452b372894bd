package kvapi

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
)

// Get reads a key.
func (s *Service) Get(ctx context.Context, request *api.GetRequest) (*api.GetResponse, error) {
	return forward(ctx, s, func(ctx context.Context, cluster *kv.Conn) (*api.GetResponse, error) {
		result, err := cluster.GetAt(ctx, string(request.Key), meta.Revision(request.At))
		return &api.GetResponse{Value: result.GetValue(), Revision: result.GetRevision(), Expires: result.GetExpires()}, err
	})
}

// GetMany reads keys from one snapshot.
func (s *Service) GetMany(ctx context.Context, request *api.GetManyRequest) (*api.GetManyResponse, error) {
	if len(request.Keys) > meta.MaxTransactionOps {
		return nil, status.Errorf(codes.InvalidArgument, "%d keys are too many, and the limit is %d; read them in parts, at one revision",
			len(request.Keys), meta.MaxTransactionOps)
	}
	keys := make([]string, len(request.Keys))
	for i, key := range request.Keys {
		keys[i] = string(key)
	}
	return forward(ctx, s, func(ctx context.Context, cluster *kv.Conn) (*api.GetManyResponse, error) {
		rows, revision, err := cluster.GetMany(ctx, keys, meta.Revision(request.At))
		return &api.GetManyResponse{Rows: rows, Revision: int64(revision)}, err
	})
}

// Revision returns a revision at or above every acknowledged write in a range.
func (s *Service) Revision(ctx context.Context, request *api.RevisionRequest) (*api.RevisionResponse, error) {
	keys, err := rangeOf(request)
	if err != nil {
		return nil, toStatus(err)
	}
	return forward(ctx, s, func(ctx context.Context, cluster *kv.Conn) (*api.RevisionResponse, error) {
		revision, err := cluster.Revision(ctx, keys)
		return &api.RevisionResponse{Revision: int64(revision)}, err
	})
}
