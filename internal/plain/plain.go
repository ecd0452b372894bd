// Package plain serves shardd.v1.KV, the calls for languages that have no routing client. The node makes each call
// on the caller's behalf, through the same machinery as the Go client.
package plain

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/conn"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/rpc"
)

// defaultTimeout bounds a call, or a page of a scan, for which the caller set no deadline.
const defaultTimeout = 10 * time.Second

// Service implements api.KVServer.
type Service struct {
	api.UnimplementedKVServer
	cluster func() (*conn.Conn, error)
	calls   atomic.Int64
	closing atomic.Bool
}

// New makes a service that gets its connection from cluster, whose errors go to callers as they are.
func New(cluster func() (*conn.Conn, error)) *Service { return &Service{cluster: cluster} }

// Get reads a key.
func (s *Service) Get(ctx context.Context, request *api.GetRequest) (*api.GetResponse, error) {
	cluster, err := s.begin()
	if err != nil {
		return nil, err
	}
	defer s.end()
	ctx, cancel := withDeadline(ctx)
	defer cancel()
	result, err := cluster.Get(ctx, string(request.Key))
	if err != nil {
		return nil, toStatus(err)
	}
	return &api.GetResponse{Value: result.Value, Revision: result.Revision}, nil
}

// Put stores a value.
func (s *Service) Put(ctx context.Context, request *api.PutRequest) (*api.PutResponse, error) {
	change := conn.Change{Kind: api.Write_PUT, Value: request.Value, IfRevision: request.IfRevision, RequestID: request.RequestId}
	if request.IfAbsent {
		if request.GetIfRevision() != 0 {
			return nil, status.Error(codes.InvalidArgument, "if_absent and if_revision cannot both hold; set one")
		}
		change.IfRevision = new(int64)
	}
	result, err := s.write(ctx, request.Key, change)
	if err != nil {
		return nil, err
	}
	return &api.PutResponse{Revision: result.Revision}, nil
}

// Delete removes a key.
func (s *Service) Delete(ctx context.Context, request *api.DeleteRequest) (*api.DeleteResponse, error) {
	result, err := s.write(ctx, request.Key, conn.Change{Kind: api.Write_DELETE, IfRevision: request.IfRevision, RequestID: request.RequestId})
	if err != nil {
		return nil, err
	}
	return &api.DeleteResponse{Revision: result.Revision}, nil
}

// Add changes a counter.
func (s *Service) Add(ctx context.Context, request *api.AddRequest) (*api.AddResponse, error) {
	result, err := s.write(ctx, request.Key, conn.Change{Kind: api.Write_ADD, Delta: request.Delta, RequestID: request.RequestId})
	if err != nil {
		return nil, err
	}
	return &api.AddResponse{Sum: result.Sum, Revision: result.Revision}, nil
}

func (s *Service) write(ctx context.Context, key []byte, change conn.Change) (*api.Result, error) {
	result, err := s.writeOnce(ctx, key, change)
	if change.RequestID != "" && status.Code(err) == codes.Unavailable {
		return nil, status.Errorf(codes.Unknown, "this sending failed (%s), but another with its request id may have been applied; send it again",
			status.Convert(err).Message())
	}
	return result, err
}

// writeOnce's errors speak only of this sending.
func (s *Service) writeOnce(ctx context.Context, key []byte, change conn.Change) (*api.Result, error) {
	cluster, err := s.begin()
	if err != nil {
		return nil, err
	}
	defer s.end()
	ctx, cancel := withDeadline(ctx)
	defer cancel()
	result, err := cluster.Write(ctx, string(key), change)
	if err != nil {
		return nil, toStatus(err)
	}
	return result, nil
}

// Scan streams one snapshot of a range. It may take any time while its pages keep coming.
func (s *Service) Scan(request *api.ScanRequest, stream api.KV_ScanServer) error {
	query, err := queryOf(request)
	if err != nil {
		return err
	}
	cluster, err := s.begin()
	if err != nil {
		return err
	}
	defer s.end()
	ctx, cancel := context.WithCancel(stream.Context())
	defer cancel()
	timeout := time.AfterFunc(patience(ctx), cancel)
	defer timeout.Stop()
	for page, err := range cluster.Scan(ctx, query) {
		if timeout.Stop(); err != nil {
			return toStatus(err)
		}
		if err := stream.Send(&api.ScanResponse{Rows: page.Rows, Revision: int64(page.Revision)}); err != nil {
			return err
		}
		timeout.Reset(patience(ctx))
	}
	return nil
}

func queryOf(request *api.ScanRequest) (conn.Query, error) {
	query := conn.Query{
		Range: meta.Range{Start: string(request.Start), End: string(request.End)},
		Limit: request.Limit, Reverse: request.Reverse, KeysOnly: request.KeysOnly,
	}
	switch {
	case request.Limit < 0:
		return query, status.Errorf(codes.InvalidArgument, "the limit is %d; give a number of rows, or 0 for all", request.Limit)
	case len(request.Prefix) > 0 && query.Range != meta.Range{}:
		return query, status.Error(codes.InvalidArgument, "give either a prefix, or a start and an end")
	case len(request.Prefix) > 0:
		query.Range = meta.Prefix(string(request.Prefix))
	}
	return query, nil
}

func withDeadline(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, patience(ctx))
}

// patience is how long the node waits for the cluster.
func patience(ctx context.Context) time.Duration { return rpc.Patience(ctx, defaultTimeout) }

// toStatus gives the codes that kv.proto documents.
func toStatus(err error) error {
	code := codes.Unknown
	switch {
	case errors.Is(err, conn.ErrUnknownOutcome):
	case errors.Is(err, conn.ErrNotFound):
		code = codes.NotFound
	case errors.Is(err, conn.ErrConditionFailed), errors.Is(err, conn.ErrCannotAdd):
		code = codes.FailedPrecondition
	case errors.Is(err, conn.ErrInvalid), errors.Is(err, conn.ErrTooLarge):
		code = codes.InvalidArgument
	case errors.Is(err, conn.ErrCompacted):
		code = codes.OutOfRange
	case errors.Is(err, conn.ErrUnavailable):
		code = codes.Unavailable
	}
	return status.Error(code, err.Error())
}
