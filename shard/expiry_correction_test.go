package shard

import (
	"slices"
	"testing"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/store"
)

const (
	noon meta.Time = 1_800_000_000_000_000
	day            = 24 * time.Hour
)

// clocked is a shard's state, which has had one command at noon.
type clocked struct{ State }

func newClocked() *clocked {
	s := &clocked{}
	s.advanceTime(Stamp{Time: noon, Uptime: 1, Retention: time.Minute})
	return s
}

// pass applies a command after so much service, in which the time of day has also taken a step.
func (s *clocked) pass(elapsed, step time.Duration, provisional bool) {
	t := s.Timeline
	s.advanceTime(Stamp{
		Time: t.Time.Add(elapsed + step), Uptime: t.Uptime.Add(elapsed), Provisional: provisional, ServingFor: elapsed, Retention: time.Minute,
	})
}

func (s *clocked) lease(ttl time.Duration) store.Version {
	return store.Version{Expires: s.Timeline.Time.Add(ttl), TTL: ttl}
}

func (s *clocked) expectLeft(t *testing.T, v store.Version, want time.Duration) {
	t.Helper()
	once := s.Timeline.retimed(v, s.Timeline.Time)
	if twice := s.Timeline.retimed(once, s.Timeline.Time); once.Expires.Sub(s.Timeline.Time) != want || twice.Expires != once.Expires {
		t.Errorf("the key has %v left, and %v when retimed again; want %v", once.Expires.Sub(s.Timeline.Time), twice.Expires.Sub(s.Timeline.Time), want)
	}
}

func TestAFallThatIsUndoneCostsNoKeyItsTime(t *testing.T) {
	for _, idle := range []time.Duration{time.Second, 2 * time.Hour} {
		s := newClocked()
		s.pass(idle, -time.Hour, false)
		v := s.lease(time.Minute)
		s.pass(time.Second, time.Hour, false)
		s.expectLeft(t, v, 59*time.Second)
	}
}

func TestConfirmingATimeThatWasBehindUsesUpNoGrace(t *testing.T) {
	for _, step := range []time.Duration{300 * time.Millisecond, 3 * time.Second} {
		s := newClocked()
		v := s.lease(5 * time.Second)
		restart := noon.Add(time.Minute)
		s.advanceTime(Stamp{
			Time: restart, Uptime: 2, Provisional: true, Unconfirmed: true, Served: restart, Retention: time.Minute,
			Outage: Outage{Ended: restart, Length: LongOutage},
		})
		s.pass(time.Second, step, false)
		end := s.Timeline.Time.Add(4 * time.Second)
		if !s.Timeline.outages.spare(v, end-1) || s.Timeline.outages.spare(v, end) {
			t.Errorf("after a step of %v the outages are %+v; want a grace until %d", step, s.Timeline.outages, end)
		}
	}
}

func TestALongShutdownUndoesNoMoreThanAFall(t *testing.T) {
	s := newClocked()
	s.pass(time.Second, -10*time.Second, false)
	v := s.lease(day)
	s.pass(0, 7*day, false)
	s.expectLeft(t, v, -6*day+10*time.Second)
}

func TestARequestIDStaysTooOldThroughAFallAndItsUndoing(t *testing.T) {
	s := newClocked()
	s.pass(time.Hour, 0, false)
	s.pass(time.Second, -day, false)
	s.pass(time.Second, day, false)
	if s.Timeline.remembersSince(noon) {
		t.Error("a write from an hour ago counts as remembered")
	}
}

func TestAKeyOfFormat1ThatWasRenewedForLessKeepsItsExpiry(t *testing.T) {
	v := store.Version{Expires: noon.Add(90 * day), TTL: 10 * time.Second}
	s := newClocked()
	s.pass(0, 0, true)
	s.pass(0, time.Minute, false)
	s.expectLeft(t, v, 90*day-time.Minute)
	s.pass(0, -time.Minute, false)
	s.expectLeft(t, v, 90*day-time.Minute)
}

func TestAMergeHidesNoStepFromTheFrozenShard(t *testing.T) {
	left, right := newClocked(), newClocked()
	right.pass(time.Second, 0, true)
	v := right.lease(time.Minute)
	left.pass(2*time.Second, day, false)
	right.catchUp(left.Timeline)
	left.Timeline.absorb(right.Timeline)
	left.expectLeft(t, v, 59*time.Second)
}

func TestHeldHistoryCanMostlyGoWhenTheHoldEnds(t *testing.T) {
	var h history
	now := noon
	for range 10_000 {
		now = now.Add(time.Second)
		h.record(period{first: meta.Revision(now), last: meta.Revision(now), began: now, time: now, size: store.Size{Versions: 1}}, gcLimit{revision: meta.Newest, stamped: true})
	}
	limit := gcLimit{revision: meta.Newest, time: now.Add(-5 * time.Minute)}
	var kept int64
	for _, p := range slices.DeleteFunc(h.periods, limit.passes) {
		kept += p.size.Versions
	}
	if kept > 2000 {
		t.Errorf("%d of 10,000 writes must stay, though only 300 are within the history", kept)
	}
}

func TestAKeyThatIsRolledBackGetsAGrace(t *testing.T) {
	r := newRig(t)
	first := r.expect(r.number(&api.Write{Key: []byte("k"), Value: []byte("old"), Ttl: time.Minute.Microseconds()}), api.Outcome_OK)
	r.now = r.now.Add(time.Hour)
	r.expect(r.number(&api.Write{Key: []byte("k"), Value: []byte("new"), Ttl: time.Second.Microseconds()}), api.Outcome_OK)
	for _, kind := range []api.Write_Kind{api.Write_HALT, api.Write_ROLL_BACK, api.Write_RESUME} {
		r.expect(r.number(&api.Write{Kind: kind, Key: []byte("k"), Bulk: &api.Bulk{RollbackTo: int64(first.revision)}}), api.Outcome_OK)
	}
	if got := r.get("k"); string(got.Value) != "old" || !meta.Time(got.Expires).Near(meta.Time(r.now).Add(MaxGrace), time.Millisecond) {
		t.Errorf("at %d the key is %v", r.now, got)
	}
}
