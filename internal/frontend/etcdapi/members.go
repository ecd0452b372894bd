package etcdapi

import (
	"context"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/frontend/auth"
	"github.com/shardd/shardd/internal/frontend/observe"
	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
)

const (
	// rollLife is for how long one survey of the nodes serves all callers, and rollTimeout is how long it may take.
	rollLife    = time.Second
	rollTimeout = 10 * time.Second
)

const adviceOnMembers = "a node joins with `shardd start --join`, and leaves with `shardctl decommission`"

// clusterService is open to a user with any grant, whom the Go client would be told the nodes' addresses too.
var clusterService = service{
	desc:      &pb.Cluster_ServiceDesc,
	server:    func(f *Front) any { return &clusterServer{front: f} },
	authorize: func(r auth.Rights, _ any) error { return r.OnAnyKey() },
	describe:  func(proto.Message) observe.Request { return observe.Request{Kind: observe.Inspection} },
	declined: map[string]string{
		"MemberAdd": adviceOnMembers, "MemberRemove": adviceOnMembers, "MemberPromote": adviceOnMembers,
		"MemberUpdate": "restart the node with another --advertise",
	},
}

// roll is what a survey has found of the nodes.
type roll struct {
	live []*api.NodeStatus
	// leader leads the system shard, and so has the revision counter. It is 0 if no node does.
	leader meta.NodeID
	err    error
}

func newRollCall(survey func(context.Context, *api.SurveyRequest, func(*api.SurveyResponse) error) error) *flow.Memo[roll] {
	return flow.NewMemo(func() (found roll, keep time.Duration) {
		ctx, cancel := context.WithTimeout(context.Background(), rollTimeout)
		defer cancel()
		found.err = survey(ctx, &api.SurveyRequest{Shard: uint64(meta.SystemShard)}, func(response *api.SurveyResponse) error {
			for _, node := range response.Nodes {
				if node.Live {
					found.live = append(found.live, node)
				}
			}
			for _, shard := range response.Shards {
				found.leader = meta.NodeID(shard.Route.GetLeader())
			}
			return nil
		})
		return found, rollLife
	})
}

// roll gives a recent survey. The node must be a member.
func (f *Front) roll(ctx context.Context) (roll, error) {
	found, err := f.rollCall.Get(ctx)
	if err != nil {
		return found, err
	}
	return found, found.err
}

type clusterServer struct {
	pb.UnimplementedClusterServer
	front *Front
}

// MemberList lists the live nodes. As in etcd, its header has no revision.
func (s *clusterServer) MemberList(ctx context.Context, _ *pb.MemberListRequest) (*pb.MemberListResponse, error) {
	return once(ctx, s.front, func(ctx context.Context, _ *kv.Conn) (*pb.MemberListResponse, error) {
		found, err := s.front.roll(ctx)
		scheme := "http://"
		if s.front.cfg.Secure {
			scheme = "https://"
		}
		response := &pb.MemberListResponse{Header: s.front.header(0)}
		for _, node := range found.live {
			urls := []string{scheme + node.Address}
			response.Members = append(response.Members, &pb.Member{
				ID: uint64(node.Id), Name: meta.NodeID(node.Id).String(), PeerURLs: urls, ClientURLs: urls,
			})
		}
		return response, err
	})
}
