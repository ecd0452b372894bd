package sim

import (
	"testing"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/router"
)

const leaseLength = time.Second

func (s *script) takeLease() {
	s.await(s.beginCall(s.user, "lease", &router.Change{Kind: api.Write_PUT, Value: []byte("held"), TTL: leaseLength}))
}

func (s *script) beginRenewal(c *client) *pending {
	return s.beginCall(c, "lease", &router.Change{Kind: api.Write_RENEW})
}

func TestStoryADeposedLeaderExpiresNoKeyThatItsSuccessorRenews(t *testing.T) {
	play(t, 3, func(s *script) {
		s.takeLease()
		s.untilQuiesced(first, n1, n2, n3)
		before := s.replica(n1, first).Raft.Last.Index
		s.isolate(n1, raftOf(first))
		s.isolate(n1, audits)
		s.elect(first, n3)
		holder := s.clientOf(n3)
		renewFor := func(length time.Duration) {
			for end := s.now + length; s.now < end; s.advance(leaseLength / 4) {
				renewal := s.await(s.beginRenewal(holder))
				s.expect(renewal.result.Outcome == api.Outcome_OK, "the key is still there for %v", renewal.what)
			}
		}
		renewFor(3 * leaseLength / 2)
		s.expect(s.replica(n1, first).Raft.Last.Index > before, "n1 has tried to commit what must precede the key's removal")
		s.node(n1).pause(2 * leaseLength)
		s.heal()
		renewFor(4 * leaseLength)
		s.expectValue("lease", "held")
	})
}

func TestStoryARemovalBehindARenewalInTheLogDoesNothing(t *testing.T) {
	play(t, 3, func(s *script) {
		s.untilQuiesced(first, n1, n2, n3)
		s.takeLease()
		s.advance(leaseLength + 350*ms)
		acks := s.hold(anyNode, n1, raftOf(first, raft.AppendReply))
		renewal := s.beginRenewal(s.user)
		s.within(leaseLength, "a removal follows the renewal", func() bool { return len(s.cluster.observer.expiry.removals) > 0 })
		acks.release()
		s.expect(s.await(renewal).result.Outcome == api.Outcome_OK, "the renewal is in time")
		s.expectValue("lease", "held")
		s.advance(leaseLength + promptly)
		s.expectValue("lease", "")
	})
}

// promptly is how soon after its time a key goes if there has been no outage to speak of.
const promptly = 3 * time.Second

// takeLongLease takes one that may get the longest grace, and waits until it has only so long left.
func (s *script) takeLongLease(left time.Duration) {
	s.await(s.beginCall(s.user, "lease", &router.Change{Kind: api.Write_PUT, Value: []byte("held"), TTL: maxGrace}))
	s.advance(maxGrace - left)
}

func TestStoryOnlyAnOutagePutsExpiryOffForLong(t *testing.T) {
	for name, event := range map[string]func(*script){
		"a move": func(s *script) {
			s.move(first, n2, n4)
			s.transfer(first, n4)
		},
		"a failover": func(s *script) { s.crash(n1) },
		"a hiccup": func(s *script) {
			for _, m := range s.cluster.machines {
				m.pause(700 * ms)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, 4, func(s *script) {
				s.takeLongLease(0)
				event(s)
				s.advance(promptly)
				s.expectValue("lease", "")
			})
		})
	}
}

func TestStoryHiccupsDoNotKeepAKeyForEver(t *testing.T) {
	play(t, 3, func(s *script) {
		s.takeLongLease(0)
		for _, length := range []time.Duration{maxGrace, 700 * ms, 700 * ms, 700 * ms, 700 * ms, 700 * ms, 700 * ms, 700 * ms} {
			for _, m := range s.cluster.machines {
				m.pause(length)
			}
			s.advance(length + 4*time.Second)
		}
		s.expectValue("lease", "")
	})
}

func TestStoryAHolderHasItsTimeAfterAnOutage(t *testing.T) {
	for name, aftermath := range map[string]func(*script){
		"alone":  func(*script) {},
		"hiccup": func(s *script) { s.node(s.leader(s.shardOf("lease"))).pause(700 * ms) },
		"split":  func(s *script) { s.split("k") },
		"move": func(s *script) {
			s.put("a", "v")
			s.move(first, n2, n4)
			s.transfer(first, n4)
		},
		"merge": func(s *script) {
			s.split("k")
			s.merge("k")
		},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, 4, func(s *script) {
				s.takeLongLease(time.Second)
				s.node(n2).pause(maxGrace)
				s.node(n3).pause(maxGrace)
				s.advance(maxGrace + time.Second)
				aftermath(s)
				s.advance(maxGrace - 2*time.Second)
				s.expectValue("lease", "held")
				s.advance(time.Second + promptly)
				s.expectValue("lease", "")
			})
		})
	}
}

