package etcdapi

import (
	"context"
	"errors"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/frontend/auth"
	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
)

// A lease belongs to no user. As in etcd, a call on one needs a right on each key that the lease has at the time: to write,
// for a renewal, a revocation or a put with the lease, and to read, for a list of keys or of leases.

// requireOnLease asks for a right on every key of each of some leases. One that is not open needs none.
func requireOnLease(ctx context.Context, cluster *kv.Conn, right api.Right, ids ...meta.LeaseID) error {
	if len(ids) == 0 || hasRight(ctx, right, meta.Range{}) {
		return nil
	}
	leases, err := cluster.LeaseRecords(ctx, ids)
	if err != nil {
		return err
	}
	return requireOnRecords(ctx, cluster, right, leases...)
}

// requireOnRecords lists the keys only of a lease whose ranges reach beyond the caller's grants.
func requireOnRecords(ctx context.Context, cluster *kv.Conn, right api.Right, leases ...meta.Lease) error {
	for _, lease := range leases {
		if lease.Closed != 0 || hasRight(ctx, right, lease.Ranges...) {
			continue
		}
		_, keys, err := cluster.InspectLease(ctx, lease.ID, true)
		if err != nil && !errors.Is(err, kv.ErrLeaseNotFound) {
			return err
		}
		if err := requireOnKeys(ctx, right, keys); err != nil {
			return err
		}
	}
	return nil
}

func requireOnKeys(ctx context.Context, right api.Right, keys [][]byte) error {
	return auth.Require(ctx, func(r auth.Rights) error { return r.OnKeys(right, keys...) })
}

// hasRight reports whether the caller has a right on all the keys of some ranges.
func hasRight(ctx context.Context, right api.Right, ranges ...meta.Range) bool {
	return auth.Require(ctx, func(r auth.Rights) error {
		return auth.FirstDenial(ranges, func(keys meta.Range) error { return r.OnRange(right, keys) })
	}) == nil
}
