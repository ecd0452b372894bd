package sim

import (
	"errors"
	"testing"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/router"
)

func increment() *router.Change { return &router.Change{Kind: api.Write_ADD, Delta: 1} }

// loseReply has a write applied and its client's link break before the answer. The client reaches nobody until it is freed.
func (s *script) loseReply(key string, change *router.Change) (*client, *pending) {
	id := s.shardOf(key)
	leader := s.leader(id)
	c, before := s.clientOf(leader), s.replica(leader, id).Raft.Last.Index
	write := s.beginCall(c, key, change)
	s.until("the write is in the log", func() bool { return s.replica(leader, id).Raft.Last.Index > before })
	s.confine(c)
	s.until("the write is applied", func() bool { return s.replica(leader, id).Raft.Applied > before })
	c.conns[leader].link.breakAfter(0)
	return c, write
}

func TestStoryAResentWriteGetsItsFirstResult(t *testing.T) {
	for name, meanwhile := range map[string]func(*script){
		"the leader dies": func(s *script) { s.crash(n1) },
		"all restart":     func(s *script) { s.restart(n1, n2, n3) },
		"a split":         func(s *script) { s.split("p") },
		"a split and a restart": func(s *script) {
			s.split("p")
			s.restart(n1, n2, n3)
		},
		"a merge": func(s *script) { s.merge("m") },
		"a snapshot": func(s *script) {
			s.move(s.shardOf("z"), n1, n4)
			s.transfer(s.shardOf("z"), n4)
		},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, 4, func(s *script) {
				s.twoShards()
				adder, add := s.loseReply("x", increment())
				creator, create := s.loseReply("y", &router.Change{Kind: api.Write_PUT, Value: []byte("v"), IfRevision: new(int64(0))})
				applied := s.put("z", "after both")
				meanwhile(s)
				s.expect(add.waits() && create.waits(), "neither write has been answered")
				s.free(adder)
				s.free(creator)
				s.expect(s.await(add).result.Sum == 1 && add.revision() < applied, "the first result, not %v", add.what)
				s.expect(s.await(create).wrote() && create.revision() < applied, "the first result, not %v", create.what)
				s.expectValue("x", "1")
			})
		})
	}
}

func TestStoryAWriteWhoseLeaderIsRemovedIsNotReportedAsFailed(t *testing.T) {
	play(t, 4, func(s *script) {
		s.untilQuiesced(first, n1, n2, n3)
		before := s.replica(n1, first).Raft.Last.Index
		s.hold(anyNode, n1, raftOf(first))
		c := s.clientOf(n1)
		write := s.beginPut(c, "k", "v")
		s.until("n2 holds the write", func() bool { return s.replica(n2, first).Raft.Synced > before })
		s.hold(n1, anyNode, raftOf(first))
		s.elect(first, n2)
		notices := s.hold(anyNode, n1, removalNotices)
		s.user = s.clientOf(n2, n3, n4)
		s.move(first, n1, n4)
		s.until("a notice is on its way to n1", notices.hasCaught)
		s.expect(s.replica(n1, first).Raft.Role == raft.Leader && write.waits(), "the write still waits at n1")

		notices.release()
		s.until("n1 has lost its replica", func() bool { return !s.exists(n1, first) })
		s.advance(failureTimeout)
		s.giveUp(c)
		s.expect(s.end(write) != nil && write.unknown(), "an unknown outcome, not %v", write.what)
		s.expectValue("k", "v")
	})
}

func TestStoryAWriteOlderThanItsRetryRecordIsNotAppliedAgain(t *testing.T) {
	const retention = 2 * time.Second
	play(t, 3, func(s *script) {
		c, add := s.loseReply("x", increment())
		s.advance(2 * retention)
		s.put("k", "raises the dedup threshold")
		s.advance(failureTimeout)
		s.expect(meta.Uptime(s.saved(n1, first).State.DedupThreshold) > meta.Uptime(0).Add(add.at+retention/2), "a dedup threshold above the write")
		s.free(c)
		s.expect(s.end(add) != nil && add.unknown(), "an unknown outcome, not %v", add.what)
		s.expectValue("x", "1")
		s.expect(s.await(s.beginCall(c, "x", increment())).result.Sum == 2, "the client goes on")
	}, func(s *scenario) { s.Limits.Retention = retention })
}

