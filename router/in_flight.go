package router

import (
	"slices"
	"time"

	"github.com/tidwall/btree"

	"github.com/shardd/shardd/internal/meta"
)

// inFlight is a request that awaits its reply.
type inFlight struct {
	id    uint64
	node  meta.NodeID
	route *route
	kind  queueKind
	// generation is that of the descriptor by which the calls were routed.
	generation meta.Generation
	// waitingSince is that of the first call.
	waitingSince time.Duration
	// calls is in the request's order, with nil for those that have finished or been displaced.
	calls []*Call
}

// outdated reports whether the request would go differently if it were sent now.
func (f *inFlight) outdated() bool {
	return f.route.evicted || f.route.target != f.node || f.route.shard.Generation != f.generation
}

// inFlightSet holds every request that awaits a reply, by id and in its route.
type inFlightSet struct {
	calls *callTracker
	links *links
	byID  btree.Map[uint64, *inFlight]
}

// add moves the first count calls of one of a route's queues into a new request for the route's target.
func (s *inFlightSet) add(id uint64, r *route, kind queueKind, count int) *inFlight {
	q := &r.queues[kind]
	f := &inFlight{
		id: id, node: r.target, route: r, kind: kind, generation: r.shard.Generation,
		waitingSince: q.first.waitingSince, calls: make([]*Call, count),
	}
	for i := range f.calls {
		call := q.remove(q.first)
		call.request, call.index = f, i
		f.calls[i] = call
	}
	s.byID.Set(id, f)
	r.inFlight = append(r.inFlight, f)
	r.inFlightFrom[kind]++
	return f
}

// remove stops waiting for a request's reply.
func (s *inFlightSet) remove(f *inFlight) {
	s.byID.Delete(f.id)
	r := f.route
	r.inFlightFrom[f.kind]--
	if f.kind == pacedQueue {
		s.links.freeSlot(f)
	}
	r.inFlight = slices.DeleteFunc(r.inFlight, func(other *inFlight) bool { return other == f })
}

// abandon gives up on a request that may yet take effect, and has its calls sent again.
func (s *inFlightSet) abandon(f *inFlight) {
	s.remove(f)
	s.resend(f, !f.route.placeholder()) // A placeholder names no shard that could apply the request.
}

// resend displaces the calls that are still in a request. unanswered says that the request may have taken effect.
func (s *inFlightSet) resend(f *inFlight, unanswered bool) {
	for _, call := range f.calls {
		if call == nil {
			continue
		}
		if unanswered {
			call.markUnanswered()
		}
		s.calls.displace(call)
	}
}

// vacate displaces all of a route's calls, whether in flight or queued.
func (s *inFlightSet) vacate(r *route) {
	for len(r.inFlight) > 0 {
		s.abandon(r.inFlight[0])
	}
	s.calls.displaceQueued(r)
}
