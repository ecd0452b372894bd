package client

import (
	"fmt"
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// shardView is a recent picture of one shard and of the nodes. It serves to refuse a hopeless change with a clear
// message; the shard's leader has the last word.
type shardView struct {
	shard  meta.Descriptor
	leader NodeID
	nodes  []*api.NodeStatus
}

func viewOf(survey *api.SurveyResponse, id ShardID) (shardView, error) {
	for _, status := range survey.Shards {
		if shard := meta.DescriptorFrom(status.Route.GetShard()); shard.ID == id {
			return shardView{shard: shard, leader: NodeID(status.Route.Leader), nodes: survey.Nodes}, nil
		}
	}
	return shardView{}, errNoShard(id)
}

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
	return v.checkLive(to)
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
