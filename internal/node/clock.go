package node

import (
	"fmt"
	"time"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

const (
	// ceilingLead is how far ahead of the clock its stored ceiling is put.
	ceilingLead = 500 * time.Millisecond
	// observedLead is how far ahead a client's revision may be. It came from another node's clock, which is close to this one.
	observedLead = 2 * time.Second
	// birthLead is how far ahead of the uptime a write's birth may be. A client's reckoning runs on while the cluster is down.
	birthLead = 24 * time.Hour
	// clocksStoredEvery is how often an idle node stores its clocks, and so about how far a restart can set its uptime back.
	clocksStoredEvery = 30 * time.Second
	// notableLead is how far revisions must be ahead of the time of day to be reported.
	notableLead = time.Minute
	// absurdLead is too far ahead even for a node that is cut off from the other clocks, which may be years wrong.
	absurdLead = 100 * 365 * 24 * time.Hour
)

// clock is a node's readings of the cluster's three clocks, which package meta describes.
//
// Revisions come from a hybrid logical clock. It never goes back, it is at or above every revision that the node has seen,
// and it follows the time of day forwards. Only how closely depends on the machines' clocks, never safety.
type clock struct {
	now meta.Revision
	// ceiling is where a restart resumes; durable is the last one that was synced.
	ceiling, durable meta.Revision
	// borrowed is what stamps have added and time has yet to make up.
	borrowed meta.Revision
	machine  Time
	wall     wallClock
	// uptimeOffset is the uptime when the machine's elapsed time was zero. A node takes any higher one that it learns of.
	uptimeOffset meta.Uptime
	// These are in elapsed time: when the node was opened, when it last stored its clocks, and when its process was
	// last paused or its time of day stepped.
	openedAt, storedAt, disruptedAt time.Duration
}

func newClock(ceiling meta.Revision, stored *wire.Clocks, now Time) clock {
	return clock{
		now: ceiling, ceiling: ceiling, durable: ceiling, machine: now, wall: newWallClock(stored, now),
		uptimeOffset: max(meta.Uptime(stored.GetUptime()), 1).Add(-now.Elapsed), openedAt: now.Elapsed, storedAt: now.Elapsed,
	}
}

func (t Time) offset() meta.Time { return t.Wall.Add(-t.Elapsed) }

// time is the cluster's time of day.
func (c *clock) time() meta.Time { return c.wall.at(c.machine.Elapsed) }

func (c *clock) uptime() meta.Uptime { return c.uptimeOffset.Add(c.machine.Elapsed) }

func (c *clock) adoptUptime(seen meta.Uptime) {
	c.uptimeOffset = max(c.uptimeOffset, seen.Add(-c.machine.Elapsed))
}

func (c *clock) proto() *wire.Clocks {
	return &wire.Clocks{Time: int64(c.wall.toStore(c.machine.Elapsed)), Uptime: int64(c.uptime()), Leap: c.wall.leap.proto()}
}

// setTime begins a turn. One that comes more than a pause after the last shows that the process was stopped.
func (c *clock) setTime(t Time, pause time.Duration) {
	if t.Elapsed-c.machine.Elapsed > pause {
		c.disruptedAt = t.Elapsed
	}
	passed := meta.Revision(0).Add(slowed(t.Elapsed - c.machine.Elapsed))
	repaid := min(passed, c.borrowed)
	c.now += passed - repaid
	c.borrowed -= repaid
	c.machine = t
	c.followWall()
}

// slowed lets the wall clock catch up with a clock that is ahead, while time never stops.
func slowed(d time.Duration) time.Duration { return d * 99 / 100 }

func (c *clock) followWall() {
	if c.wall.set {
		c.adopt(meta.Revision(c.time()))
	}
}

// revisionLead is how far revisions are ahead of the time of day, or 0 if that is not far. They stay so after clocks
// that were far ahead have been put right, and after the restore of a backup from such a cluster.
func (c *clock) revisionLead() time.Duration {
	if lead := c.now.Sub(meta.Revision(c.time())); c.wall.confirmed && lead > notableLead {
		return lead
	}
	return 0
}

func (c *clock) adopt(seen meta.Revision) { c.now = max(c.now, seen) }

// observe adopts a client's revision, unless it is too far ahead to have come from this cluster. That is measured from
// the wall clock, or a client could push the hybrid one a little further with each request.
func (c *clock) observe(seen meta.Revision) bool {
	present := max(c.now, meta.Revision(c.machine.Wall))
	if c.wall.set {
		present = meta.Revision(c.time())
	}
	if seen > max(c.now, present.Add(observedLead)) {
		return false
	}
	c.adopt(seen)
	return true
}

// stamp reserves revisions for some writes, and returns the first.
func (c *clock) stamp(writes int) meta.Revision {
	first := c.now + 1
	c.now += meta.Revision(writes)
	c.borrowed += meta.Revision(writes)
	return first
}

// raiseCeiling moves the ceiling well before the clock reaches it, and reports whether it did.
func (c *clock) raiseCeiling() bool {
	if c.now.Add(ceilingLead/2) <= c.ceiling {
		return false
	}
	c.ceiling = c.now.Add(ceilingLead)
	return true
}

// promise runs f once the clock is sure to stay at or above a revision that it has reached, even across a crash.
func (n *Node) promise(fence meta.Revision, f func()) {
	if fence > n.clock.durable {
		n.afterSync(f)
		return
	}
	f()
	if fence > 0 && fence.Add(ceilingLead/2) > n.clock.ceiling {
		n.afterSync(func() {}) // Raises the ceiling now, so that the next fence need not wait.
	}
}

// compareClocks has the time of day follow the clocks of the peers that are heard.
func (n *Node) compareClocks() {
	c := &n.clock
	var heard []peerClocks
	for _, p := range n.peers.all {
		if p.clocks != nil && p.inTouch(n.ticks) && !p.down {
			heard = append(heard, *p.clocks)
		}
	}
	before := c.wall
	c.wall.follow(c.machine, heard, n.cluster.Serving())
	c.followWall()
	stepped := !c.wall.offset.Near(before.offset, wallTolerance)
	if stepped {
		c.disruptedAt = c.machine.Elapsed
	}
	if stepped && c.wall.offset < before.offset {
		n.putTimersBack()
	}
	if stepped || c.wall.leap.seenAt != before.leap.seenAt || c.machine.Elapsed-c.storedAt >= clocksStoredEvery {
		n.storeClocks()
	}
	n.reportClocks(before)
}

func (n *Node) storeClocks() {
	n.clock.storedAt = n.clock.machine.Elapsed
	n.disk.journal.PutClocks(n.clock.proto())
}

// reportClocks logs what has changed.
func (n *Node) reportClocks(before wallClock) {
	w := &n.clock.wall
	step := w.offset.Sub(before.offset).Round(time.Millisecond)
	switch {
	case w.leap.by > 0 && !w.leap.resembles(before.leap):
		n.out.warn(0, fmt.Sprintf("the nodes' clocks have leapt %v ahead; the cluster keeps its own time, and follows them in %v unless they are put back",
			w.leap.by.Round(time.Millisecond), w.leap.followedAt().Sub(n.clock.time()).Round(time.Second)))
	case before.confirmed && step.Abs() > wallTolerance:
		n.out.warn(0, fmt.Sprintf("the cluster's time has stepped by %v, to follow the nodes' clocks", step))
	case before.leap.by > 0 && w.leap.by == 0:
		n.out.inform("the nodes' clocks agree with the cluster's time again")
	}
	if w.machineError != 0 && before.machineError == 0 {
		n.out.warn(0, fmt.Sprintf("this machine's clock is %v off the other nodes'; following theirs until it is set right", w.machineError))
	} else if w.machineError == 0 && before.machineError != 0 {
		n.out.inform("this machine's clock agrees with the other nodes' again")
	}
	if lead := n.clock.revisionLead(); lead != 0 && (!before.confirmed || step < -wallTolerance) {
		n.out.warn(0, fmt.Sprintf("revisions are %v ahead of the time, and stay so; expiries and history go by the clocks", lead.Round(time.Second)))
	}
}

// readClocks takes a heartbeat's readings. One that echoes none of this node's may be of any age, and tells only the uptime.
func (n *Node) readClocks(p *peer, h *wire.Heartbeat) {
	now := n.clock.machine.Elapsed
	p.sentAtOffset = time.Duration(h.SentAt)*time.Microsecond - now
	n.clock.adoptUptime(meta.Uptime(h.Clocks.GetUptime()))
	if meta.Incarnation(h.EchoIncarnation) != n.incarnation || h.EchoSequence == 0 {
		return
	}
	p.clocks = &peerClocks{
		machine: meta.Time(h.WallClock).Add(-now), cluster: meta.Time(h.Clocks.GetTime()).Add(-now),
		roundTrip: max(now-time.Duration(h.EchoSentAt)*time.Microsecond, 0), confirmed: h.ClockConfirmed, leap: leapFrom(h.Clocks.GetLeap()),
	}
	if !n.clock.wall.confirmed {
		n.compareClocks()
		n.touchAwake()
	}
}

// heardClusterSince reports whether every node's clock has reached this one since a tick. A node that is cut off may be
// giving out revisions that are far ahead, and this one need not share a shard with it.
func (n *Node) heardClusterSince(since tick) bool { return n.peers.heardAllAt > since }
