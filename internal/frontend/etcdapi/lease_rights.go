package etcdapi

import (
	"context"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/frontend/auth"
	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
)

// A lease belongs to no user. As in etcd, a call on one needs a right on each key that the lease has at the time: to write,
// for a renewal, a revocation or a put with the lease, and to read, for a list of keys or of leases.

// requireOnLease asks for a right on every key of each of some leases. One that is not open needs none. It looks for keys only
// where a lease is enrolled and the caller lacks the right.
func requireOnLease(ctx context.Context, cluster *kv.Conn, right api.Right, ids ...meta.LeaseID) error {
	if len(ids) == 0 {
		return nil
	}
	var barred []meta.Range
	err := auth.Require(ctx, func(r auth.Rights) error {
		barred = r.Lacking(right)
		return nil
	})
	if err != nil || len(barred) == 0 {
		return err
	}
	key, err := cluster.LeasedKeyIn(ctx, ids, barred)
	if err != nil || key == nil {
		return err
	}
	return requireOnKeys(ctx, right, key)
}

func requireOnKeys(ctx context.Context, right api.Right, keys ...[]byte) error {
	return auth.Require(ctx, func(r auth.Rights) error { return r.OnKeys(right, keys...) })
}

// leasesIn lists the leases that a transaction's puts name. Whoever could attach a key to another user's lease could keep that
// user from renewing it.
func leasesIn(t *pb.TxnRequest) (ids []meta.LeaseID) {
	for part := range parts(t) {
		if put, ok := part.(*pb.PutRequest); ok && put.Lease != 0 {
			ids = append(ids, meta.LeaseID(put.Lease))
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}
