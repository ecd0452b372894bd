package sim

import (
	"testing"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/router"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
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
		s.untilQuiet(first, n1, n2, n3)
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
		s.expect(s.leads(n1, first) && s.replica(n1, first).Raft.Last.Index > before, "n1 has proposed the key's removal")
		s.node(n1).pause(2 * leaseLength)
		s.heal()
		renewFor(4 * leaseLength)
		s.expectValue("lease", "held")
	})
}

func TestStoryARemovalBehindARenewalInTheLogDoesNothing(t *testing.T) {
	play(t, 3, func(s *script) {
		s.takeLease()
		s.advance(leaseLength)
		before := s.replica(n1, first).Raft.Last.Index
		acks := s.hold(anyNode, n1, raftOf(first, raft.AppendReply))
		renewal := s.beginRenewal(s.user)
		s.within(leaseLength, "a removal follows the renewal", func() bool { return s.replica(n1, first).Raft.Last.Index == before+2 })
		acks.release()
		s.expect(s.await(renewal).result.Outcome == api.Outcome_OK, "the renewal is in time")
		s.expectValue("lease", "held")
		s.advance(2 * leaseLength)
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
	} {
		t.Run(name, func(t *testing.T) {
			play(t, 3, func(s *script) {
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

func TestStoryALoneLeaderThatHasHeardNoClockTimesNoExpiry(t *testing.T) {
	play(t, 3, func(s *script) {
		p := &pending{what: &task{"the change to one replica"}}
		s.cluster.replicas = 1
		s.operator.insist(s.user, func(record *wire.Cluster) { record.Settings.Replicas = 1 }, func(*wire.Cluster) { p.finish(nil) })
		s.await(p)
		s.awaitRest(shortRest)
		lone := s.leader(first)
		s.crash(lone)
		s.advance(time.Minute)
		s.isolate(lone, everything)
		s.start(lone)
		s.await(s.beginPut(s.clientOf(lone), "plain", "v"))
		put := s.beginCall(s.clientOf(lone), "k", &router.Change{Value: []byte("v"), TTL: 30 * time.Second})
		s.throughout(3*failureTimeout, "the put with a time to live waits", put.waits)
		s.heal()
		s.await(put)
		s.advance(20 * time.Second)
		s.expectValue("k", "v")
		s.await(s.beginCall(s.user, "k", &router.Change{Kind: api.Write_DELETE}))
	})
}

func TestStoryTwoNodesWhoseClocksDifferTimeNoExpiryUntilAThirdIsHeard(t *testing.T) {
	play(t, 3, func(s *script) {
		s.crash(n1, n2, n3)
		s.advance(time.Minute)
		s.node(n2).skew = -time.Hour
		s.start(n1, n2)
		s.put("plain", "v")
		put := s.beginCall(s.user, "k", &router.Change{Value: []byte("v"), TTL: 30 * time.Second})
		s.throughout(3*failureTimeout, "the put with a time to live waits", put.waits)
		s.start(n3)
		s.await(put)
		s.advance(20 * time.Second)
		s.expectValue("k", "v")
		s.await(s.beginCall(s.user, "k", &router.Change{Kind: api.Write_DELETE}))
	})
}
