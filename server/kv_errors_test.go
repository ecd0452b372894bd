package server_test

import (
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/shardd/shardd/api"
)

// diskFullMark is how the manual tells a node's RESOURCE_EXHAUSTED from a library's.
const diskFullMark = "disk full: "

func TestAnAnswerTooLargeForItsCallerIsNotTakenForAFullDisk(t *testing.T) {
	r := newKVRig(t)
	r.store(strings.Repeat("v", 2200_000), "doc1", "doc2")
	get := func(key string) *api.Operation { return &api.Operation{Key: &api.Operation_Get{Get: []byte(key)}} }
	charge := &api.TxnRequest{Then: []*api.Operation{addOp("charged", 1), get("doc1"), get("doc2")}, RequestId: "charge"}
	for range 2 {
		_, err := r.kv.Txn(r.ctx, charge)
		if s := status.Convert(err); s.Code() != codes.ResourceExhausted || strings.HasPrefix(s.Message(), diskFullMark) {
			t.Fatalf("a caller with the default limit got %v", err)
		}
	}
	response, err := r.kv.Txn(r.ctx, charge, grpc.MaxCallRecvMsgSize(32<<20))
	if r.must(err); string(response.Results[0].Value) != "1" {
		t.Errorf("the sum is %s", response.Results[0].Value)
	}
	r.wantValue(r.node, "charged", "1")
}

func TestARequestIDIsRefusedForADifferentWrite(t *testing.T) {
	r := newKVRig(t)
	key, id := []byte("a"), "payment"
	first, err := r.kv.Add(r.ctx, &api.AddRequest{Key: key, Delta: 1, RequestId: id})
	r.must(err)
	for _, err := range []error{
		failure(r.kv.Add(r.ctx, &api.AddRequest{Key: key, Delta: 2, RequestId: id})),
		failure(r.kv.Put(r.ctx, &api.PutRequest{Key: key, RequestId: id})),
		failure(r.kv.Delete(r.ctx, &api.DeleteRequest{Key: key, RequestId: id})),
		failure(r.kv.Txn(r.ctx, &api.TxnRequest{Then: []*api.Operation{addOp("a", 1), addOp("z", 1)}, RequestId: id})),
	} {
		r.wantStatus(err, codes.InvalidArgument, "different write")
	}
	again, err := r.kv.Add(r.ctx, &api.AddRequest{Key: key, Delta: 1, RequestId: id, Observed: first.Revision})
	if r.must(err); again.Revision != first.Revision {
		t.Errorf("the same write got %v, and at first %v", again, first)
	}
	r.wantScan(&api.ScanRequest{}, "a=1")
}
