package hlc

import (
	"testing"
	"time"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

const year = 365 * 24 * time.Hour

// machines runs the wall clocks of nodes that all hear each other at once.
type machines struct {
	*testing.T
	elapsed time.Duration
	// skews is how far each machine's clock is ahead of the true time.
	skews []time.Duration
	walls []wallClock
}

func startMachines(t *testing.T, skews ...time.Duration) *machines {
	m := &machines{T: t, skews: skews, walls: make([]wallClock, len(skews))}
	for i := range skews {
		m.walls[i] = newWallClock(nil, m.reading(i))
	}
	m.run(time.Second)
	return m
}

func (m *machines) reading(i int) Reading {
	return Reading{Wall: at(m.elapsed).Wall.Add(m.skews[i]), Elapsed: m.elapsed}
}

func (m *machines) run(length time.Duration) {
	for end := m.elapsed + length; m.elapsed < end; {
		m.elapsed += 250 * time.Millisecond
		for i := range m.walls {
			var peers []PeerClocks
			for j, w := range m.walls {
				if j != i {
					peers = append(peers, PeerClocks{machine: m.reading(j).offset(), cluster: w.offset, confirmed: w.confirmed, leap: w.leap})
				}
			}
			m.walls[i].follow(m.reading(i), peers, len(m.walls))
		}
	}
}

func (m *machines) restart(i int) {
	w := m.walls[i]
	m.walls[i] = newWallClock(&wire.Clocks{Time: int64(w.at(m.elapsed)), Leap: w.leap.proto()}, m.reading(i))
}

// expect wants every node's time so far ahead of the true one, with a leap of this size on hold.
func (m *machines) expect(ahead, leap time.Duration) {
	m.Helper()
	for i, w := range m.walls {
		if got := w.offset.Sub(meta.Time(epoch)); got != ahead || w.leap.by != leap {
			m.Fatalf("at %v, node %d is %v ahead and holds a leap of %v; want %v and %v", m.elapsed, i+1, got, w.leap.by, ahead, leap)
		}
	}
}

func TestTheTimeIsTheMedianOfTheClocks(t *testing.T) {
	startMachines(t, 0, year, 0).expect(0, 0)
	startMachines(t, -year, 0, 0).expect(0, 0)
	startMachines(t, 0, time.Hour, 2*time.Hour).expect(time.Hour, 0)

	m := startMachines(t, 0, 0, 0)
	m.skews[0] = year
	m.run(2 * forwardHold)
	if m.expect(0, 0); m.walls[0].machineError != year || m.walls[1].machineError != 0 {
		t.Errorf("the machines' errors are %v and %v", m.walls[0].machineError, m.walls[1].machineError)
	}
}

func TestALeapAheadIsFollowedOnlyAfterAnHour(t *testing.T) {
	for _, nodes := range []int{1, 2, 3, 5} {
		m := startMachines(t, make([]time.Duration, nodes)...)
		leap := func(by time.Duration) {
			for i := range m.skews {
				m.skews[i] += by
			}
		}
		leap(year)
		m.run(forwardHold - time.Second)
		m.expect(0, year)
		leap(-year)
		m.run(time.Second)
		m.expect(0, 0)

		leap(time.Minute)
		m.run(forwardHold / 2)
		leap(year) // A further leap gets an hour of its own.
		m.run(forwardHold - time.Second)
		m.expect(0, year+time.Minute)
		m.run(2 * time.Second)
		m.expect(year+time.Minute, 0)

		leap(-year - time.Minute)
		m.run(backwardHold + time.Second)
		m.expect(0, 0)
	}
}

func TestAHoldOutlastsRestarts(t *testing.T) {
	m := startMachines(t, 0, 0, 0)
	m.skews = []time.Duration{year, year, year}
	m.run(forwardHold / 2)
	for i := range m.walls {
		m.restart(i)
	}
	m.run(time.Second)
	m.expect(0, year)
	m.walls[2] = newWallClock(nil, m.reading(2)) // A new node.
	m.run(forwardHold/2 - 2*time.Second)
	m.expect(0, year)
	m.run(2 * time.Second)
	m.expect(year, 0)
}

func TestANodeWhoseMachineWasSuspendedTakesTheOthersTime(t *testing.T) {
	m := startMachines(t, 0, 0, 0)
	m.walls[0].offset = m.walls[0].offset.Add(-time.Minute)
	m.run(time.Second)
	m.expect(0, 0)
}

func TestLateHeartbeatsAreNoStepOfAClock(t *testing.T) {
	m := startMachines(t, 0, 0, 0)
	const delay = time.Minute
	late := PeerClocks{machine: meta.Time(epoch).Add(-delay), cluster: meta.Time(epoch).Add(-delay), roundTrip: delay, confirmed: true}
	m.walls[0].follow(m.reading(0), []PeerClocks{late, late}, 3)
	m.expect(0, 0)
}

func TestANodeKeepsTheMajoritysTimeThoughTheClocksThatItHearsHaveAnotherMedian(t *testing.T) {
	m := startMachines(t, 0, 0, 0)
	behind := PeerClocks{machine: meta.Time(epoch).Add(-time.Minute), cluster: meta.Time(epoch), confirmed: true}
	for range 4 * backwardHold / time.Second {
		m.elapsed += time.Second
		if m.walls[0].follow(m.reading(0), []PeerClocks{behind, behind}, 5); m.walls[0].offset != meta.Time(epoch) {
			t.Fatalf("at %v the node has left the time that its peers keep", m.elapsed)
		}
	}
}

func TestANewNodesWrongClockGetsNoSecondVoteFromARestart(t *testing.T) {
	wrong := Reading{Wall: meta.Time(epoch).Add(year)}
	w := newWallClock(nil, wrong)
	w = newWallClock(&wire.Clocks{Time: int64(w.toStore(0))}, wrong)
	if w.follow(wrong, []PeerClocks{{machine: meta.Time(epoch)}}, 3); w.offset != meta.Time(epoch) {
		t.Errorf("the time is %v ahead", w.offset.Sub(meta.Time(epoch)))
	}
}

func TestOfTwoClocksThatDifferTheOneNearerTheLastKnownTimeCounts(t *testing.T) {
	const downtime = time.Minute
	for skew, want := range map[time.Duration]time.Duration{year: 0, -year: -downtime} {
		w := newWallClock(&wire.Clocks{Time: int64(at(-downtime).Wall)}, at(0))
		w.follow(at(0), []PeerClocks{{machine: meta.Time(epoch).Add(skew)}}, 3)
		if got := w.offset.Sub(meta.Time(epoch)); got != want || !w.provisional() {
			t.Errorf("beside a clock %v ahead the time is %v ahead, want %v; provisional: %v", skew, got, want, w.provisional())
		}
	}
}
