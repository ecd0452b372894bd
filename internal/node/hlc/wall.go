package hlc

import (
	"slices"
	"time"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

const (
	// Tolerance is the largest step of the machines' clocks that the cluster's time follows at once. A larger step is a leap.
	Tolerance = 500 * time.Millisecond
	// A leap is followed once it has lasted for a hold time. Following a leap forwards deletes keys and history, which cannot be
	// undone, so an operator gets an hour to put the clocks right. Following one backwards deletes nothing.
	forwardHold  = time.Hour
	backwardHold = 5 * time.Second
	// sameLeap is how much the size of a leap may change before its hold starts again.
	sameLeap = time.Minute
	// promptRoundTrip is the longest round trip of heartbeats whose reading of a peer's clocks can confirm the time.
	promptRoundTrip = time.Second
)

// wallClock is the cluster's physical time, as one node keeps it. It runs on the machine's elapsed time, and follows the
// median of the machines' clocks, so one wrong clock among three changes nothing.
//
// Each clock is held as an offset: the time that it showed when this machine's elapsed time was zero.
type wallClock struct {
	offset meta.Time
	// resumed is the offset that carries on from the time at which the node last stopped. It breaks ties between clocks.
	resumed meta.Time
	// set says that the offset rests on more than this machine's word, or that there is no other machine.
	set bool
	// guessed says that the node is new, so its offset is only its machine's until it is set.
	guessed bool
	// confirmed says that no single wrong clock can have misled the node since it started.
	confirmed bool
	leap      leap
	// machineError is how far the machine's own clock is ahead of the median, or 0 within Tolerance.
	machineError time.Duration
}

// leap is a step of the median clock that the cluster's time has yet to follow. The zero value is none.
type leap struct {
	by time.Duration
	// seenAt is the cluster's time when a node first saw it.
	seenAt meta.Time
}

func leapFrom(p *wire.Leap) leap {
	return leap{by: meta.Time(p.GetBy()).Sub(0), seenAt: meta.Time(p.GetSeenAt())}
}

func (l leap) proto() *wire.Leap {
	if l.by == 0 {
		return nil
	}
	return &wire.Leap{By: l.by.Microseconds(), SeenAt: int64(l.seenAt)}
}

// resembles reports whether two leaps go the same way by about the same amount.
func (l leap) resembles(other leap) bool {
	return l.by != 0 && other.by != 0 && (l.by > 0) == (other.by > 0) && (l.by-other.by).Abs() <= sameLeap
}

// followedAt is the cluster's time at which the hold ends.
func (l leap) followedAt() meta.Time {
	if l.by > 0 {
		return l.seenAt.Add(forwardHold)
	}
	return l.seenAt.Add(backwardHold)
}

// PeerClocks is what a heartbeat told of a peer's clocks.
type PeerClocks struct {
	// machine and cluster are the offsets of the peer's machine and of its wallClock, had the heartbeat taken no time.
	machine, cluster meta.Time
	// roundTrip is the longest that the heartbeat can have taken.
	roundTrip time.Duration
	confirmed bool
	leap      leap
}

// nearest returns the offset closest to guess that the reading allows, given that the heartbeat may have taken up to
// roundTrip. So a late heartbeat never looks like a step of a clock.
func (p PeerClocks) nearest(reading, guess meta.Time) meta.Time {
	return min(max(guess, reading), reading.Add(p.roundTrip))
}

// newWallClock resumes at the stored time, which is a lower bound unless the clocks were wrong then.
// A new node has no stored time, and starts from its machine's.
func newWallClock(stored *wire.Clocks, now Reading) wallClock {
	w := wallClock{resumed: meta.Time(stored.GetTime()).Add(-now.Elapsed), leap: leapFrom(stored.GetLeap())}
	w.offset = w.resumed
	if stored.GetTime() == 0 {
		w.offset = now.offset()
		w.guessed = true
	}
	return w
}

func (w *wallClock) at(elapsed time.Duration) meta.Time { return w.offset.Add(elapsed) }

// toStore is the time for a restart to carry on from, or 0. A guess is left out, or a wrong clock would get two votes.
func (w *wallClock) toStore(elapsed time.Duration) meta.Time {
	if w.guessed && !w.set {
		return 0
	}
	return w.at(elapsed)
}

// provisional reports whether the time may yet step forwards without any time having passed.
func (w *wallClock) provisional() bool { return !w.confirmed || w.leap.by > 0 }

// follow adjusts the time to the readings of the peers that are heard. The cluster has so many members in all.
func (w *wallClock) follow(now Reading, peers []PeerClocks, members int) {
	if len(peers) == 0 && members > 1 {
		return // With nobody to compare with, the node keeps to the last time that others agreed on.
	}
	w.set = true
	if !w.confirmed {
		w.findTime(now, peers, members)
	}
	agreed := medianMachine(now, peers, w.offset, w.offset)
	w.machineError = 0
	if !now.offset().Near(agreed, Tolerance) {
		w.machineError = now.offset().Sub(agreed)
	}
	if w.confirmed {
		w.joinMajority(peers)
		w.approach(agreed, now, peers)
	}
}

// findTime sets the time of a node that has just started. It takes the time from peers that are sure of it, since they may be
// holding out against a leap, and otherwise from the machines' clocks.
func (w *wallClock) findTime(now Reading, peers []PeerClocks, members int) {
	own := now.offset()
	prompt := slices.DeleteFunc(slices.Clone(peers), func(p PeerClocks) bool { return p.roundTrip > promptRoundTrip })
	if times := confirmedTimes(peers, own); len(times) > 0 {
		w.offset = median(times, w.resumed)
		w.confirmed = slices.ContainsFunc(prompt, func(p PeerClocks) bool { return p.confirmed })
		return
	}
	w.offset = medianMachine(now, peers, own, w.resumed)
	if held := w.offset.Add(-w.leap.by); w.leap.by > 0 && held >= w.resumed.Add(-Tolerance) {
		w.offset = held // The node stopped during a hold, and the clocks are still as far ahead.
	}
	// Of two clocks that differ, either may be the wrong one.
	pairAgrees := len(prompt) == 1 && own.Near(prompt[0].nearest(prompt[0].machine, own), Tolerance)
	w.confirmed = pairAgrees || len(prompt) >= min(members-1, 2)
}

// joinMajority takes the time that most nodes keep. A node can lose it when its machine is suspended, which stops
// elapsed time, or by starting while the others hold out against a leap.
func (w *wallClock) joinMajority(peers []PeerClocks) {
	if kept := median(append(confirmedTimes(peers, w.offset), w.offset), w.offset); !kept.Near(w.offset, Tolerance) {
		w.offset = kept
	}
}

// approach follows the machines' agreed clock at once over a small step, and over a leap when its hold has passed.
func (w *wallClock) approach(agreed meta.Time, now Reading, peers []PeerClocks) {
	seen := leap{by: agreed.Sub(w.offset), seenAt: w.at(now.Elapsed)}
	if seen.resembles(w.leap) {
		seen.seenAt = min(seen.seenAt, w.leap.seenAt)
	}
	for _, p := range peers {
		if seen.resembles(p.leap) {
			seen.seenAt = min(seen.seenAt, p.leap.seenAt) // So that all nodes follow it together.
		}
	}
	w.leap = seen
	if seen.by.Abs() <= Tolerance || w.at(now.Elapsed) >= seen.followedAt() && seen.isCommon(agreed, peers) {
		w.offset = agreed
		w.leap = leap{}
	}
}

// isCommon reports whether most nodes see a leap too, or have followed it to an offset. Nodes that hear different peers can
// find different medians, and one that followed its own alone would be pulled back by the majority, over and over.
func (l leap) isCommon(offset meta.Time, peers []PeerClocks) bool {
	margin := 1
	for _, p := range peers {
		switch {
		case !p.confirmed:
		case l.resembles(p.leap) || p.nearest(p.cluster, offset).Near(offset, Tolerance):
			margin++
		default:
			margin--
		}
	}
	return margin > 0
}

// confirmedTimes lists the offsets of the cluster's time as the confirmed peers keep it.
func confirmedTimes(peers []PeerClocks, guess meta.Time) (offsets []meta.Time) {
	for _, p := range peers {
		if p.confirmed {
			offsets = append(offsets, p.nearest(p.cluster, guess))
		}
	}
	return offsets
}

// medianMachine returns the median offset of this machine's clock and the peers' machines' clocks.
func medianMachine(now Reading, peers []PeerClocks, guess, tieBreak meta.Time) meta.Time {
	offsets := []meta.Time{now.offset()}
	for _, p := range peers {
		offsets = append(offsets, p.nearest(p.machine, guess))
	}
	return median(offsets, tieBreak)
}

// median counts tieBreak as one more offset if their number is even.
func median(offsets []meta.Time, tieBreak meta.Time) meta.Time {
	if len(offsets)%2 == 0 {
		offsets = append(offsets, tieBreak)
	}
	slices.Sort(offsets)
	return offsets[len(offsets)/2]
}
