package client

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/router"
)

// Admin inspects and changes the cluster itself, as shardctl does. Any one live node can answer its questions.
type Admin struct{ conn *kv.Conn }

// Admin returns the administrative side of the client. It works until the client is closed.
func (c *Client) Admin() *Admin { return &Admin{conn: c.conn} }

// Split makes each key the start of a shard. The keys may come in any order, and one that starts a shard already is no
// error, so a Split that failed is safe to repeat. No data is copied, and calls go on meanwhile.
// The boundaries stay until [Admin.Merge] removes them.
func (a *Admin) Split(ctx context.Context, keys ...string) error {
	return a.conn.Bulk.Split(ctx, keys)
}

// Move takes a shard's replica from one node to another, and returns when that is done. The new replica catches up
// before it replaces the old one, so the shard serves throughout. A move that has begun goes on if ctx ends.
//
// Except to repair it, the cluster then leaves the shard where it is for an hour.
//
// It is [ErrInvalid] unless from has a replica and to has none and is not leaving, and [ErrUnavailable] if to is down.
func (a *Admin) Move(ctx context.Context, shard ShardID, from, to NodeID) error {
	view, err := a.view(ctx, shard)
	if err == nil {
		err = view.checkMove(from, to)
	}
	if err == nil {
		err = a.conn.Do(ctx, &router.MoveOp{Shard: view.shard, From: from, To: to})
	}
	return kv.Prefixed(fmt.Sprintf("move shard %d from %v to %v", shard, from, to), err)
}

// Transfer makes a node the leader of a shard, and returns once it leads.
//
// It is [ErrInvalid] unless the node has a replica, and [ErrUnavailable] if it is down.
func (a *Admin) Transfer(ctx context.Context, shard ShardID, to NodeID) error {
	view, err := a.view(ctx, shard)
	if err == nil {
		err = view.checkTransfer(to)
	}
	if err == nil {
		err = a.conn.Do(ctx, &router.TransferOp{Shard: view.shard, To: to})
	}
	return kv.Prefixed(fmt.Sprintf("transfer shard %d to %v", shard, to), err)
}

// Setting is one of the cluster's settings. Its values are as people write them, such as 256MiB, 5m or on.
type Setting struct{ Name, Value, Default, Meaning string }

// Settings lists every setting. While the system shard is down it gives the copy that some node keeps.
func (a *Admin) Settings(ctx context.Context) ([]Setting, error) {
	settings, err := a.conn.Admin.Settings(ctx)
	return convertAll(settings, err, func(s *api.Setting) Setting {
		return Setting{Name: s.Name, Value: s.Value, Default: s.Default, Meaning: s.Meaning}
	})
}

// Set changes a setting for the whole cluster, which then acts on it in its own time.
//
// It is [ErrInvalid] for an unknown name, a value out of range, or more replicas than there are nodes to hold them.
func (a *Admin) Set(ctx context.Context, name, value string) error {
	_, err := kv.Order(ctx, a.conn.Admin, kv.Once, api.AdminClient.Set, &api.SetRequest{Name: []byte(name), Value: []byte(value)})
	return kv.Prefixed("change a setting", err)
}

// shardView is a recent picture of one shard and of the nodes. It serves to refuse a change that cannot work at once, with
// ErrInvalid and the choices that would work. The shard's leader checks again, and has the last word.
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

// viewAt returns a view of the shard that holds a key. Some shard always does, so viewAt waits for one of that shard's
// nodes to answer.
func (a *Admin) viewAt(ctx context.Context, key string) (view shardView, err error) {
	_, err = kv.Retry(ctx, func() (time.Duration, error) {
		view, err = a.viewOf(ctx, &api.SurveyRequest{Key: []byte(key)}, errNoHolder)
		if !errors.Is(err, errNoHolder) {
			return kv.Stop, err
		}
		return 50 * time.Millisecond, err
	})
	return view, err
}

// viewOf returns a view of the first shard in a survey, or the error absent if there is none.
func (a *Admin) viewOf(ctx context.Context, request *api.SurveyRequest, absent error) (shardView, error) {
	survey, err := a.conn.Admin.Survey(ctx, request)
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

// holders lists the nodes that have a replica of the shard, voting or not.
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
