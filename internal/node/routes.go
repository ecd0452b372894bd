package node

import (
	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

const (
	// maxRoutes bounds the routes in a reply.
	maxRoutes = 4096
	// turnRouteBytes bounds those of a turn, since a question of a few bytes can have a full reply. Past it a client
	// is told of none, and asks again.
	turnRouteBytes = 8 * meta.BatchBytes
)

func (r *replica) route() *api.Route {
	return &api.Route{Shard: r.state.Descriptor.Proto(), Leader: uint32(nodeOf(r.raft.Leader())), Term: uint64(r.raft.Term())}
}

// hint is a route for a client that is looking for the shard. An heir names itself, as a request makes it take the lead.
func (r *replica) hint() *api.Route {
	route := r.route()
	if r.heir {
		route.Leader = uint32(r.Replica.Node())
	}
	return route
}

// upFrom yields the replicas that own data, from the one that holds or follows a key.
func (n *Node) upFrom(key string, yield func(*replica) bool) {
	n.ranges.Descend(key, func(start string, r *replica) bool {
		if r.state.Descriptor.Range.Contains(key) {
			key = start
		}
		return false
	})
	n.ranges.Ascend(key, func(_ string, r *replica) bool { return yield(r) })
}

// downFrom yields them backwards, from the keys just below end. An empty end is the end of the key space.
func (n *Node) downFrom(end string, yield func(*replica) bool) {
	if end == "" {
		n.ranges.Reverse(func(_ string, r *replica) bool { return yield(r) })
		return
	}
	n.ranges.Descend(end, func(start string, r *replica) bool { return start == end || yield(r) })
}

func (n *Node) locate(id meta.ShardID, locate *api.Locate) (routes []*api.Route) {
	if n.out.routeBytes >= turnRouteBytes {
		return nil
	}
	size := 0
	add := func(r *replica) bool {
		if r.removed {
			return true
		}
		// Somebody is waiting for this one.
		if len(routes) == 0 && r.parked {
			n.rouse(r)
		}
		routes = append(routes, r.hint())
		size += itemBytes + len(r.state.Descriptor.Range.Start) + len(r.state.Descriptor.Range.End)
		return len(routes) < min(int(locate.Limit), maxRoutes) && size < meta.BatchBytes
	}
	switch {
	case id == meta.SystemShard:
		if r := n.replica(id); r != nil && r.machine != nil {
			add(r)
		}
	case locate == nil:
	case locate.Reverse:
		n.downFrom(string(locate.Key), add)
	default:
		n.upFrom(string(locate.Key), add)
	}
	n.out.routeBytes += size
	return routes
}

// firstKey is where a request was aimed, or nil if it was aimed at a shard and not at a key.
func firstKey(request *api.Request) *api.Locate {
	switch op := request.Op.(type) {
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

// answerResults adds, if any key lay elsewhere, the routes that show the client where.
func (n *Node) answerResults(r *replica, req *request, reply *api.Reply, key func(i int) []byte) {
	var told map[*replica]bool
	for i, result := range reply.Results {
		if result.Outcome != api.Outcome_ELSEWHERE && result.Outcome != api.Outcome_STRADDLES || len(told) == maxStrayRoutes {
			continue
		}
		if told == nil {
			told, reply.Routes = map[*replica]bool{r: true}, []*api.Route{r.route()}
		}
		n.upFrom(string(key(i)), func(holder *replica) bool {
			if !told[holder] && !holder.removed {
				told[holder], reply.Routes = true, append(reply.Routes, holder.hint())
			}
			return result.Outcome == api.Outcome_STRADDLES && len(told) < maxStrayRoutes
		})
	}
	n.answer(req, reply)
}

// maxStrayRoutes is enough for a batch that met a split. A client that needs more asks.
const maxStrayRoutes = 64
