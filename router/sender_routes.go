package router

import (
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// learnRoute takes in one node's view of a shard and its leader.
func (s *sender) learnRoute(report *api.Route) {
	r := s.learnShard(meta.DescriptorFrom(report.Shard))
	if r == nil {
		return
	}
	// A term without a leader is ignored: its candidate may have died unheard, with the old leader still in office.
	if report.Leader != 0 && report.Term >= r.term {
		r.leader, r.term = meta.NodeID(report.Leader), report.Term
		if !s.links.suspect(r.leader) {
			s.followLeader(r)
		}
	}
	s.scheduler.schedule(r)
}

// learnShard puts a descriptor in the route map, and displaces the calls that may belong elsewhere now. It returns the
// shard's route, or nil if the descriptor is too old to have one.
func (s *sender) learnShard(shard meta.Descriptor) *route {
	if len(shard.Voters) == 0 || shard.Range.Empty() {
		return nil
	}
	var before meta.Descriptor
	if known := s.routes.find(startOf(shard)); known != nil {
		before = known.shard
	}
	r, evicted := s.routes.insert(shard)
	for _, old := range evicted {
		old.evicted = true
		s.inFlight.vacate(old)
	}
	if r != nil && (r.shard.ID != before.ID || r.shard.Range != before.Range) {
		s.routesChanged = true
		s.calls.displaceQueued(r)
	}
	return r
}

// followLeader turns a route to its leader. It abandons the requests to other nodes, since each of those nodes is a deposed
// leader or a wrong guess, and may be frozen.
func (s *sender) followLeader(r *route) {
	if r.target != r.leader {
		r.target = r.leader
		r.pausedUntil = 0
	}
	for _, f := range slices.Clone(r.inFlight) {
		if f.node != r.leader {
			s.inFlight.abandon(f)
		}
	}
}

// learnUngranted gives placeholder routes to keys whose shards the user is not told of. A placeholder names no shard and
// leads to any node, which says what right a call lacks. If the right has been granted since, the node answers that it
// has no such shard, and the real route, whose generation is higher, takes the placeholder's place.
func (s *sender) learnUngranted(keys meta.Range) {
	var anyNode []meta.ReplicaID
	for _, node := range s.links.nodes {
		anyNode = append(anyNode, meta.NewReplicaID(0, node))
	}
	if len(anyNode) == 0 || keys.Empty() {
		return
	}
	for _, piece := range slices.Collect(s.routes.pieces(keys)) {
		if r := s.routes.find(position{key: piece.Start}); r == nil {
			s.learnShard(meta.Descriptor{Range: piece, Voters: anyNode})
		} else if r.placeholder() {
			r.shard.Voters = anyNode
		}
	}
}
