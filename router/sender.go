package router

import (
	"errors"
	"fmt"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// sender carries each call that needs only one shard to the shard's leader, as often as it takes to get an answer.
// This file queues and cancels calls. sender_request.go makes requests of them, sender_reply.go handles the replies,
// and sender_routes.go updates the route map from the replies.
type sender struct {
	clock     *clock
	routes    *routeMap
	links     *links
	calls     *callTracker
	scheduler *scheduler
	locator   *locator

	inFlight inFlightSet
	sessions sessions
	// routesChanged says that some of the locator's calls may have routes now.
	routesChanged bool
}

// submit starts a call to one shard.
func (s *sender) submit(call *Call) {
	s.calls.start(call)
	if poll, ok := call.Op.(*pollOp); ok { // A long poll has not stalled until it has waited as long as it asked to.
		call.waitingSince += time.Duration(poll.request.WaitMs) * time.Millisecond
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
