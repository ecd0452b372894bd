package adminapi

import (
	"errors"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/placement/recovery"
)

// itemsPerResponse keeps a response small even with the longest keys.
const itemsPerResponse = 256

// Recover plans an unsafe recovery from the loss of a majority, carries it out if asked to, and streams the plan.
func (s *Service) Recover(request *api.RecoverRequest, stream api.Admin_RecoverServer) error {
	if request.RollBackTo < 0 || request.RollBackTo != 0 && request.KeepWrites {
		return status.Error(codes.InvalidArgument, "a recovery either keeps every surviving write, or rolls back to a revision above zero")
	}
	cluster, err := s.Bootstrap.RequireConn()
	if err != nil {
		return err
	}
	run := &recovery.Run{Cluster: recoveryCluster{ctx: stream.Context(), book: s.Book, pool: s.Pool, conn: cluster}}
	var plan recovery.Plan
	if request.Apply {
		choice := recovery.Choice{KeepWrites: request.KeepWrites, RollBackTo: meta.Revision(request.RollBackTo)}
		plan, err = run.Apply(meta.Convert[meta.NodeID](request.WriteOff), choice)
	} else {
		plan, err = run.Plan()
	}
	switch {
	case err != nil && run.Begun:
		return status.Error(codes.Unknown, err.Error())
	case errors.Is(err, recovery.ErrChoice):
		return invalid(err)
	case err != nil:
		return status.Error(codes.Aborted, err.Error())
	}
	plan.Report.Etcd = s.Book.View().Record.GetEtcd()
	if request.Apply && plan.Report.Etcd {
		if plan.Report.LostLeases, err = cluster.MendLeases(stream.Context()); err != nil {
			return status.Errorf(codes.Unknown, "the shards are recovered, but the leases of their keys could not be checked: %v", err)
		}
	}
	for _, response := range responsesOf(plan) {
		if err := stream.Send(response); err != nil {
			return err
		}
	}
	return nil
}

// responsesOf cuts a plan into responses of bounded size.
func responsesOf(plan recovery.Plan) []*api.RecoverResponse {
	responses := []*api.RecoverResponse{{WriteOff: meta.Convert[uint32](plan.WriteOff), Transactions: plan.Report}}
	for page := range slices.Chunk(plan.Losses, itemsPerResponse) {
		responses = append(responses, &api.RecoverResponse{Losses: page})
	}
	for _, torn := range plan.Torn {
		for _, piece := range piecesOf(torn) {
			responses = append(responses, &api.RecoverResponse{Torn: []*api.TornTransaction{piece}})
		}
	}
	for page := range slices.Chunk(plan.UndoneKeys, itemsPerResponse) {
		responses = append(responses, &api.RecoverResponse{UndoneKeys: page})
	}
	return responses
}

// piecesOf cuts a torn transaction's keys into pieces of bounded size. All pieces but the first are marked as continued.
func piecesOf(torn *api.TornTransaction) (pieces []*api.TornTransaction) {
	if len(torn.Kept)+len(torn.Lost) <= itemsPerResponse {
		return []*api.TornTransaction{torn}
	}
	for page := range slices.Chunk(torn.Kept, itemsPerResponse) {
		pieces = append(pieces, &api.TornTransaction{Revision: torn.Revision, Kept: page, Continued: len(pieces) > 0})
	}
	for page := range slices.Chunk(torn.Lost, itemsPerResponse) {
		pieces = append(pieces, &api.TornTransaction{Revision: torn.Revision, Lost: page, Continued: true})
	}
	return pieces
}
