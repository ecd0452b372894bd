package client

import (
	"context"
	"fmt"
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/conn"
	"github.com/shardd/shardd/internal/meta"
)

// NodeID names a node, and prints as n1, n2 and so on. Ids are never reused.
type NodeID = meta.NodeID

// ShardID names a shard. Ids are never reused.
type ShardID = meta.ShardID

// Status sums up a cluster's health. Its counts of shards are of users' shards.
type Status struct {
	// Healthy means that every shard has a leader and all its replicas live, none waiting for a snapshot.
	Healthy bool
	// Nodes counts all nodes, and Live those that answer.
	Nodes, Live int
	// Shards counts all shards, Unavailable those that cannot serve, and UnderReplicated those that lack a replica.
	Shards, Unavailable, UnderReplicated int
	// CanLose is how many more nodes may fail, whichever they are, with every shard still available.
	CanLose int
	// Problems says in words what is wrong.
	Problems []string
}

// NodeState says whether a node takes part in the cluster.
type NodeState string

// The states of a node.
const (
	NodeLive NodeState = "live"
	NodeDown NodeState = "down"
)

// Node describes a member of the cluster.
type Node struct {
	ID                     NodeID
	Address, Zone, Version string
	State                  NodeState
	// Replicas counts the users' shards that the node holds, and Leaders those that it leads.
	Replicas, Leaders int
	// Bytes is the size of those replicas, and FreeBytes the room left on the node's disk.
	Bytes, FreeBytes int64
	// Elections counts those that the node has won since it started, and SentBytes what it has sent to other nodes.
	Elections, SentBytes int64
}

// Shard describes a range of keys and its replicas.
type Shard struct {
	ID    ShardID
	Range Range
	// Leader is 0 while there is none.
	Leader NodeID
	// Replicas are the nodes that vote, and Learners those that are catching up during a move. Both ascend.
	Replicas, Learners []NodeID
	// Bytes is the size of the stored keys and values, replaced versions included.
	Bytes int64
}

// Status reports the cluster's health. An unhealthy cluster is no error, as long as one node answers.
func (a *Admin) Status(ctx context.Context) (Status, error) {
	survey, err := a.conn.Survey(ctx, &api.SurveyRequest{Summary: true})
	if err != nil {
		return Status{}, err
	}
	health := survey.Health
	status := Status{
		Healthy:         health.GetHealthy(),
		Nodes:           len(survey.Nodes),
		Shards:          int(health.GetShards()),
		Unavailable:     int(health.GetUnavailable()),
		UnderReplicated: int(health.GetUnderReplicated()),
		CanLose:         int(health.GetCanLose()),
		Problems:        health.GetProblems(),
	}
	for _, node := range survey.Nodes {
		if node.Live {
			status.Live++
		}
	}
	return status, nil
}

// Nodes lists the cluster's members in order of id.
func (a *Admin) Nodes(ctx context.Context) ([]Node, error) {
	survey, err := a.conn.Survey(ctx, &api.SurveyRequest{Summary: true})
	if err != nil {
		return nil, err
	}
	nodes := make([]Node, len(survey.Nodes))
	for i, status := range survey.Nodes {
		nodes[i] = nodeFrom(status)
	}
	return nodes, nil
}

// Shards lists the shards that hold users' keys, in key order.
func (a *Admin) Shards(ctx context.Context) ([]Shard, error) {
	return a.shards(ctx, &api.SurveyRequest{})
}

// SystemShards lists the shards that hold the cluster's own records.
func (a *Admin) SystemShards(ctx context.Context) ([]Shard, error) {
	return a.shards(ctx, &api.SurveyRequest{Shard: uint64(meta.SystemShard)})
}

// Locate returns the shard that holds a key, or would hold it.
func (a *Admin) Locate(ctx context.Context, key string) (Shard, error) {
	if err := conn.CheckKey(key); err != nil {
		return Shard{}, fmt.Errorf("locate: %w", err)
	}
	shards, err := a.shards(ctx, &api.SurveyRequest{Key: []byte(key)})
	if err != nil {
		return Shard{}, err
	}
	for _, shard := range shards {
		if meta.Range(shard.Range).Contains(key) {
			return shard, nil
		}
	}
	return Shard{}, fmt.Errorf("locate %q: %w: no live node holds its shard; see shardctl nodes", key, ErrUnavailable)
}

// shards leaves out the system shard, unless the request names it.
func (a *Admin) shards(ctx context.Context, request *api.SurveyRequest) ([]Shard, error) {
	survey, err := a.conn.Survey(ctx, request)
	if err != nil {
		return nil, err
	}
	var shards []Shard
	for _, status := range survey.Shards {
		if shard := shardFrom(status); shard.ID != meta.SystemShard || shard.ID == ShardID(request.Shard) {
			shards = append(shards, shard)
		}
	}
	return shards, nil
}

func nodeFrom(status *api.NodeStatus) Node {
	node := Node{
		ID: NodeID(status.Id), Address: status.Address, Zone: status.Zone, Version: status.Version, State: NodeDown,
		Replicas: int(status.Replicas), Leaders: int(status.Leaders), Bytes: status.Bytes, FreeBytes: status.FreeBytes,
		Elections: int64(status.Elections), SentBytes: int64(status.SentBytes),
	}
	if status.Live {
		node.State = NodeLive
	}
	return node
}

func shardFrom(status *api.ShardStatus) Shard {
	descriptor := meta.DescriptorFrom(status.Route.GetShard())
	return Shard{
		ID:       descriptor.ID,
		Range:    Range(descriptor.Range),
		Leader:   NodeID(status.Route.GetLeader()),
		Replicas: nodesOf(slices.Concat(descriptor.Voters, descriptor.Outgoing)),
		Learners: nodesOf(descriptor.Learners),
		Bytes:    status.Bytes,
	}
}

func nodesOf(replicas []meta.ReplicaID) []NodeID {
	nodes := make([]NodeID, len(replicas))
	for i, id := range replicas {
		nodes[i] = id.Node()
	}
	slices.Sort(nodes)
	return slices.Compact(nodes)
}
