package etcdapi

import (
	"context"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
)

var kvService = service{
	desc:        &pb.KV_ServiceDesc,
	server:      func(f *Front) any { return &kvServer{front: f} },
	authorize:   authorizeKV,
	describe:    describeKV,
	carryValues: []string{pb.KV_Put_FullMethodName, pb.KV_Txn_FullMethodName},
}

// kvServer implements pb.KVServer. A put and a deletion are served as transactions of one operation.
type kvServer struct {
	pb.UnimplementedKVServer
	front *Front
}

// Range reads keys.
func (s *kvServer) Range(ctx context.Context, request *pb.RangeRequest) (*pb.RangeResponse, error) {
	return once(ctx, s.front, func(ctx context.Context, cluster *kv.Conn) (*pb.RangeResponse, error) {
		if err := checkRange(request); err != nil {
			return nil, err
		}
		return s.read(ctx, cluster, request, &lister{room: s.front.newRoom()})
	})
}

// read answers a RangeRequest that is no part of a transaction.
func (s *kvServer) read(ctx context.Context, cluster *kv.Conn, request *pb.RangeRequest, l *lister) (*pb.RangeResponse, error) {
	at := meta.Revision(max(request.Revision, 0))
	var history kv.History
	var err error
	if at != 0 {
		if history, err = cluster.EtcdHistory(ctx); err == nil {
			err = history.Check(at)
		}
		if err != nil {
			return nil, err
		}
	}
	view := cluster.ViewAt(at)
	response, err := l.list(ctx, view, request)
	if err != nil {
		return nil, err
	}
	at, err = view.Revision(ctx)
	response.Header = s.front.header(max(at, history.Current))
	return response, err
}

// Put stores a value.
func (s *kvServer) Put(ctx context.Context, request *pb.PutRequest) (*pb.PutResponse, error) {
	done, err := s.Txn(ctx, &pb.TxnRequest{Success: []*pb.RequestOp{{Request: &pb.RequestOp_RequestPut{RequestPut: request}}}})
	if err != nil {
		return nil, err
	}
	response := done.Responses[0].GetResponsePut()
	response.Header = done.Header
	return response, nil
}

// DeleteRange deletes any number of keys at one revision.
func (s *kvServer) DeleteRange(ctx context.Context, request *pb.DeleteRangeRequest) (*pb.DeleteRangeResponse, error) {
	op := &pb.RequestOp{Request: &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: request}}
	done, err := s.Txn(ctx, &pb.TxnRequest{Success: []*pb.RequestOp{op}})
	if err != nil {
		return nil, err
	}
	response := done.Responses[0].GetResponseDeleteRange()
	response.Header = done.Header
	return response, nil
}

// Txn commits a transaction, and then works out the results of its operations.
func (s *kvServer) Txn(ctx context.Context, request *pb.TxnRequest) (*pb.TxnResponse, error) {
	return once(ctx, s.front, func(ctx context.Context, cluster *kv.Conn) (*pb.TxnResponse, error) {
		if err := checkTxn(request); err != nil {
			return nil, err
		}
		if err := requireOnLease(ctx, cluster, api.Right_WRITE, leasesIn(request)...); err != nil {
			return nil, err
		}
		taken, commit, err := commitTxn(ctx, cluster, request)
		if err != nil {
			return nil, err
		}
		revision, err := replay(ctx, cluster, taken.steps, commit, s.front.newRoom())
		taken.response.Header = s.front.header(revision)
		return taken.response, err
	})
}

// Compact refuses, from now on, the reads and watches of this API below a revision.
func (s *kvServer) Compact(ctx context.Context, request *pb.CompactionRequest) (*pb.CompactionResponse, error) {
	return once(ctx, s.front, func(ctx context.Context, cluster *kv.Conn) (*pb.CompactionResponse, error) {
		current, err := cluster.CompactEtcd(ctx, meta.Revision(request.Revision))
		return &pb.CompactionResponse{Header: s.front.header(current)}, err
	})
}
