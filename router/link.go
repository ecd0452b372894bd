package router

import (
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// maxUnsentLocates bounds the questions for a node that takes none. Those dropped are asked again if they still matter.
const maxUnsentLocates = 256

// link is what waits to go to one node.
type link struct {
	node meta.NodeID
	// suspect lasts from LinkDown until the next frame.
	suspect bool
	// refusal is why the node, though it is up, did not take the last stream.
	refusal error
	// awake lasts from the node's appearing in Woken until it has nothing to take.
	awake bool
	// ready lists the routes with something to send. An entry counts only while the route's listed field agrees.
	ready   []*route
	locates []locate
	pins    []*api.Request
}

// Woken lists the nodes that have come to have something to take. The driver owes each either calls of Take until it
// returns nil, or LinkDown; until then the node is not listed again. The slice is valid until the next event.
func (d *Dispatcher) Woken() []meta.NodeID {
	woken := d.woken
	d.woken = d.woken[:0]
	return woken
}

// Take returns the next frame for a node, or nil. From then on its writes count as sent, so connect first.
func (d *Dispatcher) Take(node meta.NodeID) *api.RequestFrame {
	l := d.link(node)
	if len(l.ready) == 0 && len(l.locates) == 0 && len(l.pins) == 0 {
		l.awake = false
		return nil
	}
	frame := &api.RequestFrame{}
	d.takeCalls(l, frame)
	if len(frame.Requests) > 0 {
		// A node refuses a whole frame for an absurd revision, and only a call can pass that on to its caller.
		frame.Observed = int64(d.observed)
	}
	for _, question := range l.locates {
		frame.Requests = append(frame.Requests, question.request())
	}
	frame.Requests = append(frame.Requests, l.pins...)
	l.locates, l.pins = nil, nil
	if len(frame.Requests) == 0 {
		l.awake = false
		return nil
	}
	return frame
}

func (d *Dispatcher) takeCalls(l *link, frame *api.RequestFrame) {
	visited, bytes := 0, 0
	for ; visited < len(l.ready) && bytes < meta.BatchBytes; visited++ {
		r := l.ready[visited]
		if r.listed != l.node {
			continue
		}
		r.listed = 0
		if next, ok := r.sendable(); ok && r.target == l.node && r.pausedUntil <= d.now {
			request, size := d.launch(r, next)
			frame.Requests = append(frame.Requests, request)
			bytes += size
		}
		d.schedule(r) // With more to send, it goes behind the other routes.
	}
	l.ready = slices.Delete(l.ready, 0, visited)
}

// LinkDown reports that the stream to a node broke, or that none could be opened. No later frame may come from that stream.
func (d *Dispatcher) LinkDown(node meta.NodeID) {
	l := d.link(node)
	stranded := slices.DeleteFunc(l.ready, func(r *route) bool { return r.listed != node })
	*l = link{node: node, suspect: true, refusal: l.refusal}
	for _, r := range stranded {
		r.listed = 0
	}
	for _, f := range d.flights.Values() {
		if f.node == node {
			d.abandon(f)
			stranded = append(stranded, f.route)
		}
	}
	for _, r := range stranded {
		d.leave(r)
	}
	d.reroute()
}

// Refused tells why a node that is up has refused a stream, for the errors of the calls that need it. Nil withdraws that.
func (d *Dispatcher) Refused(node meta.NodeID, refusal error) { d.link(node).refusal = refusal }

func (d *Dispatcher) link(node meta.NodeID) *link {
	l := d.links[node]
	if l == nil {
		l = &link{node: node}
		d.links[node] = l
		at, _ := slices.BinarySearch(d.nodes, node)
		d.nodes = slices.Insert(d.nodes, at, node)
	}
	return l
}

func (d *Dispatcher) suspect(node meta.NodeID) bool { return d.link(node).suspect }

func (d *Dispatcher) suspects(nodes []meta.NodeID) []meta.NodeID {
	return slices.DeleteFunc(slices.Clone(nodes), func(node meta.NodeID) bool { return !d.suspect(node) })
}

func (d *Dispatcher) wake(l *link) {
	if !l.awake {
		l.awake = true
		if !slices.Contains(d.woken, l.node) {
			d.woken = append(d.woken, l.node)
		}
	}
}

// ask queues one Locate for several nodes, and returns its id. Nothing waits for the replies; they only teach.
func (d *Dispatcher) ask(nodes []meta.NodeID, at position, limit uint32) uint64 {
	d.lastRequest++
	for _, node := range nodes {
		l := d.link(node)
		repeated := slices.ContainsFunc(l.locates, func(q locate) bool { return q.at == at && q.limit >= limit })
		if !repeated && len(l.locates) < maxUnsentLocates {
			l.locates = append(l.locates, locate{id: d.lastRequest, at: at, limit: limit})
			d.wake(l)
		}
	}
	return d.lastRequest
}
