package server

import (
	"context"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/loop"
	"github.com/shardd/shardd/internal/node"
	"github.com/shardd/shardd/internal/peer"
	"github.com/shardd/shardd/internal/survey"
)

// admin implements api.AdminServer.
type admin struct {
	api.UnimplementedAdminServer
	standing
	pool *peer.Pool
}

func (a *admin) Hello(ctx context.Context, _ *api.HelloRequest) (*api.HelloResponse, error) {
	phase, view := a.phase(), a.book.View()
	hello := &api.HelloResponse{Phase: phase, ClusterName: view.Self.ClusterName}
	if phase != api.HelloResponse_MEMBER {
		return hello, nil
	}
	clock, err := loop.Ask(ctx, a.inbox, (*node.Node).Clock)
	if err != nil {
		return nil, err
	}
	hello.ClusterId, hello.Node, hello.Nodes, hello.Clock = view.Self.ClusterId, view.Self.Node, view.Nodes(), int64(clock)
	return hello, nil
}

func (a *admin) Init(ctx context.Context, request *api.InitRequest) (*api.InitResponse, error) {
	return a.bootstrap.Init(ctx, int(request.Replicas))
}

func (a *admin) Survey(request *api.SurveyRequest, stream api.Admin_SurveyServer) error {
	if _, err := a.conn(); err != nil {
		return err
	}
	return survey.Take(stream.Context(), a.pool, a.book.View().Members, request, stream.Send)
}
