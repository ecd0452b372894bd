package sim

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/router"
)

var errCancelled = errors.New("the caller gave up")

// client drives a real dispatcher over links, as package kv does over gRPC.
type client struct {
	*world
	name    string
	faults  linkFaults
	cluster *cluster
	// host is the process whose coordinator tasks the client runs, or nil for a user's.
	host       *process
	dead       bool
	dispatcher *router.Dispatcher
	conns      map[meta.NodeID]*connection
	// cutUntil says how long partitions keep the client from nodes.
	cutUntil map[meta.NodeID]time.Duration
	// alarm is when the next tick is scheduled, or 0.
	alarm time.Duration
	// seen is the highest revision that a call has returned.
	seen meta.Revision
	// sent holds the writes that have gone out at least once.
	sent map[writeID]bool
	// queue, if set, hears of what may cost the client's callers their places in a lock's queue.
	queue *lockQueue
}

type connection struct {
	link *link
	// open lasts from the node's first frame.
	open bool
}

type writeID struct {
	session  meta.SessionID
	sequence uint64
}

func newClient(name string, faults linkFaults, c *cluster) *client {
	cl := &client{
		world: c.world, name: name, faults: faults, cluster: c, dispatcher: router.New(c.fork()),
		conns: map[meta.NodeID]*connection{}, cutUntil: map[meta.NodeID]time.Duration{}, sent: map[writeID]bool{},
	}
	cl.dispatcher.AddNode(pick(c.world, c.staying()...).id)
	return cl
}

// newCoordinator gives a process the router that runs its coordinator tasks. The router pauses and dies with the process.
func (c *cluster) newCoordinator(p *process) *client {
	coordinator := newClient(fmt.Sprint("the coordinator of ", p.id), c.scenario.Links, c)
	coordinator.host = p
	coordinator.dispatcher.AddNode(p.id)
	return coordinator
}

// die ends the client where it stands. What it has sent may still arrive.
func (c *client) die() {
	c.dead = true
	c.hangUp()
}

// restart kills a user's program, and starts another that is told the last revision.
func (c *client) restart() {
	c.logf("%s dies", c.name)
	c.stats[ClientDeaths]++
	old := c.dispatcher
	old.CancelAll(errCancelled)
	c.hangUp()
	c.dispatcher = router.New(c.fork())
	c.conns = map[meta.NodeID]*connection{}
	c.alarm = 0
	c.dispatcher.AddNode(pick(c.world, c.cluster.staying()...).id)
	c.dispatcher.Observe(c.seen)
	old.Finished().Notify()
}

func (c *client) hangUp() {
	for _, id := range slices.Sorted(maps.Keys(c.conns)) {
		c.conns[id].link.breakAfter(0)
	}
}

func (c *client) later(delay time.Duration, action func()) {
	if c.host != nil {
		c.host.later(delay, action)
	} else {
		c.after(delay, action)
	}
}

func (c *client) cutFrom(id meta.NodeID) bool {
	if p := c.host; p != nil && (p.paused && !p.ended || c.cluster.network.isCut(p.id, id) || c.cluster.network.isCut(id, p.id)) {
		return true
	}
	return c.stormy && c.now < c.cutUntil[id]
}

// submit starts a call. With a timeout above zero it is cancelled after that long, unless faults have stopped by then.
func (c *client) submit(call *router.Call, timeout time.Duration, done func()) {
	call.Done = func(*router.Call) {
		if !c.cluster.scenario.Etcd || !inSystemShard(call.Op) {
			c.seen = max(c.seen, meta.Revision(call.Answer().GetRevision()))
		}
		switch op := call.Op.(type) {
		case *router.PageOp:
			c.seen = max(c.seen, meta.Revision(op.Result.GetRevision()))
		case *router.ReadOp:
			for _, result := range op.Results {
				c.seen = max(c.seen, meta.Revision(result.GetRevision()))
			}
		}
		done()
	}
	c.handle(func() { c.dispatcher.Submit(call) })
	if timeout > 0 {
		c.after(timeout, func() {
			if c.stormy {
				c.handle(func() { c.dispatcher.Cancel(call, errCancelled) })
			}
		})
	}
}

