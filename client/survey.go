package client

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
)

// NodeID names a node, and prints as n1, n2 and so on. Ids are never reused.
type NodeID = meta.NodeID

// ShardID names a shard. Ids are never reused.
type ShardID = meta.ShardID

// Status sums up a cluster's health. Its counts of shards are of users' shards.
type Status struct {
	// Healthy means that every shard has a leader and as many replicas as it should, none of them down, cut off from
	// another or waiting for a snapshot, and, given three zones, no majority in one. A move or a merge in progress is no ill health.
	Healthy bool
	// Nodes counts the nodes that are not retired, and Live those that answer or whose heartbeats arrive.
	Nodes, Live int
	// Shards counts all shards, Unavailable those that cannot serve, and UnderReplicated those that lack a replica.
	Shards, Unavailable, UnderReplicated int
	// UnknownRanges counts the ranges of keys on no node that answered. Nobody can tell how many shards they have, so each
	// counts as one, and those three figures are lower bounds.
	UnknownRanges int
	// CutOff says that the answer is from a node that is out of touch with at least half. They may be down, or serving
	// behind a partition.
	CutOff bool
	// CanLose is how many more nodes may fail, whichever they are, with every shard still available.
	CanLose int
	// Etcd says that the cluster was founded to serve etcd's API.
	Etcd bool
	// Version is the cluster's. It rises once every node runs a newer release, and NotUpgraded is those that are yet to.
	Version     int
	NotUpgraded []NodeID
	// OldestRevision is the oldest at which every key can be read, or 0 if no history has been dropped. OldestTime is when
	// the cluster had that revision, and is zero if it cannot tell. A single range may reach further back.
	OldestRevision int64
	OldestTime     time.Time
	// Problems says in words what is wrong. A healthy cluster may have some too, such as a disk that is nearly full,
	// or a restore that has not finished.
	Problems []string
}

// NodeState says whether a node takes part in the cluster.
type NodeState string

// The states of a node.
const (
	NodeLive NodeState = "live"
	NodeDown NodeState = "down"
	// NodeLeaving is being decommissioned, whether it is live or down.
	NodeLeaving NodeState = "leaving"
	// NodeRetired has been decommissioned, and can never take part again.
	NodeRetired NodeState = "retired"
)

// Node describes a member of the cluster.
type Node struct {
	ID                     NodeID
	Address, Zone, Version string
	State                  NodeState
	// Answered is false for a node that could not be asked. Of its figures only Replicas and Bytes are then known,
	// from the other nodes. With Partial it may hold shards that they know nothing of, and those two are lower bounds.
	Answered, Partial bool
	// Replicas counts the users' shards that the node holds, and Leaders those that it leads.
	Replicas, Leaders int
	// Bytes is what is live in those replicas: the keys and values, with the versions that the history keeps.
	Bytes int64
	// UsedBytes is what the node's directory takes on its disk, and FreeBytes the room left there.
	UsedBytes, FreeBytes int64
	// Full says that the shards with a replica on the node refuse new writes, with [ErrNoSpace].
	// That begins when FreeBytes falls below ReserveBytes.
	Full         bool
	ReserveBytes int64
	// Load is the calls a second on the shards that it leads.
	Load int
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
	// Load is calls a second, smoothed over a few.
	Load int
	// HottestKey gets the most of those calls. It is empty if no key stands out.
	HottestKey string
}

// Status reports the cluster's health. An unhealthy cluster is no error, as long as one node answers.
func (a *Admin) Status(ctx context.Context) (Status, error) {
	survey, err := a.conn.Admin.Survey(ctx, &api.SurveyRequest{Summary: true})
	if err != nil {
		return Status{}, err
	}
	health := survey.Health
	status := Status{
		Healthy:         health.GetHealthy(),
		Shards:          int(health.GetShards()),
		Unavailable:     int(health.GetUnavailable()),
		UnderReplicated: int(health.GetUnderReplicated()),
		CanLose:         int(health.GetCanLose()),
		Version:         int(health.GetVersion()),
		NotUpgraded:     meta.Convert[NodeID](health.GetNotUpgraded()),
		UnknownRanges:   int(health.GetUnknownRanges()),
		CutOff:          health.GetCutOff(),
		Etcd:            health.GetEtcd(),
		Problems:        health.GetProblems(),
	}
	for _, node := range survey.Nodes {
		if node.Membership != api.NodeStatus_RETIRED {
			status.Nodes++
		}
		if node.Live {
			status.Live++
		}
		if node.OldestRevision > status.OldestRevision {
			status.OldestRevision, status.OldestTime = node.OldestRevision, timeOf(node.OldestTime)
		}
	}
	return status, nil
}

