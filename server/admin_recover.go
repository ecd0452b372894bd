package server

import (
	"errors"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/recovery"
	"github.com/shardd/shardd/internal/salvage"
)

// lossesPerResponse keeps a response small even with the longest keys.
const lossesPerResponse = 512

func (a *admin) Recover(request *api.RecoverRequest, stream api.Admin_RecoverServer) error {
	cluster, err := a.conn()
	if err != nil {
		return err
	}
	run := &recovery.Recovery{Book: a.book, Pool: a.pool, Cluster: cluster}
	var plan salvage.Plan
	if request.Apply {
		plan, err = run.Apply(stream.Context(), meta.Convert[meta.NodeID](request.WriteOff))
	} else {
		plan, err = run.Plan(stream.Context())
	}
	switch {
	case err != nil && run.Begun:
		return status.Error(codes.Unknown, err.Error())
	case err != nil:
		return status.Error(codes.Aborted, err.Error())
	}
	err = stream.Send(&api.RecoverResponse{WriteOff: meta.Convert[uint32](plan.WriteOff)})
	for page := range slices.Chunk(plan.Losses, lossesPerResponse) {
		err = errors.Join(err, stream.Send(&api.RecoverResponse{Losses: page}))
	}
	return err
}