func inSystemShard(op router.Op) bool {
	switch op := op.(type) {
	case *router.GetOp:
		return op.System
	case *router.WriteOp:
		return op.System
	}
	return false
}

// handle gives the dispatcher one event, and does what it asks for.
func (c *client) handle(event func()) {
	if c.dead {
		return
	}
	c.dispatcher.Tick(c.now)
	event()
	for _, id := range c.dispatcher.Woken() {
		if conn := c.conns[id]; conn == nil {
			c.connect(id)
		} else if conn.open {
			c.sendSoon(id, conn)
		}
	}
	if at, needed := c.dispatcher.NextTick(); needed && (c.alarm == 0 || at < c.alarm) {
		c.setAlarm(max(at, c.now))
	}
	c.dispatcher.Finished().Notify()
}

func (c *client) setAlarm(at time.Duration) {
	c.alarm = at
	c.later(at-c.now, func() {
		if c.alarm == at {
			c.alarm = 0
			c.handle(func() {})
		}
	})
}

func (c *client) connect(id meta.NodeID) {
	conn := &connection{link: &link{world: c.world, client: c.name, faults: c.faults}}
	conn.link.cut = func() bool { return c.cutFrom(id) }
	conn.link.receive = func(frame *api.ReplyFrame) {
		if c.conns[id] != conn {
			return
		}
		if !conn.open {
			conn.open = true
			c.sendSoon(id, conn)
		}
		if c.tracing() {
			c.logf("%s hears from %v: %s", c.name, id, describeReplies(frame))
		}
		c.countReplies(frame)
		c.queue.noteReplies(id, frame)
		c.handle(func() { c.dispatcher.Receive(id, frame) })
	}
	conn.link.down = func() {
		c.queue.noteUpset()
		c.later(0, func() { c.lose(id, conn) })
	}
	c.conns[id] = conn
	c.after(c.between(c.faults.Latency, 3*c.faults.Latency), func() { c.cluster.dial(id, conn.link) })
}

func (c *client) lose(id meta.NodeID, conn *connection) {
	if c.conns[id] != conn {
		return
	}
	c.logf("%s loses its link to %v", c.name, id)
	delete(c.conns, id)
	c.handle(func() {
		if c.cluster.machine(id).gone {
			c.dispatcher.AddNode(pick(c.world, c.cluster.staying()...).id) // Its next endpoint.
		}
		c.dispatcher.LinkDown(id)
	})
}

// sendSoon lags a little, as a sender's goroutine does, so that calls gather into batches.
func (c *client) sendSoon(id meta.NodeID, conn *connection) {
	c.later(c.upTo(200*time.Microsecond), func() {
		if conn.link.broken || c.conns[id] != conn {
			return
		}
		c.handle(func() {
			for frame := c.dispatcher.Take(id); frame != nil; frame = c.dispatcher.Take(id) {
				c.count(frame)
				conn.link.request(frame)
			}
		})
	})
}

func (c *client) countReplies(frame *api.ReplyFrame) {
	for _, reply := range frame.Replies {
		switch changes := reply.Changes; {
		case changes == nil:
		case changes.NextBytes > 0 && len(changes.Events) == 0:
			c.stats[RevisionsLeftOut]++
		case changes.SizeVT() == 0:
			c.stats[QuietCursorsLost]++
		default:
			c.stats[QuietWakings] += len(changes.Woken)
		}
	}
}

func (c *client) count(frame *api.RequestFrame) {
	for _, request := range frame.Requests {
		if request.GetReadClock() != nil {
			c.stats[ClocksRead]++
		}
		if len(request.GetPoll().GetSpans()) > 1 {
			c.stats[SharedPolls]++
		}
		if request.GetPoll() != nil {
			c.stats[Polls]++
		}
		if request.GetPoll().GetQuiet() != nil {
			c.stats[QuietPolls]++
		}
		for _, write := range request.GetWrites().GetWrites() {
			id := writeID{meta.SessionID(request.GetWrites().Session), write.Sequence}
			if c.sent[id] {
				c.stats[Resends]++
			}
			c.sent[id] = true
		}
	}
}
