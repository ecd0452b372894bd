package differential

import (
	"math"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"
)

// sendOdd sends a request that is wrong, or that no careful client would send. None is beyond etcd's limits on sizes,
// where shardd has its own.
func (tr *trial) sendOdd() {
	if !*withOdd {
		return
	}
	key, value := tr.key(), []byte("odd")
	put := &pb.PutRequest{Key: key, Value: value}
	all := func(change func(*pb.RangeRequest)) *pb.RangeRequest {
		r := everything()
		change(r)
		return r
	}
	comparing := func(c *pb.Compare) *pb.TxnRequest { return &pb.TxnRequest{Compare: []*pb.Compare{c}} }
	unary := []proto.Message{
		// No key.
		&pb.RangeRequest{RangeEnd: key},
		&pb.PutRequest{Value: value},
		&pb.DeleteRangeRequest{RangeEnd: key},
		comparing(&pb.Compare{}),
		txnOf(put, &pb.RangeRequest{}),
		&pb.TxnRequest{Failure: txnOf(txnOf(&pb.PutRequest{})).Success},

		// Fields that contradict each other.
		&pb.PutRequest{Key: key, Value: value, IgnoreValue: true},
		&pb.PutRequest{Key: key, Lease: tr.someLease(), IgnoreLease: true},
		txnOf(&pb.PutRequest{Key: key, Value: value, IgnoreValue: true}),

		// One key written twice, also in a branch that is not taken.
		txnOf(put, put),
		txnOf(put, txnOf(put)),
		txnOf(txnOf(put), txnOf(put)),
		txnOf(put, &pb.DeleteRangeRequest{Key: key}),
		txnOf(&pb.DeleteRangeRequest{Key: []byte{0}, RangeEnd: []byte("\xff\xff\xff")}, put),
		&pb.TxnRequest{Failure: txnOf(put, put).Success},

		// Unknown and missing choices.
		all(func(r *pb.RangeRequest) { r.SortOrder = 7 }),
		all(func(r *pb.RangeRequest) { r.SortTarget = 7 }),
		txnOf(put, nil),
		comparing(&pb.Compare{Key: key, Target: pb.Compare_MOD}),
		comparing(&pb.Compare{Key: key, Target: pb.Compare_MOD, TargetUnion: &pb.Compare_Version{Version: 1}}),
		comparing(&pb.Compare{Key: key, Target: 7}),
		comparing(&pb.Compare{Key: key, Result: 7}),

		// Numbers at and beyond the ends of their ranges.
		all(func(r *pb.RangeRequest) { r.Limit = -1 }),
		all(func(r *pb.RangeRequest) { r.Limit = math.MaxInt64 }),
		all(func(r *pb.RangeRequest) { r.Revision = -1 }),
		all(func(r *pb.RangeRequest) { r.Revision = math.MaxInt64 }),
		all(func(r *pb.RangeRequest) { r.MaxModRevision = -1 }),
		txnOf(all(func(r *pb.RangeRequest) { r.Revision = -2 })),
		txnOf(put, all(func(r *pb.RangeRequest) { r.Revision = tr.revision + 1 })),
		&pb.CompactionRequest{Revision: -1},
		&pb.CompactionRequest{Revision: math.MaxInt64},
		&pb.PutRequest{Key: key, Lease: -1},
		&pb.LeaseGrantRequest{ID: 99, TTL: math.MaxInt64},
		&pb.LeaseRevokeRequest{},
		&pb.LeaseTimeToLiveRequest{},

		// With a target and no order, etcd sorts only the first keys, one more than the limit.
		all(func(r *pb.RangeRequest) { r.SortTarget, r.Limit = pb.RangeRequest_MOD, 3 }),
	}
	streamed := []*pb.RangeRequest{
		{},
		all(func(r *pb.RangeRequest) { r.SortOrder = pb.RangeRequest_DESCEND }),
		all(func(r *pb.RangeRequest) { r.MinModRevision = 1 }),
	}
	watches := []*pb.WatchCreateRequest{
		{},
		{RangeEnd: toTheEnd},
		{Key: key, StartRevision: -1},
		{Key: key, Filters: []pb.WatchCreateRequest_FilterType{7}},
	}
	switch i := tr.IntN(len(unary) + len(streamed) + len(watches)); {
	case i < len(unary):
		tr.send(unary[i])
	case i < len(unary)+len(streamed):
		tr.rangeStream(pick(tr.drawer, streamed...))
	default:
		tr.watch(pick(tr.drawer, watches...))
	}
}
