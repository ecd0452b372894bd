package differential

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
)

// send makes the unary call that takes such a request.
func (tr *trial) send(request proto.Message) proto.Message {
	return tr.both(string(proto.MessageName(request).Name()), request, func(ctx context.Context, node *grpc.ClientConn) (proto.Message, error) {
		kv, lease := pb.NewKVClient(node), pb.NewLeaseClient(node)
		switch r := request.(type) {
		case *pb.RangeRequest:
			return kv.Range(ctx, r)
		case *pb.PutRequest:
			return kv.Put(ctx, r)
		case *pb.DeleteRangeRequest:
			return kv.DeleteRange(ctx, r)
		case *pb.TxnRequest:
			return kv.Txn(ctx, r)
		case *pb.CompactionRequest:
			return kv.Compact(ctx, r)
		case *pb.LeaseGrantRequest:
			return lease.LeaseGrant(ctx, r)
		case *pb.LeaseRevokeRequest:
			return lease.LeaseRevoke(ctx, r)
		case *pb.LeaseTimeToLiveRequest:
			return lease.LeaseTimeToLive(ctx, r)
		case *pb.LeaseLeasesRequest:
			return lease.LeaseLeases(ctx, r)
		}
		panic(fmt.Sprintf("no call takes a %T", request))
	})
}

// rangeStream compares the chunks put together. All but the last must have keys, and nothing else.
func (tr *trial) rangeStream(request *pb.RangeRequest) {
	tr.both("RangeStream", request, func(ctx context.Context, node *grpc.ClientConn) (proto.Message, error) {
		stream, err := pb.NewKVClient(node).RangeStream(ctx, request)
		if err != nil {
			return nil, err
		}
		whole := &pb.RangeResponse{}
		var last *pb.RangeResponse
		for {
			chunk, err := stream.Recv()
			switch {
			case errors.Is(err, io.EOF):
				return whole, nil
			case err != nil:
				return nil, err
			case last != nil && (len(last.Kvs) == 0 || last.Header != nil || last.More || last.Count != 0):
				return nil, fmt.Errorf("a chunk follows %s", inline(last.ProtoReflect()))
			}
			last = chunk.RangeResponse
			proto.Merge(whole, last)
		}
	})
}

// compact first lets the watches catch up, since what one that is behind still gets from etcd depends on timing.
func (tr *trial) compact() {
	tr.settle()
	request := &pb.CompactionRequest{Revision: tr.someRevision(), Physical: tr.oneIn(2)}
	if tr.send(request) != nil {
		tr.compacted = request.Revision
	}
}

// burst makes one revision whose events are too large for one of etcd's messages, under watches with and without fragments.
func (tr *trial) burst() {
	for _, fragment := range []bool{false, true} {
		tr.watch(&pb.WatchCreateRequest{Key: []byte{0}, RangeEnd: toTheEnd, PrevKv: true, Fragment: fragment})
	}
	for _, key := range []string{"a/1", "b/1", "c/1", "d/1", "e/1"} {
		tr.send(&pb.PutRequest{Key: []byte(key), Value: bytes.Repeat([]byte(key), 200_000)})
	}
	tr.rangeStream(everything())
	tr.send(&pb.DeleteRangeRequest{Key: []byte("a"), RangeEnd: []byte("f"), PrevKv: true})
}
