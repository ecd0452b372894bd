package sim

import (
	"errors"
	"testing"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/router"
)

const day = 24 * time.Hour

// slowHeartbeats lets a story run through hours.
func (s *script) slowHeartbeats() {
	s.configure(func(settings *wire.Settings) { settings.FailureTimeoutMs = 8000 })
}

func (s *script) configure(change func(*wire.Settings)) {
	p := &pending{what: &task{"the change of a setting"}}
	s.operator.editUntilDone(s.user, func(record *wire.Cluster) { change(record.Settings) }, func(*wire.Cluster) { p.finish(nil) })
	s.await(p)
}

// restartAllAt has every node start with its clock so far ahead of the true time.
func (s *script) restartAllAt(skew time.Duration) {
	s.crash(n1, n2, n3)
	s.cluster.leap(skew-s.node(n1).skew, s.cluster.machines)
	s.start(n1, n2, n3)
}

// readAt reports whether a revision is still in the history.
func (s *script) readAt(revision meta.Revision) bool {
	call := &router.Call{Op: &router.PageOp{Request: &api.ScanPage{Revision: int64(revision)}}}
	err := s.end(s.beginOrder(s.user, call, "a page at %d", revision))
	s.expect(err == nil || errors.Is(err, router.ErrCompacted), "a page, or that it is compacted, not %v", err)
	return err == nil
}

func historyOf(length time.Duration) func(*scenario) {
	return func(s *scenario) { s.Settings.History = length }
}

func TestStoryClocksThatAreWrongForASecondChangeNothing(t *testing.T) {
	for _, by := range []time.Duration{year, -year} {
		play(t, 3, func(s *script) {
			s.unhealable = true // The history outlasts the wait for rest.
			s.lease("long", 90*day)
			old := s.put("k", "old")
			s.put("k", "new")
			s.lease("short", 20*time.Second)
			correct := s.cluster.leap(by, s.cluster.machines[1:])
			s.advance(time.Second)
			correct()
			s.expectLife("short", 18*time.Second, 21*time.Second)
			s.restart(n1, n2, n3)
			s.advance(2 * maxGrace)
			s.expectValue("long", "held")
			s.expect(s.readAt(old), "the history is still there")
			s.expect(meta.Time(s.put("k", "later")).Near(trueTime(s.now), time.Second), "revisions that are close to the time")
		}, historyOf(time.Hour))
	}
}

func TestStoryALeapThatLastsIsFollowedAfterAnHour(t *testing.T) {
	play(t, 3, func(s *script) {
		s.unhealable = true // The clocks stay ahead.
		s.slowHeartbeats()
		s.lease("long", 90*day)
		old := s.put("k", "old")
		s.put("k", "new")
		s.cluster.leap(year, s.cluster.machines)
		s.cluster.observer.clocks.sound = false
		s.advance(time.Minute)
		s.expect(s.node(n1).process.node.Stats().Clocks.Leap > year-time.Second, "the leap is reported")
		s.lease("short", 10*time.Second)
		s.expectLife("short", 9*time.Second, 15*time.Second)

		s.advance(58*time.Minute + 30*time.Second)
		s.expectValue("long", "held")
		s.expect(s.readAt(old), "the history is still there")
		s.lease("late", 2*time.Minute)
		recent := s.put("k", "newer")
		s.put("k", "newest")
		s.expectLife("late", 119*time.Second, 125*time.Second)
		s.expectValue("long", "")
		s.expect(s.node(n1).process.node.Time().Near(s.node(n1).wall(), time.Second), "the cluster's time has followed the clocks")
		s.expect(s.readAt(recent), "what was written during the hold has its whole history")
	}, historyOf(2*time.Hour))
}

