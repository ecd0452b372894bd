package server

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/cluster/config"
	"github.com/shardd/shardd/internal/frontend/auth"
	"github.com/shardd/shardd/internal/meta"
)

func (a *admin) Grants(ctx context.Context, _ *api.GrantsRequest) (*api.GrantsResponse, error) {
	newest, err := a.refresh(ctx)
	return &api.GrantsResponse{Grants: newest.GetGrants()}, err
}

func (a *admin) Grant(ctx context.Context, request *api.GrantRequest) (*api.GrantResponse, error) {
	if err := meta.CheckGrant(request.Grant); err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	_, err := a.changeAccess(ctx, config.Grant(request.Grant))
	return &api.GrantResponse{}, err
}

func (a *admin) Revoke(ctx context.Context, request *api.RevokeRequest) (response *api.RevokeResponse, err error) {
	if err := meta.CheckGrant(request.Grant); err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	response = &api.RevokeResponse{}
	response.Unconfirmed, response.Pending, err = a.withdrawAccess(ctx, config.Revoke(request.Grant, &response.Removed))
	return response, err
}

func (a *admin) Reinstate(ctx context.Context, request *api.ReinstateRequest) (*api.ReinstateResponse, error) {
	response := &api.ReinstateResponse{}
	_, err := a.changeAccess(ctx, config.Reinstate(request.Users, &response.Reinstated))
	return response, err
}

func (a *admin) Bars(ctx context.Context, _ *api.BarsRequest) (*api.BarsResponse, error) {
	newest, err := a.refresh(ctx)
	return &api.BarsResponse{Barred: newest.GetBarred()}, err
}

func (a *admin) Bar(ctx context.Context, request *api.BarRequest) (response *api.BarResponse, err error) {
	if err := meta.CheckCertificate(request.Certificate); err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	if err := config.CheckUnused(ctx, a.book.View(), a.pool, meta.Fingerprint(request.Certificate.Fingerprint)); err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	var callers meta.Fingerprint
	if user := auth.UserOf(ctx); user != nil {
		callers = user.Key
	}
	response = &api.BarResponse{}
	response.Unconfirmed, response.Pending, err = a.withdrawAccess(ctx, config.Bar(request.Certificate, callers))
	return response, err
}

func (a *admin) Unbar(ctx context.Context, request *api.UnbarRequest) (*api.UnbarResponse, error) {
	key, response := meta.Fingerprint(request.Fingerprint), &api.UnbarResponse{}
	if err := key.Check(); err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	_, err := a.changeAccess(ctx, config.Unbar(key, &response.WasBarred))
	return response, err
}

// changeAccess spreads the record even if the edit changed nothing, so that a repeated call confirms an earlier one.
func (a *admin) changeAccess(ctx context.Context, edit config.Edit) (config.Reach, error) {
	if err := a.update(ctx, edit); err != nil {
		return config.Reach{}, err
	}
	return config.Spread(ctx, a.book.View(), a.pool), nil
}

// withdrawAccess also waits until the nodes that did not confirm have stopped serving users. Without certificates
// nobody is judged, so there is nothing to wait for.
func (a *admin) withdrawAccess(ctx context.Context, edit config.Edit) (unconfirmed []uint32, pending bool, err error) {
	reach, err := a.changeAccess(ctx, edit)
	if err != nil {
		return nil, false, err
	}
	return meta.Convert[uint32](reach.Unconfirmed), auth.UserOf(ctx) != nil && !reach.AwaitLeases(ctx), nil
}
