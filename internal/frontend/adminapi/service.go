package adminapi

import (
	"context"
	"errors"
	"math"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/cluster/bootstrap"
	"github.com/shardd/shardd/internal/cluster/config"
	"github.com/shardd/shardd/internal/cluster/peer"
	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/monitor/activity"
	"github.com/shardd/shardd/internal/monitor/survey"
	"github.com/shardd/shardd/internal/node"
	"github.com/shardd/shardd/internal/node/loop"
	"github.com/shardd/shardd/internal/rpc"
	"github.com/shardd/shardd/internal/wire"
)

// refreshTimeout is how long a read of the system shard may take before the node's own copy of the record is used.
const refreshTimeout = time.Second

// Service implements api.AdminServer. The calls are documented in admin.proto.
type Service struct {
	api.UnimplementedAdminServer
	Bootstrap *bootstrap.Bootstrap
	Book      *peer.AddressBook
	Pool      *peer.Pool
	Inbox     *loop.Inbox
	Surveyor  *survey.Surveyor
}

// Hello tells a client how far the node has got in joining a cluster and, for a member, which nodes the cluster has.
func (s *Service) Hello(ctx context.Context, _ *api.HelloRequest) (*api.HelloResponse, error) {
	phase, view := s.Bootstrap.Phase(), s.Book.View()
	hello := &api.HelloResponse{Phase: phase, ClusterName: view.Self.ClusterName, Protocol: view.Self.Protocol}
	if phase == api.HelloResponse_JOINING {
		hello.NotJoined = s.Bootstrap.NotJoined()
	}
	if phase != api.HelloResponse_MEMBER {
		return hello, nil
	}
	clock, err := loop.Ask(ctx, s.Inbox, (*node.Node).Clock)
	if err != nil {
		return nil, err
	}
	hello.ClusterId, hello.Node = view.Self.ClusterId, view.Self.Node
	hello.Nodes = view.Nodes()
	hello.Clock = int64(clock)
	hello.Etcd = view.Record.GetEtcd()
	return hello, nil
}

// Init founds the cluster, or says what it is waiting for.
func (s *Service) Init(ctx context.Context, request *api.InitRequest) (*api.InitResponse, error) {
	return s.Bootstrap.Init(ctx, request)
}

// Survey streams the state of the nodes and shards, as the members report it.
func (s *Service) Survey(request *api.SurveyRequest, stream api.Admin_SurveyServer) error {
	if _, err := s.Bootstrap.RequireConn(); err != nil {
		return err
	}
	return s.Surveyor.Take(stream.Context(), request, stream.Send)
}

// CheckStop says whether every shard would stay available if some nodes were stopped.
func (s *Service) CheckStop(ctx context.Context, request *api.CheckStopRequest) (*api.CheckStopResponse, error) {
	if _, err := s.Bootstrap.RequireConn(); err != nil {
		return nil, err
	}
	return s.Surveyor.CheckStop(ctx, request)
}

// RevisionAt finds the revision that the cluster had at a time, by this node's record of its clocks.
func (s *Service) RevisionAt(ctx context.Context, request *api.RevisionAtRequest) (*api.RevisionAtResponse, error) {
	if _, err := s.Bootstrap.RequireConn(); err != nil {
		return nil, err
	}
	if request.Ago < 0 || request.Ago != 0 && request.Time != nil {
		return nil, status.Error(codes.InvalidArgument, "give either a time, or a positive length of time before the present")
	}
	return loop.Ask(ctx, s.Inbox, func(n *node.Node) *api.RevisionAtResponse { return n.RevisionAt(request) })
}

// Top adds up what callers have lately asked of all members.
func (s *Service) Top(ctx context.Context, request *api.TopRequest) (*api.TopResponse, error) {
	if _, err := s.Bootstrap.RequireConn(); err != nil {
		return nil, err
	}
	return activity.Top(ctx, s.Book.View(), s.Pool, request)
}

// Settings lists the cluster's settings.
func (s *Service) Settings(ctx context.Context, _ *api.SettingsRequest) (*api.SettingsResponse, error) {
	newest, err := s.refresh(ctx)
	if err != nil {
		return nil, err
	}
	return &api.SettingsResponse{Settings: config.DescribeSettings(newest.Settings)}, nil
}

// refresh gives the newest cluster record, or the node's own copy if the system shard does not answer.
func (s *Service) refresh(ctx context.Context) (*wire.Cluster, error) {
	cluster, err := s.Bootstrap.RequireConn()
	if err != nil {
		return nil, err
	}
	ctx, cancel := rpc.WithTimeoutAtMost(ctx, refreshTimeout)
	defer cancel()
	config.Refresh(ctx, cluster, s.Book)
	return s.Book.View().Record, nil
}

