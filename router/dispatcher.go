package router

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/tidwall/btree"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// Dispatcher carries calls to their shards' leaders. It is not safe for concurrent use.
//
// Its time is the last that Tick gave it, so a driver ticks before other events, and again at NextTick.
// After any event there may be news from Woken, Finished and NextTick.
type Dispatcher struct {
	rand *rand.Rand
	now  time.Duration

	routes  routeMap
	alarms  alarms
	search  search
	pins    pins
	timers  timers
	watches watches
	// displaced holds the calls that must be routed again, until the end of the event.
	displaced queue
	// paused holds those that have met a lock, and answered the dispatcher's own that have finished, until the end of the event.
	paused, answered queue
	finished         queue
	outstanding      int

	nodes []meta.NodeID // ascending, without the retired
	links map[meta.NodeID]*link
	woken []meta.NodeID

	flights     btree.Map[uint64, *flight]
	lastRequest uint64
	stamper     stamper
	observed    meta.Revision
	// clock is the highest that a node's clock of revisions has been seen at, and clockAt when that was.
	clock   meta.Revision
	clockAt time.Duration
}

// New makes a dispatcher that knows no node yet. Session ids come from random, so two clients must not share a seed.
func New(random *rand.Rand) *Dispatcher {
	return &Dispatcher{
		rand:    random,
		alarms:  newAlarms(),
		timers:  newTimers(),
		search:  search{limit: firstLocateLimit},
		links:   map[meta.NodeID]*link{},
		stamper: stamper{rand: random},
	}
}

// AddNode names a node to ask for routes. One is enough if its frames list the others.
func (d *Dispatcher) AddNode(node meta.NodeID) { d.link(node) }

// LearnNodes takes in a node's list of the cluster's members. One that is retired is never asked again.
func (d *Dispatcher) LearnNodes(members []*api.NodeAddress) {
	for _, member := range members {
		if l := d.link(meta.NodeID(member.Id)); member.Retired {
			d.nodes = slices.DeleteFunc(d.nodes, func(node meta.NodeID) bool { return node == l.node })
		}
	}
}

// Observe makes every later write's revision larger than this one.
func (d *Dispatcher) Observe(revision meta.Revision) { d.observed = max(d.observed, revision) }

// ObserveIfPast is Observe for a revision that may be anything. It takes only one that some node's clock has been seen
// to reach, since leaders move their clocks up to what a client has observed.
func (d *Dispatcher) ObserveIfPast(revision meta.Revision) bool {
	past := revision <= max(d.observed, d.clock)
	if past {
		d.Observe(revision)
	}
	return past
}

// BoundaryAfter is where the map believes a key's shard to end. It is empty if the map knows of no such place.
func (d *Dispatcher) BoundaryAfter(key string) string { return d.routes.boundaryAfter(key) }

// Idle reports whether no call is outstanding.
func (d *Dispatcher) Idle() bool { return d.outstanding == 0 }

// Submit starts a new call. It goes on until it is answered or cancelled.
func (d *Dispatcher) Submit(call *Call) {
	if call.Handover != nil {
		// Otherwise a map from before a split would make the named shard look gone.
		d.learnShard(call.Handover.Shard)
		d.reroute()
	}
	d.start(call)
	d.seek()
}

func (d *Dispatcher) start(call *Call) {
	d.outstanding++
	// A poll that waits as long as it asked to has not stalled.
	call.submitted = d.now + time.Duration(call.request.GetPoll().GetWaitMs())*time.Millisecond
	switch call.Kind {
	case Read, Cover:
		d.beginRead(call)
	case Coordinate:
		d.beginErrand(call)
	default:
		d.place(call, (*queue).pushBack)
	}
}

// spawn starts one of the dispatcher's own calls. Then runs at the end of the event in which it finishes.
func (d *Dispatcher) spawn(call *Call, then func(*Call)) *Call {
	call.then = then
	d.start(call)
	return call
}

// Cancel finishes a call with an error that wraps cause, unless it has finished already.
func (d *Dispatcher) Cancel(call *Call, cause error) {
	d.cancel(call, cause)
	d.reroute()
}

func (d *Dispatcher) cancel(call *Call, cause error) {
	if call.finished {
		return
	}
	if len(call.parts) > 0 {
		for _, part := range call.parts {
			d.cancel(part, cause)
		}
		return
	}
	if call.flight != nil {
		call.unanswered()
	}
	if refusal, ok := errors.AsType[shutOut](cause); ok {
		d.fail(call, ErrPermission, refusal)
		return
	}
	d.fail(call, ErrUnavailable, d.silence(call, cause))
}

