package router

import (
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// Dispatcher carries calls to their shards' leaders. It is not safe for concurrent use.
//
// Its time is the last that Tick gave it, so a driver ticks before other events, and again at NextTick.
// After any event the driver looks at Woken, Finished and NextTick.
type Dispatcher struct {
	clock     clock
	routes    routeMap
	links     links
	calls     callTracker
	scheduler scheduler
	locator   locator
	sender    sender
	pins      gcPins
	clocks    clockReader
	reader    snapshotReader
	watches   watchSet
	attempts  attemptQueue
	leases    enrolmentCache
}

// New makes a dispatcher that knows no node yet. Session ids come from random, so two clients must not share a seed.
func New(random *rand.Rand) *Dispatcher {
	d := &Dispatcher{}
	d.clock = clock{timers: meta.NewTimerQueue[time.Duration, func()](nil)}
	d.links = links{byNode: map[meta.NodeID]*link{}}
	d.calls = callTracker{clock: &d.clock, rand: random}
	d.scheduler = scheduler{clock: &d.clock, rand: random, links: &d.links, alarms: meta.NewTimerQueue[time.Duration, *route](nil)}
	d.locator = locator{clock: &d.clock, rand: random, links: &d.links, limit: firstLocateLimit}
	d.sender = sender{
		clock: &d.clock, routes: &d.routes, links: &d.links, calls: &d.calls, scheduler: &d.scheduler, locator: &d.locator,
		inFlight: inFlightSet{calls: &d.calls, links: &d.links}, sessions: sessions{clock: &d.clock, rand: random},
	}
	d.pins = gcPins{clock: &d.clock, routes: &d.routes, links: &d.links}
	d.clocks = clockReader{clock: &d.clock, links: &d.links, calls: &d.calls}
	d.reader = snapshotReader{sender: &d.sender, pins: &d.pins, clocks: &d.clocks}
	d.watches = watchSet{sender: &d.sender, reader: &d.reader, limit: allWatchBytes}
	return d
}

// AddNode names a node to ask for routes. One is enough if its frames list the others.
func (d *Dispatcher) AddNode(node meta.NodeID) { d.links.to(node) }

// LearnNodes takes in a node's list of the cluster's members. A member that is retired is never asked again.
func (d *Dispatcher) LearnNodes(members []*api.NodeAddress) {
	retired := 0
	for _, member := range members {
		id := meta.NodeID(member.Id)
		d.AddNode(id)
		if member.Retired {
			retired++
			d.links.nodes = slices.DeleteFunc(d.links.nodes, func(node meta.NodeID) bool { return node == id })
		}
	}
	d.leases.hearRetired(retired)
}

// Observe makes every later write's revision larger than this one.
func (d *Dispatcher) Observe(revision meta.Revision) { d.clock.observe(revision) }

// ObserveIfPast is Observe for a revision that a user has named, which may be anything. It takes only a revision that
// some node's HLC has been seen to reach, since leaders move their HLCs up to what a client has observed.
func (d *Dispatcher) ObserveIfPast(revision meta.Revision) bool {
	past := revision <= max(d.clock.observed, d.clock.hlc)
	if past {
		d.Observe(revision)
	}
	return past
}

// Etcd reports whether the cluster is an etcd cluster. It is false until a node has answered.
func (d *Dispatcher) Etcd() bool { return d.clock.etcd }

// BoundaryAfter is where the route map believes a key's shard to end. It is empty if the map knows of no such place.
func (d *Dispatcher) BoundaryAfter(key string) string { return d.routes.boundaryAfter(key) }

// ForgetLease makes the next EnrolLeaseOp for each of a lease's keys ask the system shard.
func (d *Dispatcher) ForgetLease(id meta.LeaseID) { d.leases.doubt(id) }

// Idle reports whether no call is outstanding.
func (d *Dispatcher) Idle() bool { return d.calls.outstanding == 0 }

// Submit starts a new call, which goes on until it is answered or cancelled.
func (d *Dispatcher) Submit(call *Call) {
	if named := namedShard(call.Op); named != nil {
		// Otherwise a route map from before a split would make the named shard look gone.
		d.sender.learnShard(*named)
		d.endEvent()
	}
	switch op := call.Op.(type) {
	case *ReadOp:
		d.reader.read(call, op)
	case *CoverOp:
		d.reader.cover(call, op)
	case *RaiseOp:
		d.reader.raise(call, op)
	case *CoordinateOp:
		if lease := op.Task.Revoke; lease != nil {
			finishRevocation(&d.sender, &d.leases, call, *lease)
		} else {
			coordinate(&d.sender, &d.attempts, call, op)
		}
	case leaseOp:
		startLeaseCall(&d.sender, &d.leases, call, op)
	default:
		d.sender.submit(call)
	}
	d.locator.askNext()
}

// Cancel finishes a call with an error that wraps cause, unless the call has finished already.
//
// Cancel does nothing to a CoordinateOp. Only its coordinator finishes that call, since the attempt's locks must still be
// resolved, and each of the coordinator's phases has a timeout.
func (d *Dispatcher) Cancel(call *Call, cause error) {
	if _, coordinated := call.Op.(*CoordinateOp); coordinated {
		return
	}
	d.sender.cancel(call, cause)
	d.endEvent()
}

// CancelAll cancels every outstanding call, and ends every watch.
func (d *Dispatcher) CancelAll(cause error) {
	d.watches.endAll(ErrUnavailable, cause)
	for again := true; again; { // A cancelled sub-call may lead to another.
		again = d.sender.cancelAll(cause)
		d.endEvent()
	}
}

// ShutOut ends every call and watch with ErrPermission, for a client whose connections the cluster refuses.
func (d *Dispatcher) ShutOut(cause error) {
	d.watches.endAll(ErrPermission, cause)
	d.CancelAll(shutOut{cause})
}

// Finished hands over the calls that have finished since it was last asked.
func (d *Dispatcher) Finished() Finished {
	first := d.calls.finished.first
	d.calls.finished = queue{}
	return Finished{first}
}

// Watch starts a watch on a range that is not empty, for the changes after a revision, or with 0 from now on.
// ready is called, within an event, when there has come to be something for TakeNews. It must not block or use the dispatcher.
func (d *Dispatcher) Watch(keys meta.Range, after meta.Revision, ready func()) *Watch {
	return d.WatchWith(keys, after, WatchOptions{}, ready)
}

// WatchWith is Watch with options.
func (d *Dispatcher) WatchWith(keys meta.Range, after meta.Revision, options WatchOptions, ready func()) *Watch {
	w := d.watches.start(keys, after, options, ready)
	d.locator.askNext()
	return w
}

// Hasten has the shards of some watches resolve through a revision that the cluster has given out, without waiting for an event.
// Each watch's ready is called once it has queued all its events through that revision.
func (d *Dispatcher) Hasten(through meta.Revision, watches ...*Watch) {
	for _, w := range watches {
		d.watches.hasten(w, through)
	}
	d.watches.pumpAnswered()
	d.locator.askNext()
}

// LimitWatches sets about how many bytes of events all watches together may hold. Each may pass that by a revision or two.
func (d *Dispatcher) LimitWatches(bytes int) { d.watches.limit = bytes }

// TakeNews hands over what has gathered for a watch. An error comes after all earlier news, and is the end of the watch.
func (d *Dispatcher) TakeNews(w *Watch) ([]News, error) { return d.TakeNewsThrough(w, meta.Newest) }

// TakeNewsThrough is TakeNews that leaves the news above a revision. The watch's ready is not called again for that.
func (d *Dispatcher) TakeNewsThrough(w *Watch, through meta.Revision) ([]News, error) {
	if len(w.queue) == 0 {
		return nil, w.err
	}
	news := d.watches.drain(w, through)
	if len(news) > 0 {
		d.watches.resume(w)
		d.locator.askNext()
	}
	return news, nil
}

// CloseWatch ends a watch, and drops the news that it has not handed over.
func (d *Dispatcher) CloseWatch(w *Watch) {
	d.watches.end(w, errWatchClosed)
	d.watches.drain(w, meta.Newest)
	d.endEvent()
}

// Woken lists the nodes that have come to have something to take. The driver owes each node either calls of Take until
// that returns nil, or LinkDown; until then the node is not listed again. The slice is valid until the next event.
func (d *Dispatcher) Woken() []meta.NodeID {
	woken := d.links.woken
	d.links.woken = woken[:0]
	return woken
}

// Take returns the next frame for a node, or nil. From then on the frame's writes count as sent, so connect first.
func (d *Dispatcher) Take(node meta.NodeID) *api.RequestFrame {
	l := d.links.to(node)
	requests := d.sender.takeRequests(l)
	var observed meta.Revision
	if len(requests) > 0 {
		// A node refuses a whole frame for an absurd revision, and only a call can pass that refusal on to its caller.
		observed = d.clock.observed
	}
	for _, question := range l.locates {
		requests = append(requests, question.request())
	}
	requests = append(requests, l.pins...)
	l.locates, l.pins = nil, nil
	if l.readClock != 0 {
		requests = append(requests, &api.Request{Id: l.readClock, Op: &api.Request_ReadClock{ReadClock: &api.ReadClock{}}})
		l.readClock = 0
	}
	if len(requests) == 0 {
		l.awake = false
		return nil
	}
	return &api.RequestFrame{Observed: int64(observed), Requests: requests}
}

// Receive takes in a frame from a node. The results of finished calls point into the frame.
func (d *Dispatcher) Receive(node meta.NodeID, frame *api.ReplyFrame) {
	d.links.to(node).suspect = false
	d.sender.sessions.hearUptime(meta.Uptime(frame.Uptime))
	d.clock.hear(frame)
	d.LearnNodes(frame.Nodes)
	d.sender.receive(node, frame.Replies)
	d.clocks.receive(node, frame.Replies)
	d.endEvent()
}

// LinkDown reports that the stream to a node broke, or that none could be opened. No later frame may come from that stream.
func (d *Dispatcher) LinkDown(node meta.NodeID) {
	d.sender.linkDown(node)
	d.clocks.stopAwaiting(node)
	d.endEvent()
}

// Refused tells why a node that is up has refused a stream, for the errors of the calls that need the node. Nil withdraws that.
func (d *Dispatcher) Refused(node meta.NodeID, refusal error) { d.links.to(node).refusal = refusal }

// Tick sets the time, which is monotonic and has any origin at or above zero, and does what is due.
func (d *Dispatcher) Tick(now time.Duration) {
	d.clock.now = max(d.clock.now, now)
	d.scheduler.tick()
	if d.clock.runTimers() {
		d.endEvent()
	}
	d.locator.tick()
	d.pins.tick()
}

// NextTick is when something is next due, if anything is.
func (d *Dispatcher) NextTick() (at time.Duration, needed bool) {
	at = math.MaxInt64
	if due, set := d.scheduler.alarms.Next(); set && !d.Idle() { // Idle routes keep their alarms.
		at = due
	}
	if due, set := d.clock.timers.Next(); set {
		at = min(at, due)
	}
	if d.locator.active() {
		at = min(at, d.locator.retryAt)
	}
	if len(d.pins.holders) > 0 {
		at = min(at, d.pins.dueAt)
	}
	return at, at != math.MaxInt64
}

// endEvent does what an event has left for its end. It routes the displaced calls again, and lets the operations whose
// sub-calls have finished go on.
func (d *Dispatcher) endEvent() {
	d.sender.reroute()
	for d.calls.continueSubCalls() {
		d.watches.pumpAnswered()
	}
	d.locator.askNext()
}