// Set changes one setting.
func (s *Service) Set(ctx context.Context, request *api.SetRequest) (*api.SetResponse, error) {
	name, value := string(request.Name), string(request.Value)
	// A typing mistake is refused even while the system shard is down.
	if err := config.ParseSetting(config.DefaultSettings(), name, value); err != nil {
		return nil, invalid(err)
	}
	return &api.SetResponse{}, s.update(ctx, config.Set(name, value))
}

// Decommission marks a member as leaving. Placement then moves its replicas away and retires it.
func (s *Service) Decommission(ctx context.Context, request *api.DecommissionRequest) (*api.DecommissionResponse, error) {
	id := meta.NodeID(request.Node)
	// No member ever becomes active again, so the node's copy of the record is enough to recognise a repeated call.
	if s.Book.View().State(id) != wire.Member_ACTIVE {
		return &api.DecommissionResponse{}, nil
	}
	return &api.DecommissionResponse{}, s.update(ctx, config.Leave(id))
}

// update changes the cluster record, and stores the result in the address book so that this node's answers show the change
// at once. The error is a gRPC status.
func (s *Service) update(ctx context.Context, edit config.Edit) error {
	cluster, err := s.Bootstrap.RequireConn()
	if err != nil {
		return err
	}
	ctx, cancel := rpc.WithTimeoutAtMost(ctx, math.MaxInt64)
	defer cancel()
	changed, err := config.Update(ctx, cluster, edit)
	if err == nil {
		s.Book.SetRecord(changed)
		return nil
	}
	if errors.As(err, &config.Refusal{}) {
		return invalid(err)
	}
	code := codes.Aborted
	if errors.Is(err, kv.ErrUnknownOutcome) {
		code = codes.Unknown
	}
	return status.Errorf(code, "that needs the system shard: %s", kv.Reason(errors.Unwrap(err)))
}

// invalid is the status for a request that is refused for its content.
func invalid(cause error) error { return status.Error(codes.InvalidArgument, cause.Error()) }

// maxMarkBytes is ample for a mark's two ids.
const maxMarkBytes = 256 + 2*meta.MaxBoundBytes

// LastRestore reads the mark of the last restore. A caller that only asks whether one is unfinished is answered from the
// node's copy of the record if the system shard is slow or down.
func (s *Service) LastRestore(ctx context.Context, request *api.LastRestoreRequest) (*api.RestoreMark, error) {
	cluster, err := s.Bootstrap.RequireConn()
	if err != nil {
		return nil, err
	}
	if request.GetOnlyUnfinished() {
		var cancel context.CancelFunc
		ctx, cancel = rpc.WithTimeoutAtMost(ctx, refreshTimeout)
		defer cancel()
	}
	mark, err := config.LastRestore(ctx, cluster)
	switch {
	case errors.Is(err, config.ErrBadMark):
		return nil, status.Error(codes.DataLoss, err.Error())
	case err != nil && request.GetOnlyUnfinished():
		return config.UnfinishedRestore(s.Book.View().Record), nil
	case err != nil:
		return nil, errNoSystemShard(err)
	}
	return mark, nil
}

func errNoSystemShard(cause error) error {
	return status.Errorf(codes.Unavailable, "that needs the system shard: %s", kv.Reason(cause))
}

// MarkRestore replaces the mark if it still has the request's revision, and returns the mark that is then stored.
func (s *Service) MarkRestore(ctx context.Context, mark *api.RestoreMark) (*api.RestoreMark, error) {
	cluster, err := s.Bootstrap.RequireConn()
	if err != nil {
		return nil, err
	}
	if mark.Revision < 0 || mark.SizeVT() > maxMarkBytes {
		return nil, status.Error(codes.InvalidArgument, "a restore's mark has two short ids, a range of keys, and a revision that is not negative")
	}
	if err := s.compactRestored(ctx, meta.Revision(mark.Compacted)); err != nil {
		return nil, err
	}
	newest, err := config.MarkRestore(ctx, cluster, mark)
	if err != nil {
		return nil, errNoSystemShard(err)
	}
	// Every reachable node learns of a restore before the restore stores a key. Heartbeats tell the others.
	s.Book.SetRecord(newest)
	config.Broadcast(ctx, s.Book.View(), s.Pool)
	return s.LastRestore(ctx, nil)
}