func (s *script) lease(key string, ttl time.Duration) {
	s.await(s.beginCall(s.user, key, &router.Change{Kind: api.Write_PUT, Value: []byte("held"), TTL: ttl}))
}

// expectLife wants a key to go between two times from now.
func (s *script) expectLife(key string, least, most time.Duration) {
	s.advance(least)
	s.expectValue(key, "held")
	s.advance(most - least)
	s.expectValue(key, "")
}

func (s *script) expectWholeGrace(key string) { s.expectLife(key, maxGrace-500*ms, maxGrace+promptly) }

func TestStoryAShardThatCannotCommitIsInAnOutageThoughItHasALeader(t *testing.T) {
	for name, c := range map[string]struct {
		// The lease has so long left when the outage begins.
		left, outage time.Duration
		renews       bool
	}{
		"past the key's time":            {left: 9 * time.Second, outage: 20 * time.Second},
		"just before the key's time":     {left: 9 * time.Second, outage: 8500 * ms},
		"from just before the key's end": {left: 100 * ms, outage: 6 * time.Second},
		"with a renewal waiting":         {left: 9 * time.Second, outage: 20 * time.Second, renews: true},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, 3, func(s *script) {
				s.crash(n3)
				s.put("y", "outruns the log")
				s.put("y", "and is flushed")
				slow := s.hold(n1, n3, snapshotParts(func(*wire.SnapshotPart) bool { return true }))
				s.start(n3)
				s.takeLongLease(c.left)
				s.crash(n2)
				var renewal *pending
				if c.renews {
					renewal = s.beginRenewal(s.clientOf(n1))
				}
				s.advance(c.outage)
				slow.discard()
				s.start(n2)
				s.put("a", "v")
				if c.renews {
					s.expect(s.await(renewal).result.Outcome == api.Outcome_OK, "the renewal is acknowledged")
				}
				s.expectWholeGrace("lease")
			}, shortLogs)
		})
	}
}

func TestStoryAnOutageThatNoCallerMeetsGetsItsGrace(t *testing.T) {
	play(t, 3, func(s *script) {
		s.lease("lease", 30*time.Second)
		s.advance(22 * time.Second)
		lost := s.hold(anyNode, anyNode, raftOf(first, raft.AppendReply))
		s.advance(6 * time.Second)
		lost.discard()
		s.expectLife("lease", maxGrace-500*ms, maxGrace+2*promptly)
	})
}

func TestStoryARenewalThatWaitsThroughAnOutageLastsFromItsAnswer(t *testing.T) {
	const ttl = 20 * time.Second
	play(t, 3, func(s *script) {
		s.lease("lease", ttl)
		acks := s.hold(anyNode, n1, raftOf(first, raft.AppendReply))
		renewal := s.beginRenewal(s.clientOf(n1))
		s.advance(ttl)
		acks.release()
		s.await(renewal)
		s.expectLife("lease", ttl-100*ms, ttl+promptly)
	})
}

func TestStoryALockThatKeepsAKeyFromBeingRenewedIsAnOutage(t *testing.T) {
	play(t, 5, func(s *script) {
		right := s.openBank()
		s.move(right, n1, n4)
		s.move(right, n2, n5)
		s.transfer(right, n4)
		s.await(s.beginCommit(s.user, adds(1, 1), 0))
		s.lease("session", maxGrace)
		s.lease("unlocked", maxGrace)
		decide, c := s.holdSteps(api.Write_DECIDE), s.clientOf(n1)
		s.beginCommit(c, &api.Transaction{Then: []*api.Write{
			{Kind: api.Write_ADD, Key: []byte("a"), Delta: 7}, {Kind: api.Write_HOLD, Key: []byte("session")},
		}}, 0)
		s.until("the decision is on its way", decide.hasCaught)
		s.giveUp(c)
		s.crash(n1, n2)
		s.advance(2 * maxGrace)
		s.expectRead(s.beginGet(s.clientOf(n3, n4, n5), "unlocked"), "")
		s.start(n1, n2)
		s.expectValue("session", "held") // This waits for the lock to go.
		s.expectWholeGrace("session")
	})
}

func TestStoryALeaderWhoseJobsAreStuckIsInAnOutageThoughNothingIsInItsLog(t *testing.T) {
	play(t, 3, func(s *script) {
		s.untilQuiesced(first, n1, n2, n3)
		s.lease("due", leaseLength)
		s.lease("lease", 3*time.Second)
		s.advance(leaseLength + 350*ms)
		s.node(n1).jobsHeld = true
		s.advance(5 * time.Second)
		s.node(n1).jobsHeld = false
		s.expectLife("lease", 2500*ms, 3*time.Second+promptly)
	})
}
