package server

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/record"
)

func (a *admin) Grants(ctx context.Context, _ *api.GrantsRequest) (*api.GrantsResponse, error) {
	newest, err := a.refresh(ctx)
	return &api.GrantsResponse{Grants: newest.GetGrants()}, err
}

func (a *admin) Grant(ctx context.Context, request *api.GrantRequest) (*api.GrantResponse, error) {
	_, err := a.changeGrants(ctx, request.Grant, record.Grant(request.Grant))
	return &api.GrantResponse{}, err
}

func (a *admin) Revoke(ctx context.Context, request *api.RevokeRequest) (response *api.RevokeResponse, err error) {
	response = &api.RevokeResponse{}
	response.Unconfirmed, err = a.changeGrants(ctx, request.Grant, record.Revoke(request.Grant, &response.Removed))
	return response, err
}

// changeGrants spreads the record even if the edit changed nothing, so that a repeated call confirms an earlier one.
func (a *admin) changeGrants(ctx context.Context, grant *api.Grant, edit record.Edit) (unconfirmed []uint32, err error) {
	if err := meta.CheckGrant(grant); err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	if err := a.update(ctx, edit); err != nil {
		return nil, err
	}
	return record.Spread(ctx, a.book.View(), a.pool), nil
}