// CancelAll cancels every outstanding call, and ends every watch.
func (d *Dispatcher) CancelAll(cause error) {
	d.endWatches(ErrUnavailable, cause)
	for again := true; again; { // A cancelled step may lead to another.
		var all queue
		for _, r := range d.alarms.routes() { // Every busy route has an alarm.
			d.vacate(r)
		}
		for _, q := range [...]*queue{&d.displaced, &d.paused, &d.search.unasked, &d.search.asked} {
			q.drainTo(&all)
		}
		for again = !all.empty(); !all.empty(); {
			d.cancel(all.first, cause)
		}
		d.reroute()
	}
}

// Finished hands over the calls that have finished since it was last asked.
func (d *Dispatcher) Finished() Finished {
	first := d.finished.first
	d.finished = queue{}
	return Finished{first}
}

// Tick sets the time, which is monotonic and has any origin at or above zero, and does what is due.
func (d *Dispatcher) Tick(now time.Duration) {
	d.now = max(d.now, now)
	for r := d.alarms.popDue(d.now); r != nil; r = d.alarms.popDue(d.now) {
		d.attend(r)
	}
	if d.timers.runDue(d.now) {
		d.reroute()
	}
	d.retrySearch()
	d.renewPins()
}

// NextTick is when something is next due, if anything is.
func (d *Dispatcher) NextTick() (at time.Duration, needed bool) {
	at, needed = d.nextForCalls()
	if len(d.pins.held) > 0 && (!needed || d.pins.dueAt < at) {
		at, needed = d.pins.dueAt, true
	}
	if due, set := d.timers.next(); set && (!needed || due < at) {
		return due, true
	}
	return at, needed
}

func (d *Dispatcher) nextForCalls() (at time.Duration, needed bool) {
	if d.Idle() {
		return 0, false
	}
	at, needed = d.alarms.next()
	if d.search.active() && (!needed || d.search.retryAt < at) {
		return d.search.retryAt, true
	}
	return at, needed
}

// place queues a call on its route, or for a search if there is none.
func (d *Dispatcher) place(call *Call, push func(*queue, *Call)) {
	r := d.routes.find(call.position())
	switch {
	case r == nil:
		d.lose(call)
	case call.Handover != nil && call.Handover.Shard.ID != r.shard.ID:
		d.fail(call, ErrInvalid, fmt.Errorf("shard %d no longer starts where it did: see shardctl shards", call.Handover.Shard.ID))
	default:
		if t := call.Change.Transaction; call.Change.Kind == api.Write_TRANSACT {
			call.straddles = !r.shard.Range.Covers(meta.Reach(t))
		}
		q := &r.queues[call.lane()]
		first := q.empty()
		push(q, call)
		if first {
			d.alarms.setBy(r, call.submitted+stallAfter)
			d.schedule(r)
		}
	}
}

// reroute ends an event. Displaced calls have waited longest, so they go to the front, in their order.
func (d *Dispatcher) reroute() {
	d.recoverLost()
	for !d.displaced.empty() {
		d.place(d.displaced.remove(d.displaced.last), (*queue).pushFront)
	}
	for !d.answered.empty() {
		for !d.answered.empty() {
			call := d.answered.remove(d.answered.first)
			call.then(call)
		}
		d.pumpFeeds()
	}
	d.seek()
}

func (d *Dispatcher) displace(call *Call) {
	detach(call)
	d.displaced.pushBack(call)
}

func (d *Dispatcher) finish(call *Call) {
	detach(call)
	call.stamp.release()
	call.finished = true
	d.outstanding--
	if call.hindrance != nil {
		d.timers.stop(call.hindrance.timer)
	}
	if call.then != nil {
		d.answered.pushBack(call)
	} else {
		d.finished.pushBack(call)
	}
}

func detach(call *Call) {
	if call.flight != nil {
		call.flight.calls[call.seat] = nil
		call.flight = nil
	} else if call.queue != nil {
		call.queue.remove(call)
	}
}

// land stops waiting for a request's reply.
func (d *Dispatcher) land(f *flight) {
	d.flights.Delete(f.id)
	r := f.route
	r.flying[f.lane]--
	r.flights = slices.DeleteFunc(r.flights, func(other *flight) bool { return other == f })
}

// abandon gives up on a request that may yet take effect, and has its calls sent again.
func (d *Dispatcher) abandon(f *flight) {
	d.land(f)
	d.resend(f, !f.route.placeholder()) // A placeholder names no shard that could apply it.
}

// resend displaces the calls that are still in a flight.
func (d *Dispatcher) resend(f *flight, unanswered bool) {
	for _, call := range f.calls {
		if call == nil {
			continue
		}
		if unanswered {
			call.unanswered()
		}
		d.displace(call)
	}
}

// vacate displaces all of a route's calls.
func (d *Dispatcher) vacate(r *route) {
	for len(r.flights) > 0 {
		d.abandon(r.flights[0])
	}
	d.displaceQueued(r)
}

func (d *Dispatcher) displaceQueued(r *route) {
	for l := range laneCount {
		r.queues[l].drainTo(&d.displaced)
	}
}
