package node

import (
	"testing"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node/hlc"
	"github.com/shardd/shardd/internal/test/requests"
)

// expectLife puts a key, lets something happen, and wants the key to go between two times.
func (r *rig) expectLife(ttl, atLeast, atMost time.Duration, meanwhile func()) {
	r.Helper()
	r.wait(11 * time.Second) // The start's grace is over.
	began, key := r.now.Elapsed, []byte("k")
	r.do("k", requests.Writes(&api.Write{Sequence: r.sent + 1, FirstSentUptime: int64(r.node.Uptime()), Key: key, Ttl: ttl.Microseconds()}))
	meanwhile()
	for r.now.Elapsed-began <= atMost && r.do("k", requests.Gets(key)).Results[0].Outcome == api.Outcome_OK {
		r.wait(r.node.TickInterval())
	}
	if lived := r.now.Elapsed - began; lived < atLeast || lived > atMost {
		r.Errorf("the key lived for %v, want %v to %v", lived, atLeast, atMost)
	}
}

func TestAClientThatPushesTheClockMovesNoExpiry(t *testing.T) {
	const ttl = 5 * time.Second
	for _, step := range []time.Duration{hlc.ObservedLead / 5, hlc.ObservedLead} {
		r := newRig(t)
		r.expectLife(ttl, ttl, ttl+time.Second, func() {
			r.wait(2 * time.Second)
			for lead := step; lead <= hlc.ObservedLead; lead += step {
				r.push(meta.Revision(r.now.Wall.Add(lead)))
				r.wait(r.node.TickInterval())
			}
		})
	}
}

func TestALeapOfTheClockTakesNoTimeFromAKey(t *testing.T) {
	const ttl = 8 * time.Second
	r := newRig(t)
	r.expectLife(ttl, ttl, ttl+time.Second, func() { r.now.Wall = r.now.Wall.Add(2 * time.Second) })
}

func TestAPauseBetweenFindingAKeyDueAndRemovingItGivesItsGrace(t *testing.T) {
	const ttl, pause = time.Second, 3 * time.Second
	r := newRig(t)
	r.expectLife(ttl, ttl+pause+2*time.Second, ttl+pause+4*time.Second, func() {
		r.everyTurn = func() {
			if h := r.holder("k"); h.expiry.sweeping && h.state.NextExpiry.Add(expiryMargin) <= r.node.Time() {
				r.now, r.everyTurn = Time{Wall: r.now.Wall.Add(pause), Elapsed: r.now.Elapsed + pause}, func() {}
			}
		}
	})
}
