package node

import (
	"fmt"
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node/turn"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/shard"
)

// responder gives each operation its one answer, with the routes that help a client to find the right shard and leader.
type responder struct {
	env
	index     *replicaIndex
	scheduler *scheduler

	// routeBytes is how much locate has returned in this turn.
	routeBytes int
}

func (s *responder) beginTurn() { s.routeBytes = 0 }

// answer sends an operation's reply to its client, or passes it to the node that asked.
func (s *responder) answer(op operation, reply *api.Reply) {
	req := op.header()
	if req.answered {
		panic(fmt.Sprintf("node: request %d of shard %d answered twice", req.Id, req.Shard))
	}
	req.answered = true
	reply.Id = req.Id
	if req.conn != 0 {
		s.out.Reply(req.conn, reply)
	} else {
		req.done(reply)
	}
	if req.onAnswer != nil {
		req.onAnswer(reply)
	}
}

func (s *responder) refuse(op operation, r *replica, reason api.Refusal_Reason, message string) {
	s.answer(op, s.refusal(op.header(), r, reason, message))
}

// refusal adds what this node knows of the replica, if one is given, and of the shard that holds the request's first key.
func (s *responder) refusal(req *request, r *replica, reason api.Refusal_Reason, message string) *api.Reply {
	reply := &api.Reply{Refusal: &api.Refusal{Reason: reason, Message: message}}
	if r != nil {
		reply.Routes = append(reply.Routes, r.route())
		if reason == api.Refusal_COMPACTED {
			reply.Refusal.GcThreshold = int64(r.state.GCThreshold)
		}
		for _, id := range r.raft.Members().All() {
			if node := nodeOf(id); s.peers.Down(node) {
				reply.Refusal.Down = append(reply.Refusal.Down, uint32(node))
			}
		}
	}
	if reason == api.Refusal_WRONG_SHARD && meta.ShardID(req.Shard) != meta.SystemShard {
		reply.Routes = append(reply.Routes, s.locate(0, firstKey(req.Request))...)
	}
	return reply
}

// answerProposal answers the operations in an applied entry, if this replica proposed it and has led ever since.
func (s *responder) answerProposal(r *replica, entry raft.Entry, effect *shard.Effect) {
	c := r.calls
	if c == nil || len(c.proposed) == 0 || c.proposed[0].entry != (raft.Position{Index: entry.Index, Term: entry.Term}) {
		return
	}
	p := pop(&c.proposed)
	if p.split != nil {
		s.answerSplit(r, p.split, effect.Children)
	}
	for i, op := range p.writes {
		writes, results := op.GetWrites().Writes, effect.Results[i]
		op.explainShortage(results)
		s.answerResults(r, op, &api.Reply{Results: results}, func(i int) []byte { return writes[i].Key })
	}
}

// explainShortage adds the words to the results of writes that a full disk has refused.
func (op *writeOp) explainShortage(results []*api.Result) {
	if op.shortage == "" {
		return
	}
	for _, result := range results {
		if result.Outcome == api.Outcome_NO_SPACE {
			result.Reason = op.shortage
		}
	}
}

// answerSplit names the last child too, as that is where the client's next keys lie. The client finds the others when it
// needs them.
func (s *responder) answerSplit(r *replica, op *splitOp, children []*shard.Machine) {
	reply := &api.Reply{SplitKeys: uint32(op.keysTaken), Routes: []*api.Route{r.route()}}
	if len(children) > 0 {
		if last := s.index.withData(children[len(children)-1].State().Descriptor.ID); last != nil {
			reply.Routes = append(reply.Routes, last.hint())
		}
	}
	s.answer(op, reply)
}

// releaseCalls is for a replica whose leadership has begun or ended. What it has proposed or begun may still be finished
// by the next leader, so the outcome of that is unknown. The other operations start over.
func (s *responder) releaseCalls(r *replica) {
	c := r.calls
	if c == nil {
		return
	}
	r.calls = &calls{held: c.held}
	hold(r.calls, slices.Concat(c.numbering, c.writes)...)
	hold(r.calls, slices.Concat(c.reads, c.waiting, c.catchingUp)...)
	for _, batch := range c.confirming {
		hold(r.calls, batch.ops...)
	}
	interrupt := func(op operation) { s.refuse(op, r, api.Refusal_INTERRUPTED, "") }
	for _, p := range c.proposed {
		for _, op := range p.writes {
			interrupt(op)
		}
		if p.split != nil {
			interrupt(p.split)
		}
	}
	for _, op := range c.admin {
		if op.admin().begun {
			interrupt(op)
		} else {
			hold(r.calls, op)
		}
	}
}

// refuseAllCalls answers all that waits at a replica that has been removed.
func (s *responder) refuseAllCalls(r *replica) {
	if r.calls == nil {
		return
	}
	s.releaseCalls(r)
	for _, op := range r.calls.held {
		s.refuse(op, nil, api.Refusal_WRONG_SHARD, fmt.Sprintf("shard %d has left %v", r.Shard, s.out.Self()))
	}
	r.calls = nil
}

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
	case *api.Request_Claim:
		return &api.Locate{Key: op.Claim.Key}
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
