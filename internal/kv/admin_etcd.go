package kv

import (
	"context"
	"fmt"

	"github.com/shardd/shardd/api"
)

// Etcd reports whether the cluster is an etcd cluster. It needs no right.
func (a *Admin) Etcd(ctx context.Context) (bool, error) {
	hello, err := Ask(ctx, a, api.AdminClient.Hello, &api.HelloRequest{})
	if err == nil && hello.Phase != api.HelloResponse_MEMBER {
		err = fmt.Errorf("%w: the only node that answers is not yet a member of the cluster", ErrUnavailable)
	}
	return hello.GetEtcd(), err
}

// ListLeases returns all the leases of an etcd cluster, with those that are being revoked. It calls step at each sign of
// progress.
func (a *Admin) ListLeases(ctx context.Context, step func()) (leases []*api.Lease, err error) {
	list := streaming(api.AdminClient.ListLeases, &api.ListLeasesRequest{}, func(part *api.ListLeasesResponse) {
		leases = append(leases, part.Leases...)
		step()
	})
	err = a.onAnyMember(ctx, func(ctx context.Context, admin api.AdminClient) error {
		leases = nil
		return list(ctx, admin)
	})
	return leases, Prefixed("list the leases", err)
}
