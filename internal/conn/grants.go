package conn

import (
	"context"
	"fmt"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// Grants asks some node for the cluster's grants.
func (c *Conn) Grants(ctx context.Context) (response *api.GrantsResponse, err error) {
	err = c.onAnyMember(ctx, persistent, func(ctx context.Context, admin api.AdminClient) (err error) {
		response, err = admin.Grants(ctx, &api.GrantsRequest{})
		return err
	})
	return response, err
}

// Grant has some node add a grant.
func (c *Conn) Grant(ctx context.Context, grant *api.Grant) error {
	return c.changeGrants(ctx, grant, func(ctx context.Context, admin api.AdminClient) error {
		_, err := admin.Grant(ctx, &api.GrantRequest{Grant: grant})
		return err
	})
}

// Revoke has some node remove the grants that give a right on a prefix.
func (c *Conn) Revoke(ctx context.Context, grant *api.Grant) (response *api.RevokeResponse, err error) {
	err = c.changeGrants(ctx, grant, func(ctx context.Context, admin api.AdminClient) (err error) {
		response, err = admin.Revoke(ctx, &api.RevokeRequest{Grant: grant})
		return err
	})
	return response, err
}

func (c *Conn) changeGrants(ctx context.Context, grant *api.Grant, call adminCall) error {
	if err := meta.CheckGrant(grant); err != nil {
		return fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	return c.change(ctx, once, call)
}
