package router

import (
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

	routes routeMap
	alarms alarms
	search search
	pins   pins
	// displaced holds the calls that must be routed again, until the end of the event.
	displaced   queue
	finished    queue
	outstanding int

	nodes []meta.NodeID // ascending, without the retired
	links map[meta.NodeID]*link
	woken []meta.NodeID

	flights     btree.Map[uint64, *flight]
	lastRequest uint64
	stamper     stamper
	observed    meta.Revision
}

// New makes a dispatcher that knows no node yet. Session ids come from random, so two clients must not share a seed.
func New(random *rand.Rand) *Dispatcher {
	return &Dispatcher{
		rand:    random,
		alarms:  newAlarms(),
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

// Idle reports whether no call is outstanding.
func (d *Dispatcher) Idle() bool { return d.outstanding == 0 }

// Submit starts a new call. It goes on until it is answered or cancelled.
func (d *Dispatcher) Submit(call *Call) {
	d.outstanding++
	call.submitted = d.now
	if call.Shard != nil {
		// Otherwise a map from before a split would make the named shard look gone.
		d.learnShard(*call.Shard)
		d.reroute()
	}
	d.place(call, (*queue).pushBack)
	d.seek()
}

// Cancel finishes a call with an error that wraps cause, unless it has finished already.
func (d *Dispatcher) Cancel(call *Call, cause error) {
	if call.finished {
		return
	}
	if call.flight != nil {
		call.unanswered()
	}
	d.fail(call, ErrUnavailable, d.silence(call, cause))
}

// CancelAll cancels every outstanding call.
func (d *Dispatcher) CancelAll(cause error) {
	var all queue
	for _, r := range d.alarms.routes() { // Every busy route has an alarm.
		d.vacate(r)
	}
	d.displaced.drainTo(&all)
	d.search.unasked.drainTo(&all)
	d.search.asked.drainTo(&all)
	for !all.empty() {
		d.Cancel(all.first, cause)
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
	d.retrySearch()
	d.renewPins()
}

// NextTick is when something is next due, if any call is outstanding or a scan is open.
func (d *Dispatcher) NextTick() (at time.Duration, needed bool) {
	at, needed = d.nextForCalls()
	if len(d.pins.scans) > 0 && (!needed || d.pins.dueAt < at) {
		return d.pins.dueAt, true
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
	case call.Shard != nil && call.Shard.ID != r.shard.ID:
		d.fail(call, ErrInvalid, fmt.Errorf("shard %d no longer starts where it did: see shardctl shards", call.Shard.ID))
	default:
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
	d.finished.pushBack(call)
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
	d.resend(f, true)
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