// Nodes lists the cluster's members in order of id, the retired ones too.
func (a *Admin) Nodes(ctx context.Context) ([]Node, error) {
	survey, err := a.conn.Admin.Survey(ctx, &api.SurveyRequest{Summary: true})
	return convertAll(survey.GetNodes(), err, nodeFrom)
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
	if err := kv.CheckKey(key); err != nil {
		return Shard{}, fmt.Errorf("locate: %w", err)
	}
	view, err := a.viewAt(ctx, key)
	if err != nil {
		return Shard{}, fmt.Errorf("locate %q: %w", key, err)
	}
	return shardFrom(view.status), nil
}

// shards lists the shards of a survey. It leaves out the system shard, unless the request names that.
func (a *Admin) shards(ctx context.Context, request *api.SurveyRequest) ([]Shard, error) {
	survey, err := a.conn.Admin.Survey(ctx, request)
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
	return Node{
		ID: NodeID(status.Id), Address: status.Address, Zone: status.Zone, Version: status.Version, State: stateOf(status),
		Replicas: int(status.Replicas), Leaders: int(status.Leaders), Bytes: status.Bytes, FreeBytes: status.FreeBytes,
		UsedBytes: status.UsedBytes, Full: status.Full, ReserveBytes: status.ReserveBytes,
		Answered: status.Live && !status.Unreached, Partial: status.Partial,
		Load: int(status.Load), Elections: int64(status.Elections), SentBytes: int64(status.SentBytes),
	}
}

func stateOf(status *api.NodeStatus) NodeState {
	switch {
	case status.Membership == api.NodeStatus_RETIRED:
		return NodeRetired
	case status.Membership == api.NodeStatus_LEAVING:
		return NodeLeaving
	case status.Live:
		return NodeLive
	default:
		return NodeDown
	}
}

func shardFrom(status *api.ShardStatus) Shard {
	descriptor := meta.DescriptorFrom(status.Route.GetShard())
	return Shard{
		ID:         descriptor.ID,
		Range:      Range(descriptor.Range),
		Leader:     NodeID(status.Route.GetLeader()),
		Replicas:   nodesOf(slices.Concat(descriptor.Voters, descriptor.Outgoing)),
		Learners:   nodesOf(descriptor.Learners),
		Bytes:      status.Bytes,
		Load:       int(status.Load),
		HottestKey: string(status.HottestKey),
	}
}

// nodesOf lists the nodes of some replicas, in order and each once.
func nodesOf(replicas []meta.ReplicaID) []NodeID {
	nodes := mapped(replicas, meta.ReplicaID.Node)
	slices.Sort(nodes)
	return slices.Compact(nodes)
}

// StopCheck says whether some nodes can be stopped.
type StopCheck struct {
	// Safe means that every shard has a leader, and a majority of working replicas on the other nodes.
	// It holds for the moment of asking, and reserves nothing.
	Safe bool
	// Nodes are those that were meant, in order.
	Nodes []NodeID
	// Obstacles say in words why it is not safe.
	Obstacles []string
}

// CheckStop asks whether every shard would stay available if some nodes were stopped together. A name is a node's id,
// address or host, or a zone, and one that is none of these is an [ErrInvalid]. Any user may ask, even one with no grant.
func (a *Admin) CheckStop(ctx context.Context, names ...string) (StopCheck, error) {
	target := func(name string) *api.CheckStopRequest_Target {
		return &api.CheckStopRequest_Target{Name: []byte(name)}
	}
	request := &api.CheckStopRequest{Targets: mapped(names, target)}
	response, err := a.conn.Admin.CheckStop(ctx, request)
	if errors.Is(err, ErrInvalid) {
		if resolved := resolveTargets(ctx, request.Targets); resolved {
			response, err = a.conn.Admin.CheckStop(ctx, request)
		}
	}
	if err != nil {
		return StopCheck{}, err
	}
	return StopCheck{Safe: response.Safe, Nodes: meta.Convert[NodeID](response.Nodes), Obstacles: response.Obstacles}, nil
}

// resolveTargets adds the addresses that names stand for on this machine, and reports whether there are any.
func resolveTargets(ctx context.Context, targets []*api.CheckStopRequest_Target) (resolved bool) {
	for _, target := range targets {
		host, port, err := net.SplitHostPort(string(target.Name))
		if err != nil {
			continue
		}
		addresses, _ := net.DefaultResolver.LookupHost(ctx, host) // a name that does not resolve matches no node
		for _, address := range addresses {
			target.Addresses = append(target.Addresses, net.JoinHostPort(address, port))
			resolved = true
		}
	}
	return resolved
}
