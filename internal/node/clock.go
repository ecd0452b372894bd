package node

import (
	"fmt"
	"slices"
	"time"

	"github.com/shardd/shardd/internal/meta"
)

const (
	// ceilingLead is how far ahead of the clock its stored ceiling is put.
	ceilingLead = 500 * time.Millisecond
	// wallTolerance is how far a wall clock may be from the others' and still be used.
	wallTolerance = 500 * time.Millisecond
	// observedLead is how far ahead a client's revision may be. It came from another node's clock, which is close to this one.
	observedLead = 2 * time.Second
	// birthLead is how far ahead the time at which a client says it first sent a write may be.
	birthLead = 10 * time.Minute
	// absurdLead is too far ahead even for a node that is cut off from the other clocks, which may be years wrong.
	absurdLead = 100 * 365 * 24 * time.Hour
)

// clock is the hybrid clock that revisions come from. It never goes back, it is at or above every revision that the node
// has seen, and it stays close to the wall clock. Only how close depends on the machine's clocks, never safety.
type clock struct {
	now meta.Revision
	// ceiling is where a restart resumes; durable is the last one that was synced.
	ceiling, durable meta.Revision
	// borrowed is what stamps have added and time has yet to make up.
	borrowed meta.Revision
	machine  Time
	// offset turns the machine's elapsed time into the wall time to follow. It is of use once set.
	offset meta.Revision
	set    bool
	// distrusted says that the offset is the other nodes' and not the machine's.
	distrusted bool
	// confirmed says that no single wrong clock can have kept this one far behind since the start.
	confirmed bool
}

func newClock(ceiling meta.Revision, now Time) clock {
	return clock{now: ceiling, ceiling: ceiling, durable: ceiling, machine: now}
}

func (t Time) offset() meta.Revision { return t.Wall.Add(-t.Elapsed) }

// setTime reports whether the wall clock has jumped.
func (c *clock) setTime(t Time) (jumped bool) {
	passed := meta.Revision(0).Add(slowed(t.Elapsed - c.machine.Elapsed))
	repaid := min(passed, c.borrowed)
	c.now, c.borrowed = c.now+passed-repaid, c.borrowed-repaid
	jumped = !within(t.offset(), c.machine.offset(), wallTolerance)
	c.machine = t
	return jumped
}

// slowed lets the wall clock catch up with a clock that is ahead, while time never stops.
func slowed(d time.Duration) time.Duration { return d * 99 / 100 }

func within(a, b meta.Revision, d time.Duration) bool { return a <= b.Add(d) && b <= a.Add(d) }

func (c *clock) followWall() {
	if c.set {
		c.adopt(c.offset.Add(c.machine.Elapsed))
	}
}

// unpushed is a time that the clock would have reached had no client named a revision ahead of it.
func (c *clock) unpushed() meta.Revision {
	least := c.now.Add(-observedLead)
	if c.set {
		return max(least, c.offset.Add(c.machine.Elapsed))
	}
	return least
}

func (c *clock) adopt(seen meta.Revision) { c.now = max(c.now, seen) }

// observe adopts a client's revision, unless it is too far ahead to have come from this cluster. That is measured from
// the wall clock, or a client could push the hybrid one a little further with each request.
func (c *clock) observe(seen meta.Revision) bool {
	present := max(c.now, c.machine.Wall)
	if c.set {
		present = c.offset.Add(c.machine.Elapsed)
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

// compareClocks picks the wall clock to follow: the machine's if it agrees with the median of those known, and else
// that median. The lower median is taken since the hybrid clock can never undo a step forward.
func (n *Node) compareClocks() {
	c, own := &n.clock, n.clock.machine.offset()
	offsets := []meta.Revision{own}
	for _, p := range n.peers.all {
		if p.clockKnown && p.inTouch(n.ticks) && !p.down {
			offsets = append(offsets, p.clockOffset)
		}
	}
	unheard := len(offsets) < 3 && len(offsets) < n.cluster.Serving()
	if len(offsets) == 1 && unheard {
		// With nobody to compare with, it keeps to the last clock that others agreed on, if there is one.
		return
	}
	slices.Sort(offsets)
	// Of two that differ, either may be the wrong one.
	c.confirmed = c.confirmed || !unheard || within(offsets[0], offsets[1], wallTolerance)
	median := offsets[(len(offsets)-1)/2]
	distrusted := !within(own, median, wallTolerance)
	if distrusted && !c.distrusted {
		apart := time.Duration(own-median) * time.Microsecond
		n.out.warn(0, fmt.Sprintf("this machine's clock is %v off the other nodes'; following theirs until it is set right", apart))
	} else if c.distrusted && !distrusted {
		n.out.inform("this machine's clock agrees with the other nodes' again")
	}
	c.offset, c.set, c.distrusted = own, true, distrusted
	if distrusted {
		c.offset = median
	}
	c.followWall()
}

// heardClusterSince reports whether every node's clock has reached this one since a tick. A node that is cut off may be
// giving out revisions that are far ahead, and this one need not share a shard with it.
func (n *Node) heardClusterSince(since tick) bool { return n.peers.heardAllAt > since }
