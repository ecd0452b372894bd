package router

import (
	"slices"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// clockTimeout is how long a round waits for a node. Later rounds do not wait for one that has missed it.
const clockTimeout = 500 * time.Millisecond

// clockReader reads the HLCs of all the nodes. One round is open at a time, and serves all the calls that came before it.
type clockReader struct {
	clock *clock
	links *links
	calls *callTracker

	open *clockRound
	// next waits for the round after the open one.
	next []*Call
}

// clockRound is one ReadClock request to each node.
type clockRound struct {
	id    uint64
	calls []*Call
	timer timer
	// asked is the nodes that were known at the start, and awaited those for which the round still waits.
	asked, awaited []meta.NodeID
	readings       []*api.NodeClock
}

// readClocksOp gets the clocks that answer a round which begins after the call does.
type readClocksOp struct{ round *clockRound }

// position has no meaning here, since the operation goes to no shard.
func (*readClocksOp) position() position { return position{} }

// submit starts a sub-call. then runs at the end of the event in which it finishes.
func (c *clockReader) submit(op *readClocksOp, then func(*Call)) *Call {
	call := &Call{Op: op, then: then}
	c.calls.start(call)
	c.calls.backingOff.pushBack(call)
	c.next = append(c.next, call)
	if c.open == nil {
		c.begin()
	}
	return call
}

func (c *clockReader) begin() {
	round := &clockRound{id: c.links.newRequestID(), calls: c.next, asked: slices.Clone(c.links.nodes)}
	c.open, c.next = round, nil
	for _, node := range round.asked {
		l := c.links.to(node)
		l.readClock = round.id
		c.links.wake(l)
		if !l.suspect && !l.clockOverdue {
			round.awaited = append(round.awaited, node)
		}
	}
	round.timer = c.clock.after(clockTimeout, c.end)
}

// receive looks in a node's frame for its answer.
func (c *clockReader) receive(node meta.NodeID, replies []*api.Reply) {
	l := c.links.to(node)
	if c.open == nil && !l.clockOverdue {
		return
	}
	for _, reply := range replies {
		if reply.Clock != nil {
			l.clockOverdue = false
		}
		if c.open == nil || reply.Id != c.open.id {
			continue
		}
		if reply.Clock != nil {
			c.clock.observe(meta.Revision(reply.Clock.Revision))
			c.open.readings = append(c.open.readings, reply.Clock)
		}
		c.stopAwaiting(node)
	}
}

// stopAwaiting is for a node that has answered, or will not.
func (c *clockReader) stopAwaiting(node meta.NodeID) {
	if round := c.open; round != nil {
		round.awaited = slices.DeleteFunc(round.awaited, func(other meta.NodeID) bool { return other == node })
		if len(round.awaited) == 0 {
			c.end()
		}
	}
}

// end finishes the open round's calls with the readings so far.
func (c *clockReader) end() {
	round := c.open
	c.open = nil
	c.clock.timers.Stop(round.timer)
	for _, node := range round.awaited {
		c.links.to(node).clockOverdue = true
	}
	for _, call := range round.calls {
		if !call.finished {
			call.Op.(*readClocksOp).round = round
			c.calls.finish(call)
		}
	}
	if len(c.next) > 0 {
		c.begin()
	}
}

// heardAll reports whether every node has answered that the client, or any of the nodes, knew of.
func (r *clockRound) heardAll() bool {
	heard := make(map[meta.NodeID]bool, len(r.readings))
	for _, reading := range r.readings {
		heard[meta.NodeID(reading.Node)] = true
	}
	unheard := func(node meta.NodeID) bool { return !heard[node] }
	knowsMore := func(reading *api.NodeClock) bool {
		return slices.ContainsFunc(meta.Convert[meta.NodeID](reading.Members), unheard)
	}
	return len(heard) > 0 && !slices.ContainsFunc(r.asked, unheard) && !slices.ContainsFunc(r.readings, knowsMore)
}
