package node

import (
	"math"
	"testing"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node/hlc"
	"github.com/shardd/shardd/internal/test/requests"
	"github.com/shardd/shardd/internal/wire"
)

func TestOnlyALoneNodeTrustsItsWallClockUnchecked(t *testing.T) {
	for state, lone := range map[wire.Member_State]bool{wire.Member_ACTIVE: false, wire.Member_RETIRED: true} {
		r := newRig(t, &wire.Member{Id: 2, State: state})
		if followed := r.node.Clock() >= epoch; followed != lone {
			t.Errorf("beside a silent %v member the clock is %d, and the wall clock %d", state, r.node.Clock(), epoch)
		}
	}
}

func TestAClientCannotPushTheClockStepByStep(t *testing.T) {
	r := newRig(t)
	r.put("a", "1")
	for range 10 {
		r.push(r.node.Clock().Add(hlc.ObservedLead))
	}
	if revision := meta.Time(r.put("a", "2")); revision > r.now.Wall.Add(hlc.ObservedLead+time.Millisecond) {
		t.Errorf("a write's revision is %d µs ahead of the time", revision-r.now.Wall)
	}
}

func TestAWriteFirstSentFarInTheFutureIsToldToStartAgain(t *testing.T) {
	r := newRig(t)
	for firstSent, refused := range map[meta.Uptime]bool{r.node.Uptime().Add(time.Minute): false, r.node.Uptime().Add(48 * time.Hour): true, math.MaxInt64: true} {
		reply := r.call("a", requests.Writes(&api.Write{Sequence: r.sent + 1, FirstSentUptime: int64(firstSent), Key: []byte("a")}))
		if len(reply.Results) != 1 || (reply.Results[0].Outcome == api.Outcome_FORGOTTEN) != refused {
			t.Errorf("a write first sent at %d got %v", firstSent, reply)
		}
	}
}

func TestARestartWaitsForTheUpperBoundThoughTheMachinesClockIsAhead(t *testing.T) {
	r := newRig(t, &wire.Member{Id: 2})
	r.now.Wall = r.now.Wall.Add(time.Hour)
	r.turn(func() {
		r.node.clock.Adopt(epoch)
		r.node.disk.afterSync(func() {})
	})
	if wait := OpenWait(r.store, r.now.Wall.Add(100*time.Millisecond)); wait != hlc.UpperBoundLead-100*time.Millisecond {
		t.Errorf("a restart 100 ms after the upper bound was raised waits %v", wait)
	}
}

func TestANodeThatIsCutOffDoesNotCallARevisionFalse(t *testing.T) {
	r := newRig(t, &wire.Member{Id: 2})
	r.node.peers.Need(r.node.peers.GetOrAdd(2))
	r.turn(func() { r.node.Refused(2) })
	for revision, want := range map[meta.Revision]api.Refusal_Reason{
		epoch.Add(5 * 365 * 24 * time.Hour): api.Refusal_BUSY, meta.Newest: api.Refusal_INVALID,
	} {
		if reply := r.call("a", requests.Scan(&api.ScanPage{Revision: int64(revision)})); reply.Refusal.GetReason() != want {
			t.Errorf("a scan at %d got %v, want %v", revision, reply, want)
		}
	}
}
