package survey

import (
	"context"
	"net"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// CheckStop says whether every shard would stay available without some nodes. Its answer holds no keys.
func (s *Surveyor) CheckStop(ctx context.Context, request *api.CheckStopRequest) (*api.CheckStopResponse, error) {
	stopping, err := nodesNamed(presumeLive(s.book.View().Members), request.Targets)
	if err != nil {
		return nil, err
	}
	found, err := s.survey(ctx, &api.SurveyRequest{})
	if err != nil {
		return nil, err
	}
	return judgeStop(stopping, found.Nodes, found.Shards), nil
}

// nodesNamed resolves ids, addresses, hosts and zones to nodes. It takes all that each name could mean, so a zone that is
// called like a node errs on the safe side.
func nodesNamed(nodes []*api.NodeStatus, targets []*api.CheckStopRequest_Target) (ids []meta.NodeID, err error) {
	if len(targets) == 0 {
		return nil, status.Error(codes.InvalidArgument, "name a node or a zone")
	}
	for _, target := range targets {
		name, before := string(target.Name), len(ids)
		for _, n := range nodes {
			id := meta.NodeID(n.Id)
			host, _, _ := net.SplitHostPort(n.Address)
			if name != "" && slices.Contains([]string{id.String(), n.Address, host, n.Zone}, name) || slices.Contains(target.Addresses, n.Address) {
				ids = append(ids, id)
			}
		}
		if len(ids) == before {
			return nil, status.Errorf(codes.InvalidArgument,
				"there is no node or zone %.200q: give an id (such as n2), an address or a zone from 'shardctl nodes'", name)
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids), nil
}

// judgeStop decides whether some nodes can be stopped. It counts only on what the survey has seen to work, so whatever is
// unknown makes a stop unsafe.
func judgeStop(stopping []meta.NodeID, nodes []*api.NodeStatus, shards []*api.ShardStatus) *api.CheckStopResponse {
	now, after := indexNodes(nodes), nodesByID{}
	for id, n := range now {
		after[id] = proto.CloneOf(n)
		after[id].Live = answered(n) && !slices.Contains(stopping, id)
	}
	anyLinkBroken := brokenLinks(nodes).count > 0
	var unknown, leaderless, endangered nameList
	if !hasSystem(shards) {
		unknown.add(shardName(meta.SystemShard))
	}
	if len(gaps(shards)) > 0 {
		unknown.add("part of the key space")
	}
	for _, shard := range shards {
		desc := meta.DescriptorFrom(shard.Route.Shard)
		switch {
		case after.margin(shard, desc, anyLinkBroken) < 0:
			endangered.add(shardName(desc.ID))
		case !answered(now[meta.NodeID(shard.Route.Leader)]):
			// Only a leader knows which replicas have their data.
			leaderless.add(shardName(desc.ID))
		}
	}
	response := &api.CheckStopResponse{Nodes: meta.Convert[uint32](stopping)}
	if cutOff(nodes) {
		for _, n := range nodes {
			if n.Live {
				response.Minority = append(response.Minority, n.Id)
			}
		}
	}
	obstacles := slices.Concat(
		endangered.sentence("short of a working majority on the other nodes"),
		leaderless.sentence("without a leader that answers"),
		unknown.sentence("on no node that answers"))
	response.Safe = len(obstacles) == 0
	if !response.Safe {
		response.Obstacles = slices.Concat(absenceProblems(nodes), obstacles)
	}
	return response
}

// departureOf counts what a leaving node still holds, and names what keeps it from being retired. It goes by the shards'
// descriptors, since the node may be dead.
func departureOf(leaver meta.NodeID, nodes []*api.NodeStatus, shards []*api.ShardStatus, replicas int) *api.Departure {
	known, targets, departure := indexNodes(nodes), moveTargets(nodes), &api.Departure{}
	var lost, stuck, leaderless, stranded nameList
	if !hasSystem(shards) {
		lost.add(shardName(meta.SystemShard))
	}
	// Nobody can tell whether these ranges were on the node, so the node cannot be retired.
	for _, gap := range gaps(shards) {
		lost.add("the range " + gap.String())
	}
	for _, shard := range shards {
		desc := meta.DescriptorFrom(shard.Route.Shard)
		_, held := desc.ReplicaOn(leaver)
		if held {
			departure.Replicas++
			departure.Bytes += shard.Bytes
		}
		switch {
		// A node is retired only when every shard has a leader to say that the node has no replica of it.
		case !known.hasMajority(desc):
			stuck.add(shardName(desc.ID))
		case shard.Route.Leader == 0:
			leaderless.add(shardName(desc.ID))
		case held && !desc.Moving() && len(desc.Voters) <= replicas && lacksTarget(shard, desc, targets):
			stranded.add(shardName(desc.ID))
		}
	}
	departure.Obstacles = slices.Concat(lost.sentence(wording[unreported]), stuck.sentence(wording[noMajority]),
		leaderless.sentence(wording[noLeader]),
		stranded.sentence("waiting for a live node with room and no replica yet; restart or add a node, or free disk space"))
	return departure
}
