package server

import (
	"context"
	"errors"
	"math"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/cluster/config"
	"github.com/shardd/shardd/internal/cluster/peer"
	"github.com/shardd/shardd/internal/frontend/adminapi"
	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/monitor/survey"
	"github.com/shardd/shardd/internal/node"
	"github.com/shardd/shardd/internal/node/loop"
	"github.com/shardd/shardd/internal/rpc"
	"github.com/shardd/shardd/internal/wire"
)

// refreshTimeout is how long the system shard gets to answer before the node's copy of the record has to do.
const refreshTimeout = time.Second

// admin implements api.AdminServer.
type admin struct {
	api.UnimplementedAdminServer
	readiness
	pool     *peer.Pool
	surveyor *survey.Surveyor
}

func (a *admin) Hello(ctx context.Context, _ *api.HelloRequest) (*api.HelloResponse, error) {
	phase, view := a.phase(), a.book.View()
	hello := &api.HelloResponse{Phase: phase, ClusterName: view.Self.ClusterName, Protocol: view.Self.Protocol}
	if phase == api.HelloResponse_JOINING {
		hello.NotJoined = a.notJoined()
	}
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
	return a.surveyor.Take(stream.Context(), request, stream.Send)
}

func (a *admin) CheckStop(ctx context.Context, request *api.CheckStopRequest) (*api.CheckStopResponse, error) {
	if _, err := a.conn(); err != nil {
		return nil, err
	}
	return a.surveyor.CheckStop(ctx, request)
}

func (a *admin) Settings(ctx context.Context, _ *api.SettingsRequest) (*api.SettingsResponse, error) {
	newest, err := a.refresh(ctx)
	if err != nil {
		return nil, err
	}
	return &api.SettingsResponse{Settings: config.DescribeSettings(newest.Settings)}, nil
}

// refresh gives the newest cluster record, or the node's own copy if the system shard does not answer.
func (a *admin) refresh(ctx context.Context) (*wire.Cluster, error) {
	cluster, err := a.conn()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, min(refreshTimeout, rpc.Patience(ctx, refreshTimeout)))
	defer cancel()
	if newest, err := config.Read(ctx, cluster); err == nil {
		a.book.SetRecord(newest)
	}
	return a.book.View().Record, nil
}

func (a *admin) Set(ctx context.Context, request *api.SetRequest) (*api.SetResponse, error) {
	name, value := string(request.Name), string(request.Value)
	// A typing mistake is refused even while the system shard is down.
	if err := config.ParseSetting(config.DefaultSettings(), name, value); err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	return &api.SetResponse{}, a.update(ctx, config.Set(name, value))
}

func (a *admin) Decommission(ctx context.Context, request *api.DecommissionRequest) (*api.DecommissionResponse, error) {
	id := meta.NodeID(request.Node)
	// No member ever becomes active again, so the copy is enough to resume.
	if a.book.View().State(id) != wire.Member_ACTIVE {
		return &api.DecommissionResponse{}, nil
	}
	return &api.DecommissionResponse{}, a.update(ctx, config.Leave(id))
}

// update changes the cluster record, and has this node's answers show that at once. Its error is a gRPC status.
func (a *admin) update(ctx context.Context, edit config.Edit) error {
	cluster, err := a.conn()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, rpc.Patience(ctx, math.MaxInt64))
	defer cancel()
	changed, err := config.Update(ctx, cluster, edit)
	if err == nil {
		a.book.SetRecord(changed)
		return nil
	}
	if errors.As(err, &config.Refusal{}) {
		return status.Error(codes.InvalidArgument, err.Error())
	}
	code := codes.Aborted
	if errors.Is(err, kv.ErrUnknownOutcome) {
		code = codes.Unknown
	}
	return status.Errorf(code, "that needs the system shard: %s", kv.Reason(errors.Unwrap(err)))
}

func (a *admin) Compact(_ *api.CompactRequest, stream api.Admin_CompactServer) error {
	if _, err := a.conn(); err != nil {
		return err
	}
	return adminapi.CompactAll(stream.Context(), a.book.View().Members, a.pool, stream.Send)
}
