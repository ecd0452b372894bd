package router

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// sender carries each call that needs only one shard to the shard's leader, as often as it takes to get an answer.
// The operations that are made of sub-calls embed it.
//
// This file queues and cancels calls, and moves them when the route map changes. sender_request.go makes requests of
// them, and sender_reply.go handles the replies.
type sender struct {
	clock     *clock
	routes    *routeMap
	links     *links
	calls     *callTracker
	scheduler *scheduler
	locator   *locator

	inFlight inFlightSet
	sessions sessions
	// pacedSlots is how many requests with the steps of wide attempts may be under way to one node.
	pacedSlots int
	// routesChanged says that some of the locator's calls may have routes now.
	routesChanged bool
}

// submit starts a call to one shard.
func (s *sender) submit(call *Call) {
	s.calls.start(call)
	if poll, ok := call.Op.(*pollOp); ok { // A long poll has not stalled until it has waited as long as it asked to.
		call.waitingSince += time.Duration(poll.request.WaitMs) * time.Millisecond
	}
	if claim, ok := call.Op.(*ClaimOp); ok { // Nor has a claim.
		call.waitingSince += time.Duration(claim.Request.WaitMs) * time.Millisecond
	}
	s.enqueue(call, (*queue).pushBack)
}

// submitSubCall starts a call on behalf of a larger operation. then runs at the end of the event in which the call finishes.
func (s *sender) submitSubCall(op Op, then func(*Call)) *Call {
	call := &Call{Op: op, then: then}
	s.submit(call)
	return call
}

// enqueue queues a call on its route, or with the locator if it has no route.
func (s *sender) enqueue(call *Call, push func(*queue, *Call)) {
	r := s.routes.find(call.Op.position())
	if r == nil {
		s.locator.add(call)
		return
	}
	if named := namedShard(call.Op); named != nil && named.ID != r.shard.ID {
		s.calls.fail(call, ErrInvalid, fmt.Errorf("shard %d no longer starts where it did: see shardctl shards", named.ID))
		return
	}
	if write, ok := call.Op.(*WriteOp); ok && write.Change.Kind == api.Write_TRANSACT {
		write.crossShard = !r.shard.Range.Covers(meta.Reach(write.Change.Transaction))
	}
	q := &r.queues[call.queueKind()]
	first := q.empty()
	push(q, call)
	if first {
		s.scheduler.setAlarm(r, call.waitingSince+stallAfter)
		s.scheduler.schedule(r)
	}
}

// reroute queues the calls that the event has displaced, and those that it has found routes for. They have waited
// longest, so they go to the front, in their order.
func (s *sender) reroute() {
	if s.routesChanged {
		s.routesChanged = false
		for _, call := range s.locator.waiting() {
			if s.routes.find(call.Op.position()) != nil {
				s.calls.displace(call)
			}
		}
	}
	for displaced := &s.calls.displaced; !displaced.empty(); {
		s.enqueue(displaced.remove(displaced.last), (*queue).pushFront)
	}
}

// linkDown has all that was sent to a node, or was about to be, sent again.
func (s *sender) linkDown(node meta.NodeID) {
	stranded := s.links.markDown(node)
	for _, f := range s.inFlight.byID.Values() {
		if f.node == node {
			s.inFlight.abandon(f)
			stranded = append(stranded, f.route)
		}
	}
	for _, r := range stranded {
		s.scheduler.linkDown(r)
	}
}

// cancel fails an unfinished call with an error that wraps cause. A call that is made of sub-calls fails through them.
func (s *sender) cancel(call *Call, cause error) {
	if call.finished {
		return
	}
	if len(call.subCalls) > 0 {
		for _, sub := range call.subCalls {
			s.cancel(sub, cause)
		}
		return
	}
	if call.request != nil {
		call.markUnanswered()
	}
	if refusal, ok := errors.AsType[shutOut](cause); ok {
		s.calls.fail(call, ErrPermission, refusal)
		return
	}
	s.calls.fail(call, ErrUnavailable, s.explainWait(call, cause))
}

// cancelAll cancels every call to a single shard, and reports whether there were any.
func (s *sender) cancelAll(cause error) (cancelled bool) {
	for _, alarm := range s.scheduler.alarms.Timers() { // Every route that has calls has an alarm.
		s.inFlight.vacate(alarm.Value)
	}
	var all queue
	for _, q := range [...]*queue{&s.calls.displaced, &s.calls.backingOff, &s.locator.unasked, &s.locator.asked} {
		q.drainTo(&all)
	}
	for !all.empty() {
		s.cancel(all.first, cause)
		cancelled = true
	}
	return cancelled
}

// explainWait adds to the cause of a cancellation what the call was waiting for.
func (s *sender) explainWait(call *Call, cause error) error {
	r := s.routes.find(call.Op.position())
	var down []meta.NodeID
	if r != nil {
		down = append(s.links.suspects(r.nodes()), r.down...)
	}
	switch {
	case call.backoff != nil && call.backoff.reason != "" && len(down) == 0:
		return fmt.Errorf("%w, while it waited: %s", cause, call.backoff.reason)
	case r == nil:
		return fmt.Errorf("no node that holds the shard has answered (%w); %s", cause, s.links.advice(s.links.suspects(s.links.nodes)))
	case r.busy != "":
		return fmt.Errorf("%s (%w); %s", r.busy, cause, s.links.advice(r.down))
	}
	return fmt.Errorf("shard %d has not answered (%w); %s", r.shard.ID, cause, s.links.advice(down))
}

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