func TestStoryARequestIDStillProtectsAfterEveryClockLeapsAhead(t *testing.T) {
	play(t, 3, func(s *script) {
		add := func(c *client) *api.Result {
			call := &router.Call{Op: &router.WriteOp{System: true, Key: "n", Change: router.Change{Kind: api.Write_ADD, Delta: 1, RequestID: "once"}}}
			s.await(s.beginOrder(c, call, "ADD under a request id"))
			return call.Answer()
		}
		add(s.user)
		s.crash(n1, n2, n3)
		s.cluster.leap(time.Hour, s.cluster.machines)
		s.start(n1, n2, n3)
		s.until("the clock has leapt", func() bool { return s.node(n1).process.node.Clock() > epoch.Add(time.Hour) })
		s.advance(failureTimeout)
		s.expect(add(s.newClient("twin")).Sum == 1, "the first result again")
	})
}

func shortRetention(s *scenario) { s.Limits.Retention = 4 * time.Second }

// addOnce is a plain caller's add to y, each sending of which goes through a router of its own.
func (s *script) addOnce(firstSent meta.Time) *router.Call {
	change := router.Change{Kind: api.Write_ADD, Delta: 1, RequestID: "payment", FirstSent: firstSent}
	call := &router.Call{Op: &router.WriteOp{Key: "y", Change: change}}
	_ = s.end(s.beginOrder(s.newClient("a node"), call, "ADD under a request id"))
	return call
}

func TestStoryARequestIDDoesNotAgeWhileItsShardCannotServe(t *testing.T) {
	const outage = 10 * time.Second
	for name, suffer := range map[string]func(*script){
		"no majority": func(s *script) {
			s.crash(n2, n3)
			s.advance(outage)
			s.start(n2, n3)
			s.put("x", "raises the dedup threshold")
			s.transfer(s.shardOf("x"), n1)
		},
		"a pause": func(s *script) {
			for _, m := range s.cluster.machines {
				m.pause(outage)
			}
			s.advance(outage + failureTimeout)
		},
		"a leader that applies nothing": func(s *script) {
			leader := s.node(s.leader(s.shardOf("x")))
			leader.jobsHeld = true
			put := s.beginPut(s.clientOf(leader.id), "x", "waits")
			s.advance(outage)
			leader.jobsHeld = false
			s.await(put)
		},
		"a stuck log, and a merge with a shard that served": func(s *script) {
			stuck := s.hold(anyNode, anyNode, raftOf(s.shardOf("x")))
			put := s.beginPut(s.newClient("other"), "x", "waits")
			s.advance(outage)
			s.put("a", "raises the left shard's dedup threshold")
			stuck.discard()
			s.await(put)
			s.merge("m")
		},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, 3, func(s *script) {
				s.unhealable = true // The adds are not in the history.
				s.twoShards()
				s.addOnce(0)
				suffer(s)
				s.put("x", "raises the dedup threshold")
				s.expect(s.addOnce(0).Answer().GetSum() == 1, "the first result again")
			}, shortRetention)
		})
	}
}

func TestStoryARequestIDThatIsTooOldIsAnError(t *testing.T) {
	play(t, 3, func(s *script) {
		s.unhealable = true // The adds are not in the history.
		sent := trueTime(s.now)
		s.expect(errors.Is(s.addOnce(sent.Add(time.Hour)).Err, router.ErrTooOld), "an error for a first sending in the future")
		s.expect(s.addOnce(sent).Answer().GetSum() == 1, "a sum of 1")
		s.advance(30 * time.Second)
		s.expect(s.addOnce(sent).Answer().GetSum() == 1, "the first result again")
		s.advance(2 * time.Minute)
		s.expect(errors.Is(s.addOnce(sent).Err, router.ErrTooOld), "an error once the id is forgotten")
		s.expectValue("y", "1")
	}, func(s *scenario) { s.Limits.Retention = 90 * time.Second })
}
