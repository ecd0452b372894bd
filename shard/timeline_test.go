package shard

import (
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

// newFormat1Rig has a shard as the first release left it, and proposes as that did.
func newFormat1Rig(t *testing.T) *rig {
	r := newRig(t)
	r.format1 = true
	r.shards[0].state.Version = 0
	return r
}

func (r *rig) upgrade() {
	r.format1 = false
	for _, m := range r.shards {
		apply(m, &wire.Command{Version: uint32(stampedVersion), Stamp: r.stamp()})
	}
}

func attemptUntil(deadline meta.Revision) *api.Attempt {
	origin := &api.Origin{Session: []byte("the origin's id."), Write: &api.OriginWrite{Sequence: 1, FirstSentUptime: int64(deadline), Key: []byte("k")}}
	return &api.Attempt{Id: []byte("the attempt's id"), PrimaryKey: []byte("k"), Deadline: int64(deadline), Origin: origin}
}

func (r *rig) decideOn(attempt *api.Attempt) *api.Write {
	put := &api.Transaction{Then: []*api.Write{{Key: []byte("k"), Value: []byte("decided")}}}
	return r.number(&api.Write{Kind: api.Write_DECIDE, Key: []byte("k"), Attempt: attempt, Transaction: put})
}

func TestEntriesOfFormat1KeepTheirMeaning(t *testing.T) {
	r := newFormat1Rig(t)
	put := r.expect(r.number(&api.Write{Key: []byte("lease"), Ttl: 5000}), api.Outcome_OK)
	r.expect(r.number(&api.Write{Kind: api.Write_RENEW, Key: []byte("lease"), Ttl: 10}), api.Outcome_OK)
	add := r.add("n", 1)
	r.send(add)
	r.expect(r.decideOn(attemptUntil(r.now)), api.Outcome_LATE)

	m := r.shards[0]
	lease, _ := m.data.Newest([]byte("lease"), nil)
	if lease.Expires != meta.Time(put.revision+5000) || lease.Extra != 0 || m.state.Proto().Timeline != nil {
		t.Errorf("format 1 would not have stored %+v and %v", lease, m.state.Proto())
	}
	r.reopen()
	r.upgrade()
	if again := r.expect(add, api.Outcome_OK); again.count != 1 {
		t.Errorf("after the upgrade a resent add gave %d", again.count)
	}
	r.expect(r.decideOn(attemptUntil(r.now+10)), api.Outcome_OK)
}

func TestNoDecisionFollowsAnInquiryWhateverALaterLeadersClockSays(t *testing.T) {
	for _, change := range []func(*rig){func(*rig) {}, func(r *rig) { r.split("f") }, func(r *rig) { r.split("f"); r.merge(1) }, (*rig).reopen} {
		r := newRig(t)
		attempt := attemptUntil(r.now.Add(time.Minute))
		r.expect(r.number(&api.Write{Kind: api.Write_INQUIRE, Key: []byte("k"), Attempt: attempt}), api.Outcome_LATE)
		change(r)
		r.expect(r.decideOn(attempt), api.Outcome_LATE)
	}
}

func TestALeapOfTheRevisionsPassesNoDeadline(t *testing.T) {
	r := newRig(t)
	decide := r.decideOn(attemptUntil(r.now.Add(time.Second)))
	batch := &api.Writes{Session: make([]byte, len(meta.SessionID{})), Writes: []*api.Write{decide}}
	command := &wire.Command{Revision: int64(r.now.Add(time.Hour)), Stamp: r.stamp(), Writes: Logged([]*api.Writes{batch})}
	if got := apply(r.shards[0], command).Results[0][0]; got.Outcome != api.Outcome_OK || got.Time != int64(r.now+1) {
		t.Errorf("the decision gave %v, want it made at the time %d", got, r.now+1)
	}
}

func TestTheDedupThresholdTrailsByARetentionOfService(t *testing.T) {
	const retention = 8 * time.Minute
	var s State
	pass := func(length, serving time.Duration) {
		now := s.Timeline.Uptime.Add(length)
		s.advanceTime(Stamp{Time: meta.Time(now), Uptime: now, ServingFor: serving, Retention: retention})
		if stored := s.Timeline.proto(); !proto.Equal(timelineFrom(stored).proto(), stored) {
			t.Fatalf("%v did not come back from the store", stored)
		}
	}
	pass(time.Hour, time.Hour)
	written := s.Timeline.Uptime
	pass(retention/2, time.Hour)
	pass(time.Hour, 0)
	pass(retention/2-time.Second, time.Hour)
	if s.DedupThreshold > written {
		t.Errorf("the dedup threshold has passed a write by %v, a second early", s.DedupThreshold.Sub(written))
	}
	pass(retention/marksPerRetention+time.Second, time.Hour)
	if s.DedupThreshold <= written {
		t.Errorf("the dedup threshold is still %v short of the write", written.Sub(s.DedupThreshold))
	}
}
