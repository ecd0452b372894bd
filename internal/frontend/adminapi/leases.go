package adminapi

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
)

// Only nodes may use the system shard, which holds an etcd cluster's leases and its compacted revision. So backups, restores
// and rewinds reach those through the calls here.

// leasesAtOnce is how many leases one call works on at a time.
const leasesAtOnce = 256

// etcdConn is RequireConn for a call that is only for an etcd cluster, and names so many leases.
func (s *Service) etcdConn(leases int) (*kv.Conn, error) {
	cluster, err := s.Bootstrap.RequireConn()
	switch {
	case err != nil:
		return nil, err
	case !s.Book.View().Record.GetEtcd():
		return nil, status.Error(codes.InvalidArgument, "that is only for a cluster that was founded with `shardctl init --etcd`")
	case leases > meta.MaxBatchCalls:
		return nil, status.Errorf(codes.InvalidArgument, "the request names %d leases, and the limit is %d", leases, meta.MaxBatchCalls)
	}
	return cluster, nil
}

// leaseStatus is the status for the error of a call on leases, or nil.
func leaseStatus(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, kv.ErrInvalid), errors.Is(err, kv.ErrTooLarge):
		return status.Error(codes.InvalidArgument, kv.Reason(err))
	case errors.Is(err, kv.ErrNoSpace):
		return status.Error(codes.Aborted, kv.Reason(err))
	}
	return status.Error(codes.Unavailable, kv.Reason(err))
}

// forEach calls do for all of some items, several at a time, and gives the status of the first error.
func forEach[T any](ctx context.Context, items []T, do func(context.Context, int, T) error) error {
	calls, ctx := errgroup.WithContext(ctx)
	calls.SetLimit(leasesAtOnce)
	for i, item := range items {
		calls.Go(func() error { return do(ctx, i, item) })
	}
	return leaseStatus(calls.Wait())
}

// ListLeases sends all leases, with those that are being revoked.
func (s *Service) ListLeases(_ *api.ListLeasesRequest, stream api.Admin_ListLeasesServer) error {
	cluster, err := s.etcdConn(0)
	if err != nil {
		return err
	}
	leases, err := cluster.Leases(stream.Context(), true)
	if err != nil {
		return leaseStatus(err)
	}
	for some := range slices.Chunk(leases, meta.MaxBatchCalls) {
		part := &api.ListLeasesResponse{}
		for _, l := range some {
			part.Leases = append(part.Leases, &api.Lease{Id: int64(l.ID), Ttl: l.TTL.Microseconds(), Expires: int64(l.Expires)})
		}
		if err := stream.Send(part); err != nil {
			return err
		}
	}
	return nil
}

// RestoreLeases revokes some leases and grants others, unless the restore's mark has been replaced.
func (s *Service) RestoreLeases(ctx context.Context, request *api.RestoreLeasesRequest) (*api.RestoreLeasesResponse, error) {
	cluster, err := s.etcdConn(len(request.Revoke) + len(request.Grant))
	if err != nil {
		return nil, err
	}
	granted := make([]meta.Lease, len(request.Grant))
	for i, l := range request.Grant {
		if granted[i], err = restoredLease(l); err != nil {
			return nil, invalid(err)
		}
	}
	mark, err := s.LastRestore(ctx, nil)
	if err != nil {
		return nil, err
	}
	if mark.Run != request.Run || mark.Backup == "" || mark.Finished {
		return &api.RestoreLeasesResponse{Superseded: true}, nil
	}
	err = forEach(ctx, request.Revoke, func(ctx context.Context, _ int, id int64) error {
		if err := cluster.RevokeLease(ctx, meta.LeaseID(id)); !errors.Is(err, kv.ErrLeaseNotFound) {
			return err
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	grant := func(ctx context.Context, _ int, l meta.Lease) error { return cluster.RestoreLease(ctx, l) }
	return &api.RestoreLeasesResponse{}, forEach(ctx, granted, grant)
}

// restoredLease checks a lease that is to be granted.
func restoredLease(l *api.Lease) (meta.Lease, error) {
	if l.Id == 0 || l.Ttl <= 0 {
		return meta.Lease{}, fmt.Errorf("lease %x needs an id and a time to live", l.Id)
	}
	return meta.LeaseFrom(meta.LeaseID(l.Id), &api.LeaseRecord{Ttl: l.Ttl, Spans: l.Spans})
}

// EnrolLeases readies leases for puts of some keys. It answers nothing from what the node remembers of earlier enrolments.
func (s *Service) EnrolLeases(ctx context.Context, request *api.EnrolLeasesRequest) (*api.EnrolLeasesResponse, error) {
	cluster, err := s.etcdConn(len(request.Puts))
	if err != nil {
		return nil, err
	}
	for _, put := range request.Puts {
		if put.Lease == 0 {
			return nil, status.Error(codes.InvalidArgument, "each put needs a lease")
		}
		cluster.ForgetLease(meta.LeaseID(put.Lease))
	}
	response := &api.EnrolLeasesResponse{Checked: make([]int64, len(request.Puts))}
	return response, forEach(ctx, request.Puts, func(ctx context.Context, i int, put *api.EnrolLeasesRequest_Put) (err error) {
		lease := meta.Lease{ID: meta.LeaseID(put.Lease)}
		if request.DryRun {
			lease, _, err = cluster.InspectLease(ctx, lease.ID, false)
		} else {
			lease.Revision, err = cluster.EnrolLease(ctx, lease.ID, string(put.Key))
		}
		if errors.Is(err, kv.ErrLeaseNotFound) {
			return nil
		}
		response.Checked[i] = int64(lease.Revision)
		return err
	})
}

// compactRestored has the history of etcd's API begin at a revision or later, unless that revision is 0.
func (s *Service) compactRestored(ctx context.Context, revision meta.Revision) error {
	if revision == 0 {
		return nil
	}
	cluster, err := s.etcdConn(0)
	if err != nil {
		return err
	}
	if _, err := cluster.CompactEtcd(ctx, revision); !errors.Is(err, kv.ErrCompacted) {
		return leaseStatus(err)
	}
	return nil
}
