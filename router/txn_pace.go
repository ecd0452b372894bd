package router

import (
	"slices"
	"time"

	"github.com/shardd/shardd/api"
)

// The steps of wide attempts go to a node a few shards at a time. Another caller's write then waits behind those few, and
// not behind a log entry in every shard. Meanwhile steps gather for the other shards, so attempts share their entries.

const (
	// weightPerSlot gives the number of slots from the limit on the weight of steps.
	weightPerSlot = 256
	// slotTime is the longest that full slots hold others back, so that neither a distant node nor a silent shard stops them.
	slotTime = 50 * time.Millisecond
)

// pacer is a link's share of that.
type pacer struct {
	// slots is the requests that count as being under way.
	slots []*inFlight
	// waiting lists the routes that have steps to send, oldest first. An entry counts only while the route's paced field agrees.
	waiting []*route
	// timed says that a timer will free the slots.
	timed bool
}

// pace has a route's steps wait for a slot.
func (l *link) pace(r *route) {
	r.paced = l.node
	l.pacer.waiting = append(l.pacer.waiting, r)
}

// freeSlot follows the end of a request with paced steps.
func (ls *links) freeSlot(f *inFlight) {
	l := ls.to(f.node)
	l.pacer.slots = slices.DeleteFunc(l.pacer.slots, func(other *inFlight) bool { return other == f })
	if len(l.pacer.waiting) > 0 {
		ls.wake(l)
	}
}

// takePaced gives the next waiting route its turn, if a slot is free. The route may turn out to have no request for the link.
func (s *sender) takePaced(l *link) (request *api.Request, size int, tookTurn bool) {
	p := &l.pacer
	if len(p.waiting) == 0 {
		return nil, 0, false
	}
	if len(p.slots) >= max(s.pacedSlots, 1) {
		s.freeSlotsLater(l)
		return nil, 0, false
	}
	r := p.waiting[0]
	p.waiting = p.waiting[1:]
	if r.paced != l.node {
		return nil, 0, true
	}
	r.paced = 0
	if r.hasSendable(pacedQueue) && r.target == l.node && r.pausedUntil <= s.clock.now {
		request, size = s.buildRequest(r, pacedQueue)
		f := r.inFlight[len(r.inFlight)-1]
		f.waitingSince = s.clock.now // The wait for a slot says nothing about the shard's leader.
		p.slots = append(p.slots, f)
	}
	s.scheduler.schedule(r)
	return request, size, true
}

func (s *sender) freeSlotsLater(l *link) {
	if l.pacer.timed {
		return
	}
	l.pacer.timed = true
	s.clock.after(slotTime, func() {
		l.pacer.timed = false
		l.pacer.slots = nil
		if len(l.pacer.waiting) > 0 {
			s.links.wake(l)
		}
	})
}
