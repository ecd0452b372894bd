package node

import (
	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node/turn"
)

const (
	// maxRoutes bounds the routes in a reply.
	maxRoutes = 4096
	// turnRouteBytes bounds the routes of a turn, since a question of a few bytes can have a full reply. Past that a client
	// is told of none, and asks again.
	turnRouteBytes = 8 * meta.BatchBytes
	// maxStrayRoutes is enough for a batch that met a split. A client that needs more asks.
	maxStrayRoutes = 64
)

// route is what a replica knows of its shard and leader.
func (r *replica) route() *api.Route {
	return &api.Route{Shard: r.state.Descriptor.Proto(), Leader: uint32(nodeOf(r.raft.Leader())), Term: uint64(r.raft.Term())}
}

// hint is a route for a client that is looking for the shard. A child that will lead as soon as it gets a request names
// itself as the leader.
func (r *replica) hint() *api.Route {
	route := r.route()
	if r.schedule.firstLeader {
		route.Leader = uint32(r.Replica.Node())
	}
	return route
}

// locate lists the routes of the shards here from a key on, or that of the system shard if id names it.
func (s *responder) locate(id meta.ShardID, locate *api.Locate) (routes []*api.Route) {
	if s.routeBytes >= turnRouteBytes {
		return nil
	}
	size := 0
	add := func(r *replica) (more bool) {
		if r.removed() {
			return true
		}
		if len(routes) == 0 {
			s.scheduler.wakeIfParked(r) // Somebody is waiting for this one.
		}
		routes = append(routes, r.hint())
		size += turn.ItemBytes + len(r.Bounds().Start) + len(r.Bounds().End)
		return len(routes) < min(int(locate.Limit), maxRoutes) && size < meta.BatchBytes
	}
	switch {
	case id == meta.SystemShard:
		if r := s.index.withData(id); r != nil {
			add(r)
		}
	case locate == nil:
	case locate.Reverse:
		s.index.byRange.Below(string(locate.Key))(add)
	default:
		s.index.byRange.From(string(locate.Key))(add)
	}
	s.routeBytes += size
	return routes
}

// firstKey is where a request was aimed, or nil if it was aimed at a shard and not at a key.
func firstKey(asked *api.Request) *api.Locate {
	switch op := asked.Op.(type) {
	case *api.Request_Gets:
		return &api.Locate{Key: op.Gets.Keys[0]}
	case *api.Request_Writes:
		return &api.Locate{Key: op.Writes.Writes[0].Key}
	case *api.Request_Coordinate:
		return &api.Locate{Key: op.Coordinate.Writes.Writes[0].Key}
	case *api.Request_Read:
		if len(op.Read.Keys) == 0 {
			return &api.Locate{Key: op.Read.Span.Start}
		}
		return &api.Locate{Key: op.Read.Keys[0]}
	case *api.Request_Poll:
		return &api.Locate{Key: op.Poll.Spans[0].Start}
	case *api.Request_Split:
		return &api.Locate{Key: op.Split.Keys[0]}
	case *api.Request_Check:
		return &api.Locate{Key: op.Check.Key}
	case *api.Request_Merge:
		return &api.Locate{Key: op.Merge.Key, Reverse: true}
	case *api.Request_Scan:
		if op.Scan.Reverse {
			return &api.Locate{Key: op.Scan.End, Reverse: true}
		}
		return &api.Locate{Key: op.Scan.Start}
	}
	return nil
}

// answerResults answers with a result for each key. If any key lay in another shard, it adds the routes that show where.
func (s *responder) answerResults(r *replica, op operation, reply *api.Reply, key func(i int) []byte) {
	var told map[*replica]bool
	for i, result := range reply.Results {
		if result.Outcome != api.Outcome_ELSEWHERE && result.Outcome != api.Outcome_STRADDLES || len(told) == maxStrayRoutes {
			continue
		}
		if told == nil {
			told = map[*replica]bool{r: true}
			reply.Routes = []*api.Route{r.route()}
		}
		s.addStrayRoutes(reply, told, key(i), result.Outcome == api.Outcome_STRADDLES)
	}
	s.answer(op, reply)
}

// addStrayRoutes adds the route of the shard that holds a key, and of those after it for a write that straddles shards.
func (s *responder) addStrayRoutes(reply *api.Reply, told map[*replica]bool, key []byte, straddles bool) {
	for holder := range s.index.byRange.From(string(key)) {
		if !told[holder] && !holder.removed() {
			told[holder] = true
			reply.Routes = append(reply.Routes, holder.hint())
		}
		if !straddles || len(told) == maxStrayRoutes {
			return
		}
	}
}
