package differential

import (
	"context"
	"errors"
	"math"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/shardd/shardd/internal/test/processes"
)

// briefTTL is the seconds of the one lease that is left to expire. Two calls must fit in it.
const briefTTL = 5

// grant names the lease's id, which may be in use or may have been. The lease outlasts the trial.
func (tr *trial) grant() {
	request := &pb.LeaseGrantRequest{TTL: 2*longestTrial + tr.Int64N(1000)}
	if tr.oneIn(8) {
		tr.grantUnnamed(request)
		return
	}
	request.ID = pick(tr.drawer, 1+tr.Int64N(5), 1+tr.Int64N(math.MaxInt64))
	if tr.send(request) != nil {
		tr.leases = append(tr.leases, request.ID)
	}
}

// grantUnnamed revokes the lease at once, since each side chooses another id.
func (tr *trial) grantUnnamed(request *pb.LeaseGrantRequest) {
	tr.both("LeaseGrant and LeaseRevoke", request, func(ctx context.Context, node *grpc.ClientConn) (proto.Message, error) {
		granted, err := pb.NewLeaseClient(node).LeaseGrant(ctx, request)
		if err != nil {
			return nil, err
		}
		if granted.ID <= 0 {
			return nil, errors.New("the chosen id is not positive")
		}
		_, err = pb.NewLeaseClient(node).LeaseRevoke(ctx, &pb.LeaseRevokeRequest{ID: granted.ID})
		granted.ID = 0
		return granted, err
	})
}

func (tr *trial) revoke() {
	// It revokes more when there are many, or each would have hardly a key.
	for range 1 + len(tr.leases)/4 {
		id := tr.someLease()
		tr.send(&pb.LeaseRevokeRequest{ID: id})
		tr.leases = slices.DeleteFunc(tr.leases, func(other int64) bool { return other == id })
	}
}

func (tr *trial) askOfLeases() {
	switch tr.IntN(4) {
	case 0:
		tr.send(&pb.LeaseLeasesRequest{})
	case 1:
		tr.keepAlive(&pb.LeaseKeepAliveRequest{ID: tr.someLease()})
	default:
		tr.send(&pb.LeaseTimeToLiveRequest{ID: tr.someLease(), Keys: !tr.oneIn(4)})
	}
}

func (tr *trial) keepAlive(request *pb.LeaseKeepAliveRequest) {
	tr.both("LeaseKeepAlive", request, func(ctx context.Context, node *grpc.ClientConn) (proto.Message, error) {
		stream, err := pb.NewLeaseClient(node).LeaseKeepAlive(ctx)
		if err == nil {
			err = stream.Send(request)
		}
		if err != nil {
			return nil, err
		}
		return stream.Recv()
	})
}

// expire gives a brief lease keys in several shards, and compares the first read that finds any of them gone.
func (tr *trial) expire() {
	const id = 100
	var puts []any
	for _, key := range []string{"f/1", "a/1", "d/1", "b/1"} {
		puts = append(puts, &pb.PutRequest{Key: []byte(key), Lease: id})
	}
	request := txnOf(puts...)
	tr.both("the expiry of", request, func(ctx context.Context, node *grpc.ClientConn) (proto.Message, error) {
		kv := pb.NewKVClient(node)
		if _, err := pb.NewLeaseClient(node).LeaseGrant(ctx, &pb.LeaseGrantRequest{ID: id, TTL: briefTTL}); err != nil {
			return nil, err
		}
		written, err := kv.Txn(ctx, request)
		if err != nil {
			return nil, err
		}
		var after *pb.RangeResponse
		err = processes.Await(ctx, func() (err error) {
			after, err = kv.Range(ctx, everything())
			if err == nil && after.Count == countAt(ctx, kv, written.Header.Revision) {
				return errors.New("the lease has not expired")
			}
			return err
		})
		return after, err
	})
	tr.send(&pb.LeaseTimeToLiveRequest{ID: id, Keys: true})
}

// countAt is the number of keys at a revision, or -1 if that cannot be read.
func countAt(ctx context.Context, kv pb.KVClient, revision int64) int64 {
	request := everything()
	request.Revision, request.CountOnly = revision, true
	answer, err := kv.Range(ctx, request)
	if err != nil {
		return -1
	}
	return answer.Count
}
