package server_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"

	"github.com/shardd/shardd/api"
)

func (r *rig) wantStatus(err error, code codes.Code, snippet string) {
	r.Helper()
	if got := status.Convert(err); got.Code() != code || !strings.Contains(got.Message(), snippet) {
		r.Errorf("got %v, want %v that mentions %q", err, code, snippet)
	}
}

func TestKVCallsThroughEveryNode(t *testing.T) {
	r := newShortRig(t)
	// One of these leads the shard, two follow it, and one has no replica.
	for _, n := range r.cluster(4, 3) {
		kv, key := api.NewKVClient(r.plain(n)), []byte(n.Addr())
		put, err := kv.Put(r.ctx, &api.PutRequest{Key: key, Value: []byte("text"), IfAbsent: true})
		r.must(err)
		got, err := kv.Get(r.ctx, &api.GetRequest{Key: key})
		if r.must(err); string(got.Value) != "text" || got.Revision != put.Revision {
			t.Errorf("got %v after a put at revision %d", got, put.Revision)
		}
		_, err = kv.Put(r.ctx, &api.PutRequest{Key: key, IfAbsent: true})
		r.wantStatus(err, codes.FailedPrecondition, "exists")
		_, err = kv.Add(r.ctx, &api.AddRequest{Key: key, Delta: 1})
		r.wantStatus(err, codes.FailedPrecondition, "decimal")
		_, err = kv.Delete(r.ctx, &api.DeleteRequest{Key: key, IfRevision: &put.Revision})
		r.must(err)
		_, err = kv.Get(r.ctx, &api.GetRequest{Key: key})
		r.wantStatus(err, codes.NotFound, n.Addr())
		_, err = kv.Put(r.ctx, &api.PutRequest{Key: make([]byte, 5000)})
		r.wantStatus(err, codes.InvalidArgument, "5000")
	}
}

func TestRequestIDAppliesOnceWhicheverNodeGetsIt(t *testing.T) {
	r := newRig(t)
	nodes := r.cluster(3, 3)
	for i, id := range []string{"first", "second"} {
		for _, n := range nodes {
			added, err := api.NewKVClient(r.plain(n)).Add(r.ctx, &api.AddRequest{Key: []byte("count"), Delta: 1, RequestId: id})
			if r.must(err); added.Sum != int64(i+1) {
				t.Fatalf("the %s add gave %d through %s", id, added.Sum, n.Addr())
			}
		}
	}
	r.wantValue(nodes[0], "count", "2")
}

func TestKVScanCrossesShards(t *testing.T) {
	r := newKVRig(t)
	r.store("v", "a", "b1", "b2", "b3", "c")
	r.must(r.dial(r.node).Admin().Split(r.ctx, "b2"))
	r.wantScan(&api.ScanRequest{Prefix: []byte("b"), Reverse: true}, "b3=v b2=v b1=v")
	r.wantStatus(failure(r.scan(&api.ScanRequest{Prefix: []byte("b"), End: []byte("c")})), codes.InvalidArgument, "either")
}

func TestKVCallBeforeInitSaysWhatToDo(t *testing.T) {
	r := newRig(t)
	_, err := api.NewKVClient(r.plain(r.start(r.config()))).Put(r.ctx, &api.PutRequest{Key: []byte("a")})
	r.wantStatus(err, codes.Unavailable, "shardctl init")
}

func TestKVCallWithoutAMajorityNamesTheShard(t *testing.T) {
	r := newRig(t)
	nodes := r.cluster(3, 3)
	kv := api.NewKVClient(r.plain(nodes[0]))
	_, err := kv.Put(r.ctx, &api.PutRequest{Key: []byte("a")})
	r.must(err)
	r.must(nodes[1].Close())
	r.must(nodes[2].Close())
	// The answer races the caller's own deadline, which a busy machine lets win now and then.
	r.await("the node's answer beats the deadline", func() bool {
		ctx, cancel := context.WithTimeout(r.ctx, time.Second)
		defer cancel()
		_, err = kv.Get(ctx, &api.GetRequest{Key: []byte("a")})
		return status.Code(err) != codes.DeadlineExceeded
	})
	r.wantStatus(err, codes.Unavailable, "shard 2")
}

func TestReflectionDescribesTheKVService(t *testing.T) {
	r := newRig(t)
	stream, err := grpc_reflection_v1.NewServerReflectionClient(r.plain(r.start(r.config()))).ServerReflectionInfo(r.ctx)
	r.must(err)
	r.must(stream.Send(&grpc_reflection_v1.ServerReflectionRequest{
		MessageRequest: &grpc_reflection_v1.ServerReflectionRequest_FileContainingSymbol{FileContainingSymbol: "shardd.v1.KV"},
	}))
	response, err := stream.Recv()
	if r.must(err); len(response.GetFileDescriptorResponse().GetFileDescriptorProto()) == 0 {
		t.Errorf("reflection answered %v", response)
	}
}

func TestAFailedWriteWithARequestIDIsUnknown(t *testing.T) {
	r := newRig(t)
	kv := api.NewKVClient(r.plain(r.start(r.config())))
	_, err := kv.Add(r.ctx, &api.AddRequest{Key: []byte("a"), Delta: 1})
	r.wantStatus(err, codes.Unavailable, "init")
	_, err = kv.Add(r.ctx, &api.AddRequest{Key: []byte("a"), Delta: 1, RequestId: "resent"})
	r.wantStatus(err, codes.Unknown, "may have been applied")
	_, err = kv.Txn(r.ctx, &api.TxnRequest{Then: []*api.Operation{addOp("a", 1)}, RequestId: "resent"})
	r.wantStatus(err, codes.Unknown, "may have been applied")
}
