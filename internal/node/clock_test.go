package node

import (
	"math"
	"testing"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/test/requests"
	"github.com/shardd/shardd/internal/wire"
)

// at is a reading of right clocks, so long after the epoch.
func at(elapsed time.Duration) Time {
	return Time{Wall: meta.Time(epoch).Add(elapsed), Elapsed: elapsed}
}

// loneClock is that of a cluster's only node.
func loneClock(ceiling meta.Revision) *clock {
	c := newClock(ceiling, nil, at(0))
	c.wall.follow(at(0), nil, 1)
	return &c
}

func TestAClockThatIsAheadRunsSlowUntilTheWallCatchesUp(t *testing.T) {
	c := loneClock(epoch.Add(time.Second))
	for elapsed := time.Second; elapsed <= 101*time.Second; elapsed += time.Second {
		before := c.now
		c.setTime(at(elapsed), time.Minute)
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
	seen := epoch.Add(observedLead)
	if c.observe(seen+1) || c.observe(meta.Newest) || !c.observe(seen) || !c.observe(-1) {
		t.Error("only revisions up to the allowed lead should be observed")
	}
	if first, second := c.stamp(3), c.stamp(1); first != seen+1 || second != first+3 {
		t.Errorf("after %d, three writes start at %d and the next at %d", seen, first, second)
	}
}

func TestTheCeilingStaysAheadAndMovesRarely(t *testing.T) {
	c, raised := loneClock(epoch), 0
	for range 1000 {
		c.adopt(c.now.Add(time.Millisecond))
		if c.raiseCeiling() {
			raised++
		}
		if c.ceiling <= c.now || c.ceiling > c.now.Add(ceilingLead) {
			t.Fatalf("at %d the ceiling is %d", c.now, c.ceiling)
		}
	}
	if raised > 4 {
		t.Errorf("the ceiling moved %d times in a second", raised)
	}
}

func TestOnlyALoneNodeTrustsItsWallClockUnchecked(t *testing.T) {
	for state, lone := range map[wire.Member_State]bool{wire.Member_ACTIVE: false, wire.Member_RETIRED: true} {
		r := newRig(t, &wire.Member{Id: 2, State: state})
		if followed := r.node.Clock() >= epoch; followed != lone {
			t.Errorf("beside a silent %v member the clock is %d, and the wall clock %d", state, r.node.Clock(), epoch)
		}
	}
}

func TestWritesDoNotMakeTheClockRunFast(t *testing.T) {
	c := loneClock(epoch)
	for elapsed := time.Millisecond; elapsed <= 10*time.Second; elapsed += time.Millisecond {
		c.stamp(500)
		c.setTime(at(elapsed), time.Minute)
	}
	if c.now != meta.Revision(c.machine.Wall) {
		t.Errorf("after ten seconds of 500,000 writes each, the clock is %d µs ahead", c.now-meta.Revision(c.machine.Wall))
	}
}

func TestAClientCannotPushTheClockStepByStep(t *testing.T) {
	r := newRig(t)
	r.put("a", "1")
	for range 10 {
		r.push(r.node.clock.now.Add(observedLead))
	}
	if revision := meta.Time(r.put("a", "2")); revision > r.now.Wall.Add(observedLead+time.Millisecond) {
		t.Errorf("a write's revision is %d µs ahead of the time", revision-r.now.Wall)
	}
}

func TestAWriteBornFarInTheFutureIsToldToStartAgain(t *testing.T) {
	r := newRig(t)
	for born, refused := range map[meta.Uptime]bool{r.node.Uptime().Add(time.Minute): false, r.node.Uptime().Add(48 * time.Hour): true, math.MaxInt64: true} {
		reply := r.call("a", requests.Writes(&api.Write{Sequence: r.sent + 1, FirstSentUptime: int64(born), Key: []byte("a")}))
		if len(reply.Results) != 1 || (reply.Results[0].Outcome == api.Outcome_FORGOTTEN) != refused {
			t.Errorf("a write born at %d got %v", born, reply)
		}
	}
}

func TestARestartWaitsForTheCeilingThoughTheMachinesClockIsAhead(t *testing.T) {
	r := newRig(t, &wire.Member{Id: 2})
	r.now.Wall = r.now.Wall.Add(time.Hour)
	r.turn(func() {
		r.node.clock.adopt(epoch)
		r.node.afterSync(func() {})
	})
	if wait := OpenWait(r.node.store, r.now.Wall.Add(100*time.Millisecond)); wait != ceilingLead-100*time.Millisecond {
		t.Errorf("a restart 100 ms after the ceiling was raised waits %v", wait)
	}
}

func TestANodeThatIsCutOffDoesNotCallARevisionFalse(t *testing.T) {
	r := newRig(t, &wire.Member{Id: 2})
	r.node.peers.get(2).down = true
	for revision, want := range map[meta.Revision]api.Refusal_Reason{
		epoch.Add(5 * 365 * 24 * time.Hour): api.Refusal_BUSY, meta.Newest: api.Refusal_INVALID,
	} {
		if reply := r.call("a", requests.Scan(&api.ScanPage{Revision: int64(revision)})); reply.Refusal.GetReason() != want {
			t.Errorf("a scan at %d got %v, want %v", revision, reply, want)
		}
	}
}
