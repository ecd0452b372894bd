package differential

import (
	"bytes"
	"cmp"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"
)

// This file has all that two answers may differ in. Beyond it, a stream's division into messages is free, since etcd's
// own depends on timing and sizes.

const (
	// stableUpTo is the most keys that etcd's sort leaves in key order where they tie.
	stableUpTo = 12
	// longestTrial is more seconds than a lease loses during a trial.
	longestTrial = 3000
)

// allowFor takes out of an answer what may differ.
func allowFor(request, answer proto.Message) {
	if headed, ok := answer.(interface{ GetHeader() *pb.ResponseHeader }); ok && headed.GetHeader() != nil {
		// These name the server that answered.
		header := headed.GetHeader()
		header.ClusterId, header.MemberId, header.RaftTerm = 0, 0, 0
	}
	switch answer := answer.(type) {
	case *pb.RangeResponse:
		if request, ok := request.(*pb.RangeRequest); ok {
			allowForTies(request, answer)
		}
	case *pb.TxnResponse:
		if request, ok := request.(*pb.TxnRequest); ok {
			allowForBranch(request, answer)
		}
	case *pb.LeaseTimeToLiveResponse:
		// The time that is left depends on the moment, and etcd lists the keys in a map's order.
		if answer.TTL > 0 && answer.TTL <= answer.GrantedTTL && answer.TTL > answer.GrantedTTL-longestTrial {
			answer.TTL = answer.GrantedTTL
		}
		slices.SortFunc(answer.Keys, bytes.Compare)
	case *pb.LeaseLeasesResponse:
		// etcd lists them by the moment at which they end.
		slices.SortFunc(answer.Leases, func(a, b *pb.LeaseStatus) int { return cmp.Compare(a.ID, b.ID) })
	}
}

func allowForBranch(request *pb.TxnRequest, answer *pb.TxnResponse) {
	ops := request.GetFailure()
	if answer.Succeeded {
		ops = request.GetSuccess()
	}
	for i, op := range ops[:min(len(ops), len(answer.Responses))] {
		switch response := answer.Responses[i].Response.(type) {
		case *pb.ResponseOp_ResponseRange:
			allowFor(op.GetRequestRange(), response.ResponseRange)
		case *pb.ResponseOp_ResponsePut:
			allowFor(op.GetRequestPut(), response.ResponsePut)
		case *pb.ResponseOp_ResponseDeleteRange:
			allowFor(op.GetRequestDeleteRange(), response.ResponseDeleteRange)
		case *pb.ResponseOp_ResponseTxn:
			allowFor(op.GetRequestTxn(), response.ResponseTxn)
		}
	}
}

// allowForTies puts keys that tie in a long sort in key order, since etcd's order for them is an accident of Go's sort.
// Where a limit cuts through a tie, any of its keys will do.
func allowForTies(request *pb.RangeRequest, answer *pb.RangeResponse) {
	if request.GetSortTarget() == pb.RangeRequest_KEY || answer.Count <= stableUpTo {
		return
	}
	sortedBy := func(kv *mvccpb.KeyValue) *mvccpb.KeyValue {
		switch request.SortTarget {
		case pb.RangeRequest_VERSION:
			return &mvccpb.KeyValue{Version: kv.Version}
		case pb.RangeRequest_CREATE:
			return &mvccpb.KeyValue{CreateRevision: kv.CreateRevision}
		case pb.RangeRequest_MOD:
			return &mvccpb.KeyValue{ModRevision: kv.ModRevision}
		default:
			return &mvccpb.KeyValue{Value: kv.Value}
		}
	}
	for rest := answer.Kvs; len(rest) > 0; {
		shared := sortedBy(rest[0])
		end := slices.IndexFunc(rest, func(kv *mvccpb.KeyValue) bool { return !proto.Equal(sortedBy(kv), shared) })
		if end < 0 {
			end = len(rest)
			if answer.More {
				copy(rest, slices.Repeat([]*mvccpb.KeyValue{shared}, end))
			}
		}
		slices.SortFunc(rest[:end], func(a, b *mvccpb.KeyValue) int { return bytes.Compare(a.Key, b.Key) })
		rest = rest[end:]
	}
}

// allowForEvent drops the previous value of an event at the compacted revision. etcd has lost that, and shardd has not.
func allowForEvent(event *mvccpb.Event, compacted int64) {
	if event.GetKv().GetModRevision() == compacted {
		event.PrevKv = nil
	}
}