func TestStoryExpiriesAndHistoryFollowTheClocksBack(t *testing.T) {
	for name, correct := range map[string]func(*script){
		"at a restart":  func(s *script) { s.restartAllAt(0) },
		"while it runs": func(s *script) { s.cluster.leap(-year, s.cluster.machines) },
	} {
		t.Run(name, func(t *testing.T) {
			play(t, 3, func(s *script) {
				s.restartAllAt(year)
				old := s.put("k", "old")
				s.put("k", "new")
				s.split("m")
				s.lease("a", 30*time.Second)
				s.lease("z", time.Minute)
				s.await(s.beginCall(s.user, "z", &router.Change{Kind: api.Write_RENEW, TTL: time.Second}))
				correct(s)
				s.expectLife("a", 29*time.Second, 37*time.Second)
				s.expect(!s.readAt(old), "the history has gone")
				s.expectLife("z", 20*time.Second, 30*time.Second)

				s.lease("fresh", 5*time.Second)
				expires := meta.Time(s.await(s.beginGet(s.user, "fresh")).result.Expires)
				s.expect(expires.Near(trueTime(s.now+5*time.Second), time.Second), "an expiry by the right clocks, not %d", expires)
				s.expect(s.node(n1).process.node.Stats().Clocks.RevisionLead > year-day, "the revisions' lead is reported")
			}, historyOf(20*time.Second))
		})
	}
}

func TestStoryAStartWithClocksBehindCostsAKeyNoTime(t *testing.T) {
	play(t, 3, func(s *script) {
		s.lease("lease", 90*day)
		s.restartAllAt(-year)
		s.advance(5 * time.Second)
		s.expect(s.stats[Retimings] > 0, "the key has been brought back to the clocks")
		s.restartAllAt(0)
		s.advance(2 * maxGrace)
		s.expectValue("lease", "held")
	})
}

func TestStoryWhatIsRenewedBeforeTheTimeIsKnownLastsItsTime(t *testing.T) {
	const ttl = 30 * time.Second
	for _, skew := range []time.Duration{-time.Hour, time.Hour} {
		play(t, 3, func(s *script) {
			s.lease("lease", ttl)
			s.crash(n1, n2, n3)
			s.advance(5 * time.Minute)
			s.node(n2).skew = skew
			s.start(n1, n2)
			s.expect(s.await(s.beginRenewal(s.user)).result.Outcome == api.Outcome_OK, "the renewal is acknowledged")
			s.lease("put", ttl)
			s.start(n3)
			s.advance(ttl - time.Second)
			s.expectValue("put", "held")
			s.expectLife("lease", 0, promptly)
		})
	}
}

func TestStoryALoneLeaderThatHasHeardNoClockExpiresNothingEarly(t *testing.T) {
	play(t, 3, func(s *script) {
		s.cluster.replicas = 1
		s.configure(func(settings *wire.Settings) { settings.Replicas = 1 })
		s.awaitRest(shortRest)
		s.lease("long", day)
		lone := s.leader(first)
		s.crash(lone)
		s.advance(time.Minute)
		s.node(lone).skew = year
		s.isolate(lone, everything)
		s.start(lone)
		s.user = s.clientOf(lone)
		s.lease("lease", 30*time.Second)
		s.advance(15 * time.Second)
		s.heal()
		s.free(s.user)
		s.expectLife("lease", 14*time.Second, 30*time.Second+promptly)
		s.expectValue("long", "held")
	})
}

func TestStoryALoneLeaderThatCannotTellHowLongItWasDownGivesTheWholeGrace(t *testing.T) {
	play(t, 3, func(s *script) {
		s.cluster.replicas = 1
		s.configure(func(settings *wire.Settings) { settings.Replicas = 1 })
		s.awaitRest(shortRest)
		s.takeLongLease(time.Second)
		for range 5 {
			s.put("k", "the log is ahead of the stored time")
			s.advance(20 * ms)
		}
		lone := s.leader(first)
		s.crash(lone)
		s.advance(time.Minute)
		s.isolate(lone, everything)
		s.start(lone)
		s.user = s.clientOf(lone)
		s.expectWholeGrace("lease")
	})
}
