package hlc

import (
	"testing"
	"time"

	"github.com/shardd/shardd/internal/meta"
)

const epoch meta.Revision = 1_800_000_000_000_000

// at is a reading of right clocks, so long after the epoch.
func at(elapsed time.Duration) Reading {
	return Reading{Wall: meta.Time(epoch).Add(elapsed), Elapsed: elapsed}
}

// loneClock is that of a cluster's only node.
func loneClock(upperBound meta.Revision) *Clock {
	c := New(upperBound, nil, at(0))
	c.wall.follow(at(0), nil, 1)
	return c
}

func TestAClockThatIsAheadRunsSlowUntilTheWallCatchesUp(t *testing.T) {
	c := loneClock(epoch.Add(time.Second))
	for elapsed := time.Second; elapsed <= 101*time.Second; elapsed += time.Second {
		before := c.now
		c.Advance(at(elapsed))
		if c.now < before.Add(990*time.Millisecond) {
			t.Fatalf("in second %v the clock went from %d to %d", elapsed, before, c.now)
		}
	}
	if c.now != meta.Revision(c.machine.Wall) {
		t.Errorf("the clock is still %d µs ahead", c.now-meta.Revision(c.machine.Wall))
	}
}

func TestStampsRiseAboveWhatWasObserved(t *testing.T) {
	c := loneClock(epoch)
	seen := epoch.Add(ObservedLead)
	if c.Observe(seen+1) || c.Observe(meta.Newest) || !c.Observe(seen) || !c.Observe(-1) {
		t.Error("only revisions up to the allowed lead should be observed")
	}
	if first, second := c.Stamp(3), c.Stamp(1); first != seen+1 || second != first+3 {
		t.Errorf("after %d, three writes start at %d and the next at %d", seen, first, second)
	}
}

func TestTheUpperBoundStaysAheadAndMovesRarely(t *testing.T) {
	c, raised := loneClock(epoch), 0
	for range 1000 {
		c.Adopt(c.now.Add(time.Millisecond))
		if c.RaiseUpperBound() {
			raised++
		}
		if c.upperBound <= c.now || c.upperBound > c.now.Add(UpperBoundLead) {
			t.Fatalf("at %d the upper bound is %d", c.now, c.upperBound)
		}
	}
	if raised > 4 {
		t.Errorf("the upper bound moved %d times in a second", raised)
	}
}

func TestWritesDoNotMakeTheClockRunFast(t *testing.T) {
	c := loneClock(epoch)
	for elapsed := time.Millisecond; elapsed <= 10*time.Second; elapsed += time.Millisecond {
		c.Stamp(500)
		c.Advance(at(elapsed))
	}
	if c.now != meta.Revision(c.machine.Wall) {
		t.Errorf("after ten seconds of 500,000 writes each, the clock is %d µs ahead", c.now-meta.Revision(c.machine.Wall))
	}
}
