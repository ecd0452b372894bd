package kv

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
	if err := meta.CheckGrant(grant); err != nil {
		return asInvalid(err)
	}
	_, err := order(ctx, c, once, api.AdminClient.Grant, &api.GrantRequest{Grant: grant})
	return err
}

// Revoke has some node remove the grants that give a right on a prefix.
func (c *Conn) Revoke(ctx context.Context, grant *api.Grant) (*api.RevokeResponse, error) {
	if err := meta.CheckGrant(grant); err != nil {
		return nil, asInvalid(err)
	}
	return order(ctx, c, once, api.AdminClient.Revoke, &api.RevokeRequest{Grant: grant})
}

// Reinstate has some node put some users' withheld grants in force.
func (c *Conn) Reinstate(ctx context.Context, users []string) (*api.ReinstateResponse, error) {
	for _, user := range users {
		if err := meta.CheckUser(user); err != nil {
			return nil, asInvalid(err)
		}
	}
	return order(ctx, c, once, api.AdminClient.Reinstate, &api.ReinstateRequest{Users: users})
}

// Bars asks some node for the certificates that are barred.
func (c *Conn) Bars(ctx context.Context) (*api.BarsResponse, error) {
	return ask(ctx, c, api.AdminClient.Bars, &api.BarsRequest{})
}

// Bar has some node bar a certificate.
func (c *Conn) Bar(ctx context.Context, certificate *api.Certificate) (*api.BarResponse, error) {
	if err := meta.CheckCertificate(certificate); err != nil {
		return nil, asInvalid(err)
	}
	return order(ctx, c, once, api.AdminClient.Bar, &api.BarRequest{Certificate: certificate})
}

// Unbar has some node lift a bar.
func (c *Conn) Unbar(ctx context.Context, key meta.Fingerprint) (*api.UnbarResponse, error) {
	if err := key.Check(); err != nil {
		return nil, asInvalid(err)
	}
	return order(ctx, c, once, api.AdminClient.Unbar, &api.UnbarRequest{Fingerprint: string(key)})
}

// ClusterID is empty until a member has answered a call.
func (c *Conn) ClusterID() string { return c.dialer.cluster() }

func asInvalid(cause error) error { return fmt.Errorf("%w: %w", ErrInvalid, cause) }
