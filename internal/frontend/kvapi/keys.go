package kvapi

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/frontend/forward"
	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
)

// Get reads a key.
func (s *Service) Get(ctx context.Context, request *api.GetRequest) (*api.GetResponse, error) {
	return once(ctx, s, func(ctx context.Context, cluster *kv.Conn) (*api.GetResponse, error) {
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
	return once(ctx, s, func(ctx context.Context, cluster *kv.Conn) (*api.GetManyResponse, error) {
		rows, revision, err := cluster.GetMany(ctx, keys, meta.Revision(request.At))
		return &api.GetManyResponse{Rows: rows, Revision: int64(revision)}, err
	})
}

// Revision returns a revision at or above every acknowledged write in a range.
func (s *Service) Revision(ctx context.Context, request *api.RevisionRequest) (*api.RevisionResponse, error) {
	keys, err := rangeOf(request)
	if err != nil {
		return nil, forward.Status(err)
	}
	return once(ctx, s, func(ctx context.Context, cluster *kv.Conn) (*api.RevisionResponse, error) {
		revision, err := cluster.Revision(ctx, keys)
		return &api.RevisionResponse{Revision: int64(revision)}, err
	})
}

// Put stores a value.
func (s *Service) Put(ctx context.Context, request *api.PutRequest) (*api.PutResponse, error) {
	ttl, err := kv.TTLFrom(request.TtlMs)
	if err != nil {
		return nil, forward.Status(err)
	}
	change := kv.Change{Kind: api.Write_PUT, Value: request.Value, IfRevision: request.IfRevision, TTL: ttl}
	if request.IfAbsent {
		if request.GetIfRevision() != 0 {
			return nil, status.Error(codes.InvalidArgument, "if_absent and if_revision cannot both hold; set one")
		}
		change.IfRevision = new(int64)
	}
	result, err := s.write(ctx, request, change)
	return &api.PutResponse{Revision: result.GetRevision()}, err
}

// Delete removes a key.
func (s *Service) Delete(ctx context.Context, request *api.DeleteRequest) (*api.DeleteResponse, error) {
	result, err := s.write(ctx, request, kv.Change{Kind: api.Write_DELETE, IfRevision: request.IfRevision})
	return &api.DeleteResponse{Revision: result.GetRevision()}, err
}

// Add changes a counter.
func (s *Service) Add(ctx context.Context, request *api.AddRequest) (*api.AddResponse, error) {
	result, err := s.write(ctx, request, kv.Change{Kind: api.Write_ADD, Delta: request.Delta})
	return &api.AddResponse{Sum: result.GetSum(), Revision: result.GetRevision()}, err
}

// writeRequest is what the requests of Put, Delete and Add share.
type writeRequest interface {
	GetKey() []byte
	GetRequestId() string
	GetFirstSent() int64
	GetObserved() int64
}

// write makes a put, a delete or an add, with the request's id for deduplication and above the revision that it has observed.
func (s *Service) write(ctx context.Context, request writeRequest, change kv.Change) (*api.Result, error) {
	change.RequestID = request.GetRequestId()
	change.FirstSent = meta.Time(request.GetFirstSent())
	result, err := once(ctx, s, func(ctx context.Context, cluster *kv.Conn) (*api.Result, error) {
		return cluster.WriteAbove(ctx, string(request.GetKey()), change, meta.Revision(request.GetObserved()))
	})
	return result, overAllSendings(err, change.RequestID)
}

// Renew puts off a key's expiry.
func (s *Service) Renew(ctx context.Context, request *api.RenewRequest) (*api.RenewResponse, error) {
	ttl, err := kv.TTLFrom(request.TtlMs)
	if err != nil {
		return nil, forward.Status(err)
	}
	change := kv.Change{Kind: api.Write_RENEW, IfRevision: request.IfRevision, TTL: ttl}
	return once(ctx, s, func(ctx context.Context, cluster *kv.Conn) (*api.RenewResponse, error) {
		result, err := cluster.Write(ctx, string(request.Key), change)
		return &api.RenewResponse{Revision: result.GetRevision(), Expires: result.GetExpires()}, err
	})
}

// Txn checks conditions and runs one of two lists of operations.
func (s *Service) Txn(ctx context.Context, request *api.TxnRequest) (*api.TxnResponse, error) {
	response, err := once(ctx, s, func(ctx context.Context, cluster *kv.Conn) (*api.TxnResponse, error) {
		return kv.RunConditional(ctx, cluster, request)
	})
	return response, overAllSendings(err, request.RequestId)
}
