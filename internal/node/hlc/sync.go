package hlc

import (
	"fmt"
	"time"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node/turn"
	"github.com/shardd/shardd/internal/wire"
)

const (
	// storedEvery is how often an idle node stores its clocks, and so about how far a restart can set its uptime back.
	storedEvery = 30 * time.Second
	// notableLead is how far revisions must be ahead of physical time to be reported.
	notableLead = time.Minute
)

// Save returns the clocks for the caller to store, and notes that it has.
func (c *Clock) Save() *wire.Clocks {
	c.storedAt = c.machine.Elapsed
	clocks := c.proto()
	clocks.Calendar = c.calendar.proto()
	return clocks
}

func (c *Clock) proto() *wire.Clocks {
	return &wire.Clocks{Time: int64(c.wall.toStore(c.machine.Elapsed)), Uptime: int64(c.Uptime()), Leap: c.wall.leap.proto()}
}

// Describe puts this node's clocks in a heartbeat.
func (c *Clock) Describe(h *wire.Heartbeat) {
	h.WallClock = int64(c.machine.Wall)
	h.ClockConfirmed = c.wall.confirmed
	h.Clocks = c.proto()
	h.SentAt = c.machine.Elapsed.Microseconds()
}

// ReadPeer takes a peer's clocks from a heartbeat that has just arrived, and that echoes one of this node's.
func (c *Clock) ReadPeer(h *wire.Heartbeat) *PeerClocks {
	now := c.machine.Elapsed
	return &PeerClocks{
		machine: meta.Time(h.WallClock).Add(-now), cluster: meta.Time(h.Clocks.GetTime()).Add(-now),
		roundTrip: max(now-time.Duration(h.EchoSentAt)*time.Microsecond, 0),
		confirmed: h.ClockConfirmed, leap: leapFrom(h.Clocks.GetLeap()),
	}
}

// Adjustment is what came of following the peers' clocks.
type Adjustment struct {
	// FellBack says that physical time has stepped backwards, so timers that were set by it would fire late.
	FellBack bool
	// MustSave says that the stored clocks are out of date.
	MustSave bool
	// Notes are for the operator.
	Notes []turn.Note
}

// Follow adjusts physical time to the clocks of the peers that are heard. The cluster has so many members in all.
func (c *Clock) Follow(heard []PeerClocks, members int) Adjustment {
	before := c.wall
	c.wall.follow(c.machine, heard, members)
	c.followWall()
	stepped := !c.wall.offset.Near(before.offset, Tolerance)
	if stepped {
		c.disruptedAt = c.machine.Elapsed
	}
	c.keepCalendar(before)
	return Adjustment{
		FellBack: stepped && c.wall.offset < before.offset,
		MustSave: stepped || c.wall.leap.seenAt != before.leap.seenAt || c.machine.Elapsed-c.storedAt >= storedEvery,
		Notes:    c.changesSince(before),
	}
}

// changesSince words what an adjustment has changed.
func (c *Clock) changesSince(before wallClock) (notes []turn.Note) {
	note := func(weight turn.Weight, text string) { notes = append(notes, turn.Note{Weight: weight, Text: text}) }
	w := &c.wall
	step := w.offset.Sub(before.offset).Round(time.Millisecond)
	switch {
	case w.leap.by > 0 && !w.leap.resembles(before.leap):
		note(turn.Warning, fmt.Sprintf(
			"the nodes' clocks have leapt %v ahead; the cluster keeps its own time, and follows them in %v unless they are put back",
			w.leap.by.Round(time.Millisecond), w.leap.followedAt().Sub(c.Time()).Round(time.Second)))
	case before.confirmed && step.Abs() > Tolerance:
		note(turn.Warning, fmt.Sprintf("the cluster's time has stepped by %v, to follow the nodes' clocks", step))
	case before.leap.by > 0 && w.leap.by == 0:
		note(turn.News, "the nodes' clocks agree with the cluster's time again")
	}
	if w.machineError != 0 && before.machineError == 0 {
		note(turn.Warning, fmt.Sprintf(
			"this machine's clock is %v off the other nodes'; following theirs until it is set right", w.machineError))
	} else if w.machineError == 0 && before.machineError != 0 {
		note(turn.News, "this machine's clock agrees with the other nodes' again")
	}
	if lead := c.revisionLead(); lead != 0 && (!before.confirmed || step < -Tolerance) {
		note(turn.Warning, fmt.Sprintf(
			"revisions are %v ahead of the time, and stay so; expiries and history go by the clocks", lead.Round(time.Second)))
	}
	return notes
}

// revisionLead is how far revisions are ahead of physical time, or 0 if that is not far. They stay ahead after clocks
// that were far ahead have been put right, and after the restore of a backup from such a cluster.
func (c *Clock) revisionLead() time.Duration {
	if lead := c.now.Sub(meta.Revision(c.Time())); c.wall.confirmed && lead > notableLead {
		return lead
	}
	return 0
}

// Health is what is amiss with time, as one node sees it. The zero value says that nothing is.
type Health struct {
	// Unconfirmed says that the node has yet to hear enough other clocks to be sure of the time.
	Unconfirmed bool
	// MachineError is how far the machine's clock is ahead of the other nodes', if too far off to be used.
	MachineError time.Duration
	// Leap is how far the nodes' clocks have leapt ahead of the cluster's time, which follows them after LeapHold more.
	Leap, LeapHold time.Duration
	// RevisionLead is how far revisions are ahead of the cluster's time, if by over a minute.
	RevisionLead time.Duration
}

// Health reports on the clocks.
func (c *Clock) Health() Health {
	w := &c.wall
	health := Health{Unconfirmed: !w.confirmed, MachineError: w.machineError, RevisionLead: c.revisionLead()}
	if w.leap.by > 0 {
		health.Leap = w.leap.by
		health.LeapHold = max(w.leap.followedAt().Sub(c.Time()), 0)
	}
	return health
}
