package adminapi

import (
	"context"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/cluster/config"
	"github.com/shardd/shardd/internal/frontend/auth"
	"github.com/shardd/shardd/internal/meta"
)

// Grants lists the grants, those that are withheld included.
func (s *Service) Grants(ctx context.Context, _ *api.GrantsRequest) (*api.GrantsResponse, error) {
	newest, err := s.refresh(ctx)
	return &api.GrantsResponse{Grants: newest.GetGrants()}, err
}

// Grant gives a user a right on a prefix.
func (s *Service) Grant(ctx context.Context, request *api.GrantRequest) (*api.GrantResponse, error) {
	if err := meta.CheckGrant(request.Grant); err != nil {
		return nil, invalid(err)
	}
	_, err := s.changeAccess(ctx, config.Grant(request.Grant))
	return &api.GrantResponse{}, err
}

// Revoke takes a right on a prefix from a user, and waits until no node can still honour it.
func (s *Service) Revoke(ctx context.Context, request *api.RevokeRequest) (response *api.RevokeResponse, err error) {
	if err := meta.CheckGrant(request.Grant); err != nil {
		return nil, invalid(err)
	}
	response = &api.RevokeResponse{}
	response.Unconfirmed, response.Pending, err = s.withdrawAccess(ctx, config.Revoke(request.Grant, &response.Removed))
	return response, err
}

// Reinstate puts in force the grants that a restore or an unsafe recovery has withheld from some users.
func (s *Service) Reinstate(ctx context.Context, request *api.ReinstateRequest) (*api.ReinstateResponse, error) {
	response := &api.ReinstateResponse{}
	_, err := s.changeAccess(ctx, config.Reinstate(request.Users, &response.Reinstated))
	return response, err
}

// Bars lists the barred certificates.
func (s *Service) Bars(ctx context.Context, _ *api.BarsRequest) (*api.BarsResponse, error) {
	newest, err := s.refresh(ctx)
	return &api.BarsResponse{Barred: newest.GetBarred()}, err
}

// Bar shuts a certificate out of the cluster, and waits until no node can still accept it.
func (s *Service) Bar(ctx context.Context, request *api.BarRequest) (response *api.BarResponse, err error) {
	if err := meta.CheckCertificate(request.Certificate); err != nil {
		return nil, invalid(err)
	}
	if err := config.CheckUnused(ctx, s.Book.View(), s.Pool, meta.Fingerprint(request.Certificate.Fingerprint)); err != nil {
		return nil, invalid(err)
	}
	var callers meta.Fingerprint
	if user := auth.UserOf(ctx); user != nil {
		callers = user.Key
	}
	response = &api.BarResponse{}
	response.Unconfirmed, response.Pending, err = s.withdrawAccess(ctx, config.Bar(request.Certificate, callers))
	return response, err
}

// Unbar lets a barred certificate in again.
func (s *Service) Unbar(ctx context.Context, request *api.UnbarRequest) (*api.UnbarResponse, error) {
	key, response := meta.Fingerprint(request.Fingerprint), &api.UnbarResponse{}
	if err := key.Check(); err != nil {
		return nil, invalid(err)
	}
	_, err := s.changeAccess(ctx, config.Unbar(key, &response.WasBarred))
	return response, err
}

// changeAccess edits the cluster record and broadcasts it to the members. It broadcasts even if the edit changed nothing,
// so that a repeated call confirms an earlier one.
func (s *Service) changeAccess(ctx context.Context, edit config.Edit) (config.Delivery, error) {
	if err := s.update(ctx, edit); err != nil {
		return config.Delivery{}, err
	}
	return config.Broadcast(ctx, s.Book.View(), s.Pool), nil
}

// withdrawAccess is changeAccess for an edit that takes access away. It also waits until the leases of the members that
// did not confirm have run out, and reports pending if it could not. A cluster without certificates authorizes nobody, so
// there is nothing to wait for.
func (s *Service) withdrawAccess(ctx context.Context, edit config.Edit) (unconfirmed []uint32, pending bool, err error) {
	delivery, err := s.changeAccess(ctx, edit)
	if err != nil {
		return nil, false, err
	}
	return meta.Convert[uint32](delivery.Unconfirmed), auth.UserOf(ctx) != nil && !delivery.AwaitLeases(ctx), nil
}
