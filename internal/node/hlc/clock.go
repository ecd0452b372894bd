// Package hlc keeps a node's clocks.
//
//	clock.go     the hybrid logical clock (HLC) that gives out revisions, its persisted upper bound, the cluster's uptime,
//	             and the count of ticks, in which timeouts are measured
//	wall.go      the cluster's physical time, which follows the median of the machines' clocks
//	calendar.go  which revision went with which time of day
//	sync.go      what heartbeats carry of the clocks, and what the operator is told about them
//
// Package meta describes revisions, time and uptime. Nothing here reads a real clock: the host passes readings in.
package hlc

import (
	"time"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

const (
	// UpperBoundLead is how far ahead of the HLC its persisted upper bound is put.
	UpperBoundLead = 500 * time.Millisecond
	// ObservedLead is how far ahead a client's revision may be. It came from another node's HLC, which is close to this one.
	ObservedLead = 2 * time.Second
)

// Reading is one reading of the machine's two clocks: the time of day, and a monotonic clock.
type Reading struct {
	Wall    meta.Time
	Elapsed time.Duration
}

// offset is the time of day that the machine's clock showed when its elapsed time was zero.
func (r Reading) offset() meta.Time { return r.Wall.Add(-r.Elapsed) }

// Clock is a node's view of the cluster's revisions, physical time and uptime.
//
// The HLC never goes back, is at or above every revision that the node has seen, and follows physical time forwards.
// The machines' clocks decide only how closely it follows; safety never depends on them.
type Clock struct {
	now meta.Revision
	// upperBound is where the HLC resumes after a restart.
	upperBound meta.Revision
	// logicalLead is what Stamp has added to the HLC, and passing time has yet to make up.
	logicalLead meta.Revision
	machine     Reading
	wall        wallClock
	calendar    calendar
	// uptimeOffset is the uptime when the machine's elapsed time was zero. A node takes any higher one that it learns of.
	uptimeOffset meta.Uptime
	// These are in elapsed time: when the node was opened, when it last stored its clocks, and when its process was
	// last paused or its physical time stepped.
	openedAt, storedAt, disruptedAt time.Duration

	ticks        Tick
	tickInterval time.Duration
}

// New resumes from the stored upper bound and clocks, which are zero and nil on a new node.
func New(upperBound meta.Revision, stored *wire.Clocks, now Reading) *Clock {
	return &Clock{
		now: upperBound, upperBound: upperBound, machine: now, wall: newWallClock(stored, now), calendar: calendarFrom(stored.GetCalendar()),
		uptimeOffset: max(meta.Uptime(stored.GetUptime()), 1).Add(-now.Elapsed), openedAt: now.Elapsed, storedAt: now.Elapsed,
	}
}

// Now is the HLC's value.
func (c *Clock) Now() meta.Revision { return c.now }

// Time is the cluster's physical time. Unlike the HLC, no client can push it ahead, so expiry and history run on it.
func (c *Clock) Time() meta.Time { return c.wall.at(c.machine.Elapsed) }

// Uptime is how long the cluster has been running.
func (c *Clock) Uptime() meta.Uptime { return c.uptimeOffset.Add(c.machine.Elapsed) }

// Elapsed is the machine's monotonic clock.
func (c *Clock) Elapsed() time.Duration { return c.machine.Elapsed }

// SinceOpen is how long this run of the node has lasted.
func (c *Clock) SinceOpen() time.Duration { return c.machine.Elapsed - c.openedAt }

// DisruptedAt is the elapsed time at which the process was last paused, or physical time last stepped.
func (c *Clock) DisruptedAt() time.Duration { return c.disruptedAt }

// Confirmed reports whether enough peers have been heard that no single wrong clock can have misled the node.
func (c *Clock) Confirmed() bool { return c.wall.confirmed }

// Provisional reports whether physical time may yet step forwards without any time having passed.
func (c *Clock) Provisional() bool { return c.wall.provisional() }

// AwaitsPeers reports whether the node has just started, and may yet hear the other nodes' clocks.
func (c *Clock) AwaitsPeers() bool { return !c.wall.set && c.ticks <= FailureTicks }

// Advance takes the reading that begins a turn. A long gap since the last one shows that the process was paused.
func (c *Clock) Advance(now Reading) {
	gap := now.Elapsed - c.machine.Elapsed
	if gap > c.SlowCommit() {
		c.disruptedAt = now.Elapsed
	}
	// The HLC runs a hundredth slow, so that physical time catches up with one that is ahead, and yet it never stops.
	passed := meta.Revision(0).Add(gap * 99 / 100)
	repaid := min(passed, c.logicalLead)
	c.now += passed - repaid
	c.logicalLead -= repaid
	c.machine = now
	c.followWall()
}

func (c *Clock) followWall() {
	if c.wall.set {
		c.Adopt(meta.Revision(c.Time()))
	}
}

// Adopt moves the HLC up to a revision from a trusted source, such as another node.
func (c *Clock) Adopt(seen meta.Revision) { c.now = max(c.now, seen) }

// AdoptUptime moves the uptime up to one that a peer or a shard has reached.
func (c *Clock) AdoptUptime(seen meta.Uptime) {
	c.uptimeOffset = max(c.uptimeOffset, seen.Add(-c.machine.Elapsed))
}

// Observe adopts a client's revision, and reports false instead if that is too far ahead to have come from this cluster.
// The lead is measured from physical time, or a client could push the HLC a little further with each request.
func (c *Clock) Observe(seen meta.Revision) bool {
	present := max(c.now, meta.Revision(c.machine.Wall))
	if c.wall.set {
		present = meta.Revision(c.Time())
	}
	if seen > max(c.now, present.Add(ObservedLead)) {
		return false
	}
	c.Adopt(seen)
	return true
}

// Nears reports whether a revision is ahead of the HLC, but close enough to wait for.
func (c *Clock) Nears(revision meta.Revision) bool {
	return c.now < revision && revision <= c.now.Add(ObservedLead)
}

// Stamp reserves consecutive revisions for some writes, and returns the first.
func (c *Clock) Stamp(writes int) meta.Revision {
	first := c.now + 1
	c.now += meta.Revision(writes)
	c.logicalLead += meta.Revision(writes)
	return first
}

// UpperBound is the revision that the HLC will resume from, once the caller has made it durable.
func (c *Clock) UpperBound() meta.Revision { return c.upperBound }

// UpperBoundDue is the time on the machine's own clock at which the HLC would reach its upper bound.
func (c *Clock) UpperBoundDue() meta.Time { return c.machine.Wall.Add(c.upperBound.Sub(c.now)) }

// NearsUpperBound reports whether a revision is so close to the upper bound that the bound should be raised.
func (c *Clock) NearsUpperBound(revision meta.Revision) bool {
	return revision.Add(UpperBoundLead/2) > c.upperBound
}

// RaiseUpperBound moves the upper bound well before the HLC reaches it, and reports whether it did.
func (c *Clock) RaiseUpperBound() bool {
	if !c.NearsUpperBound(c.now) {
		return false
	}
	c.upperBound = c.now.Add(UpperBoundLead)
	return true
}

// Tick counts heartbeat intervals. Timeouts are in ticks and not in time, so that a node that has been paused itself
// does not take its peers for silent.
type Tick int64

const (
	// FailureTicks is the failure-timeout setting.
	FailureTicks = 8
	// LongTimeoutTicks is for whatever may be slow only because the disk or network is busy. Node heartbeats notice real
	// failures long before.
	LongTimeoutTicks = 5 * FailureTicks
)

// Tick counts one more interval.
func (c *Clock) Tick() { c.ticks++ }

// Ticks is the number of intervals since the node was opened.
func (c *Clock) Ticks() Tick { return c.ticks }

// Since is the number of intervals since an earlier value of Ticks.
func (c *Clock) Since(earlier Tick) Tick { return c.ticks - earlier }

// Configure takes the length of a tick from the cluster's settings.
func (c *Clock) Configure(settings *wire.Settings) {
	c.tickInterval = time.Duration(settings.GetFailureTimeoutMs()) * time.Millisecond / FailureTicks
}

// TickInterval is the time between heartbeats.
func (c *Clock) TickInterval() time.Duration { return c.tickInterval }

// SlowCommit is how long a shard may commit nothing that it is given before that counts as an outage.
// It is also the longest gap between turns that does not count as a pause.
func (c *Clock) SlowCommit() time.Duration { return 500*time.Millisecond + 2*c.tickInterval }
