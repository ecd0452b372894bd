package conn

import (
	"context"
	"fmt"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// Grants asks some node for the cluster's grants.
func (c *Conn) Grants(ctx context.Context) (*api.GrantsResponse, error) {
	return ask(ctx, c, api.AdminClient.Grants, &api.GrantsRequest{})
}

// Grant has some node add a grant.
func (c *Conn) Grant(ctx context.Context, grant *api.Grant) error {
	if err := checkGrant(grant); err != nil {
		return err
	}
	_, err := order(ctx, c, once, api.AdminClient.Grant, &api.GrantRequest{Grant: grant})
	return err
}

// Revoke has some node remove the grants that give a right on a prefix.
func (c *Conn) Revoke(ctx context.Context, grant *api.Grant) (*api.RevokeResponse, error) {
	if err := checkGrant(grant); err != nil {
		return nil, err
	}
	return order(ctx, c, once, api.AdminClient.Revoke, &api.RevokeRequest{Grant: grant})
}

func checkGrant(grant *api.Grant) error {
	if err := meta.CheckGrant(grant); err != nil {
		return fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	return nil
}
