package client

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/meta"
)

// shardView is a recent picture of one shard and of the nodes. It serves to refuse a hopeless change with a clear
// message; the shard's leader has the last word.
type shardView struct {
	shard  meta.Descriptor
	status *api.ShardStatus
	nodes  []*api.NodeStatus
}

func (a *Admin) view(ctx context.Context, id ShardID) (shardView, error) {
	if id == 0 { // A survey takes 0 for every shard.
		return shardView{}, errNoShard(id)
	}
	return a.viewOf(ctx, &api.SurveyRequest{Shard: uint64(id)}, errNoShard(id))
}

var errNoHolder = fmt.Errorf("%w: no live node holds the shard; see shardctl nodes", ErrUnavailable)

// viewAt is of the shard that holds a key. Some shard always does, so it waits for one of that shard's nodes to answer.
func (a *Admin) viewAt(ctx context.Context, key string) (shardView, error) {
	const pause = 50 * time.Millisecond
	for {
		view, err := a.viewOf(ctx, &api.SurveyRequest{Key: []byte(key)}, errNoHolder)
		if !errors.Is(err, errNoHolder) || !flow.Sleep(ctx, pause) {
			return view, err
		}
	}
}

func (a *Admin) viewOf(ctx context.Context, request *api.SurveyRequest, absent error) (shardView, error) {
	survey, err := a.conn.Survey(ctx, request)
	if err != nil {
		return shardView{}, err
	}
	if len(survey.Shards) == 0 {
		return shardView{}, absent
	}
	status := survey.Shards[0]
	return shardView{shard: meta.DescriptorFrom(status.Route.GetShard()), status: status, nodes: survey.Nodes}, nil
}

func (v shardView) led() bool { return v.status.GetRoute().GetLeader() != 0 }

func errNoShard(id ShardID) error {
	return fmt.Errorf("%w: no live node holds a shard %d; shardctl shards lists them", ErrInvalid, id)
}

func (v shardView) checkMove(from, to NodeID) error {
	if _, err := v.node(from); err != nil {
		return err
	}
	_, leaving := v.shard.ReplicaOn(from)
	_, taken := v.shard.ReplicaOn(to)
	// Asking again for a move that is under way waits for it.
	resumed := v.shard.Moving() && v.shard.Leaving.Node() == from && from != to
	switch {
	case taken && !resumed:
		return fmt.Errorf("%w: %v already has a replica; choose a node other than %v", ErrInvalid, to, v.holders())
	case !leaving:
		return fmt.Errorf("%w: %v has no replica to move; they are on %v", ErrInvalid, from, v.holders())
	}
	return v.checkTarget(to)
}

// checkTarget says why a node cannot be given a replica, if it cannot.
func (v shardView) checkTarget(id NodeID) error {
	if node, err := v.node(id); err == nil && node.Membership != api.NodeStatus_ACTIVE {
		return fmt.Errorf("%w: %v is %s; choose another node", ErrInvalid, id, stateOf(node))
	}
	return v.checkLive(id)
}

func (v shardView) checkTransfer(to NodeID) error {
	if _, err := v.node(to); err != nil {
		return err
	}
	if voters := nodesOf(v.shard.Voters); !slices.Contains(voters, to) {
		return fmt.Errorf("%w: %v has no voting replica; choose one of %v, or move a replica there first", ErrInvalid, to, voters)
	}
	return v.checkLive(to)
}

func (v shardView) holders() []NodeID { return nodesOf(v.shard.Replicas()) }

func (v shardView) checkLive(id NodeID) error {
	node, err := v.node(id)
	if err == nil && !node.Live {
		return fmt.Errorf("%w: %v is down; restart it, or choose another node", ErrUnavailable, id)
	}
	return err
}

func (v shardView) node(id NodeID) (*api.NodeStatus, error) {
	for _, node := range v.nodes {
		if NodeID(node.Id) == id {
			return node, nil
		}
	}
	return nil, fmt.Errorf("%w: there is no node %v; shardctl nodes lists them", ErrInvalid, id)
}
