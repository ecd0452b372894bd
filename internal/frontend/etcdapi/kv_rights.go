package etcdapi

import (
	"fmt"
	"math/rand/v2"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/frontend/auth"
	"github.com/shardd/shardd/internal/frontend/observe"
	"github.com/shardd/shardd/internal/meta"
)

// authorizeKV asks for the right that a request of the KV service needs on each of its keys, in every branch. A compaction
// hides the history of all keys, so it needs the right to write them all.
func authorizeKV(r auth.Rights, request any) error {
	switch request := request.(type) {
	case *pb.CompactionRequest:
		return r.OnRange(api.Right_WRITE, meta.Range{})
	case *pb.TxnRequest:
		denial := r.OnAnyKey()
		for part := range parts(request) {
			if _, named := part.(keyed); named && denial == nil {
				denial = authorizeKV(r, part)
			}
		}
		return denial
	case *pb.Compare:
		return r.OnRange(api.Right_READ, keysOf(request))
	case *pb.RangeRequest:
		return r.OnRange(api.Right_READ, keysOf(request))
	case *pb.PutRequest:
		return r.OnKeys(api.Right_WRITE, request.Key)
	case *pb.DeleteRangeRequest:
		return r.OnRange(api.Right_WRITE, keysOf(request))
	}
	return auth.NoRule(fmt.Sprintf("%T", request))
}

// describeKV counts a transaction under one of its keys, drawn at random. It lists the deleted ranges of every branch.
func describeKV(request proto.Message) observe.Request {
	described, seen := observe.Request{Kind: observe.Data}, 0
	add := func(part any) {
		if named, is := part.(keyed); is {
			if seen++; seen == 1 || rand.N(seen) == 0 {
				described.Key = named.GetKey()
			}
		}
		if deletion, is := part.(*pb.DeleteRangeRequest); is && len(deletion.RangeEnd) > 0 && len(described.Deleted) < meta.MaxLoggedRanges {
			described.Deleted = append(described.Deleted, keysOf(deletion))
		}
	}
	switch request := request.(type) {
	case *pb.CompactionRequest:
		described.Kind = observe.Change
	case *pb.TxnRequest:
		for part := range parts(request) {
			add(part)
		}
	default:
		add(request)
	}
	return described
}
