package etcdapi

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/protobuf/proto"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/frontend/auth"
	"github.com/shardd/shardd/internal/frontend/observe"
	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
)

const (
	// A lease is granted at least minLeaseSeconds, as by an etcd with the default timeouts.
	minLeaseSeconds = 2
	maxLeaseSeconds = int64(meta.MaxLeaseTTL / time.Second)
	// noLeaseSeconds is the time to live of a lease that is not found.
	noLeaseSeconds = -1
)

// leaseService is open to a user with any grant. The rights on a lease's keys are asked for in lease_rights.go.
var leaseService = service{
	desc:      &pb.Lease_ServiceDesc,
	server:    func(f *Front) any { return &leaseServer{front: f} },
	authorize: func(r auth.Rights, _ any) error { return r.OnAnyKey() },
	describe: func(request proto.Message) observe.Request {
		if _, streamed := request.(*pb.LeaseKeepAliveRequest); streamed {
			return observe.Request{Kind: observe.Watch}
		}
		return observe.Request{Kind: observe.Data}
	},
}

type leaseServer struct {
	pb.UnimplementedLeaseServer
	front *Front
}

func seconds(d time.Duration) int64 { return int64(d / time.Second) }

// LeaseGrant reads its header first, so that no lease is granted to a caller who gets an error for want of that.
func (s *leaseServer) LeaseGrant(ctx context.Context, r *pb.LeaseGrantRequest) (*pb.LeaseGrantResponse, error) {
	return once(ctx, s.front, func(ctx context.Context, cluster *kv.Conn) (*pb.LeaseGrantResponse, error) {
		if r.TTL > maxLeaseSeconds {
			return nil, rpctypes.ErrGRPCLeaseTTLTooLarge
		}
		header, err := s.front.freshHeader(ctx, cluster)
		if err != nil {
			return nil, err
		}
		ttl := max(r.TTL, minLeaseSeconds)
		id, err := cluster.GrantLease(ctx, meta.LeaseID(r.ID), time.Duration(ttl)*time.Second)
		return &pb.LeaseGrantResponse{Header: header, ID: int64(id), TTL: ttl}, err
	})
}

// LeaseRevoke answers with a header at or above the revision at which the keys were deleted.
func (s *leaseServer) LeaseRevoke(ctx context.Context, r *pb.LeaseRevokeRequest) (*pb.LeaseRevokeResponse, error) {
	return once(ctx, s.front, func(ctx context.Context, cluster *kv.Conn) (*pb.LeaseRevokeResponse, error) {
		id := meta.LeaseID(r.ID)
		if err := requireOnLease(ctx, cluster, api.Right_WRITE, id); err != nil {
			return nil, err
		}
		if err := cluster.RevokeLease(ctx, id); err != nil {
			return nil, err
		}
		header, err := s.front.freshHeader(ctx, cluster)
		return &pb.LeaseRevokeResponse{Header: header}, err
	})
}

// LeaseTimeToLive tells of a lease that is not found in its answer, and not by an error.
func (s *leaseServer) LeaseTimeToLive(ctx context.Context, r *pb.LeaseTimeToLiveRequest) (*pb.LeaseTimeToLiveResponse, error) {
	return once(ctx, s.front, func(ctx context.Context, cluster *kv.Conn) (*pb.LeaseTimeToLiveResponse, error) {
		response, err := s.inspect(ctx, cluster, r)
		if err != nil {
			return nil, err
		}
		response.Header, err = s.front.freshHeader(ctx, cluster)
		return response, err
	})
}

func (s *leaseServer) inspect(ctx context.Context, cluster *kv.Conn, r *pb.LeaseTimeToLiveRequest) (*pb.LeaseTimeToLiveResponse, error) {
	lease, keys, err := cluster.InspectLease(ctx, meta.LeaseID(r.ID), r.Keys)
	if errors.Is(err, kv.ErrLeaseNotFound) {
		return &pb.LeaseTimeToLiveResponse{ID: r.ID, TTL: noLeaseSeconds}, nil
	}
	if err != nil {
		return nil, err
	}
	if err := requireOnKeys(ctx, api.Right_READ, keys...); err != nil {
		return nil, err
	}
	now, err := s.front.cfg.Time(ctx)
	return &pb.LeaseTimeToLiveResponse{ID: r.ID, TTL: seconds(lease.Remaining(now)), GrantedTTL: seconds(lease.TTL), Keys: keys}, err
}

// LeaseLeases lists the leases in the order in which they would expire.
func (s *leaseServer) LeaseLeases(ctx context.Context, _ *pb.LeaseLeasesRequest) (*pb.LeaseLeasesResponse, error) {
	return once(ctx, s.front, func(ctx context.Context, cluster *kv.Conn) (*pb.LeaseLeasesResponse, error) {
		leases, err := cluster.Leases(ctx, false)
		if err != nil {
			return nil, err
		}
		slices.SortStableFunc(leases, func(a, b meta.Lease) int { return cmp.Compare(a.End(), b.End()) })
		response := &pb.LeaseLeasesResponse{Leases: make([]*pb.LeaseStatus, len(leases))}
		ids := make([]meta.LeaseID, len(leases))
		for i, lease := range leases {
			ids[i], response.Leases[i] = lease.ID, &pb.LeaseStatus{ID: int64(lease.ID)}
		}
		if err := requireOnLease(ctx, cluster, api.Right_READ, ids...); err != nil {
			return nil, err
		}
		response.Header, err = s.front.freshHeader(ctx, cluster)
		return response, err
	})
}
