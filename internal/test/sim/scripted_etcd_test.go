package sim

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/test/serial"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
)

// These stories bring calls to a point at which a wrong answer would be easy to give, and leave the answers to package serial.

const system = meta.SystemShard

// playEtcd starts a story on an etcd cluster, with the counter on n1, "a" led by the given node and "z" by n3.
func playEtcd(t *testing.T, left meta.NodeID, story func(s *script, right meta.ShardID), changes ...func(*scenario)) {
	t.Helper()
	play(t, 3, func(s *script) {
		right := s.split("m")
		s.transfer(system, n1)
		s.transfer(first, left)
		s.transfer(right, n3)
		story(s, right)
	}, append(changes, func(s *scenario) {
		s.Etcd = true
		s.EtcdCalls = etcdMix{Keys: []string{"a", "z"}, Leases: slices.Repeat([]time.Duration{longTTL}, 40)}
	})...)
}

func (s *script) beginEtcd(what string, call func(done func())) *pending {
	p := &pending{what: &task{what}}
	call(func() { p.finish(nil) })
	return p
}

func (s *script) beginEtcdGet(c *client, key string) *pending {
	return s.beginEtcd("a get of "+key, func(done func()) { s.etcd.get(c, key, done) })
}

func (s *script) beginEtcdWrite(c *client, ops ...serial.Op) *pending {
	return s.beginEtcd(fmt.Sprint(ops), func(done func()) { s.etcd.write(c, serial.Txn{Then: ops}, done) })
}

// beginEtcdPut puts some keys in one transaction.
func (s *script) beginEtcdPut(c *client, lease meta.LeaseID, keys ...string) *pending {
	var ops []serial.Op
	for _, key := range keys {
		ops = append(ops, serial.Op{Kind: serial.Put, Keys: meta.Only(key), Value: string(s.etcd.uniqueValue()), Lease: lease})
	}
	return s.beginEtcdWrite(c, ops...)
}

func (s *script) callOnLease(kind serial.LeaseKind, id meta.LeaseID) {
	s.await(s.beginEtcd(string(kind), func(done func()) { s.etcd.callOnLease(s.user, kind, id, done) }))
}

func counterQuestions(frame, caught *wire.Frame) {
	caught.CounterQuestions, frame.CounterQuestions = frame.CounterQuestions, nil
}

func counterAnswers(frame, caught *wire.Frame) {
	caught.CounterAnswers, frame.CounterAnswers = frame.CounterAnswers, nil
}

func TestStoryEtcdADeposedCounterAnswersNoQuestion(t *testing.T) {
	playEtcd(t, n2, func(s *script, _ meta.ShardID) {
		reader := s.clientOf(n2)
		s.await(s.beginEtcdGet(reader, "a"))
		term := s.replica(n1, system).Raft.Term
		s.hold(anyNode, n1, messages(system, func(m raft.Message) bool { return m.Term > term }))
		s.isolate(n1, audits)
		answers := s.hold(n1, n2, counterAnswers)
		s.beginEtcdGet(reader, "a")
		s.until("n2 has a question open, and so stays with n1", answers.hasCaught)
		s.beginOrder(s.user, s.transferOf(system, n3), "TRANSFER the counter to n3")
		s.until("n3 has the counter", func() bool { return s.leader(system) == n3 })
		s.await(s.beginEtcdPut(s.clientOf(n3), 0, "z"))

		late := s.beginEtcdGet(reader, "a")
		s.advance(failureTimeout / 16)
		answers.release()
		s.advance(failureTimeout / 16)
		s.expect(s.leads(n1, system), "n1 believes that it has the counter")
		s.heal()
		s.await(late)
	})
}

func TestStoryEtcdNoRevisionIsGivenOutBeforeItsCeilingIsCommitted(t *testing.T) {
	playEtcd(t, n2, func(s *script, _ meta.ShardID) {
		acks := s.hold(anyNode, n1, raftOf(system, raft.AppendReply))
		put := s.beginEtcdPut(s.user, 0, "a")
		s.throughout(failureTimeout/2, "the put waits", put.waits)
		acks.release()
		s.await(put)
	})
}

func TestStoryEtcdANewCounterWaitsToLearnTheLastCeiling(t *testing.T) {
	playEtcd(t, n1, func(s *script, _ meta.ShardID) {
		s.untilQuiesced(system, n1, n2, n3)
		known := s.replica(n1, system).Raft.Commit
		s.hold(n1, anyNode, messages(system, func(m raft.Message) bool { return m.Commit > known }))
		s.await(s.beginEtcdPut(s.user, 0, "a"))
		s.crash(n1)
		acks := s.hold(anyNode, anyNode, raftOf(system, raft.AppendReply))
		s.elect(system, n2)
		get := s.beginEtcdGet(s.clientOf(n3), "z")
		s.throughout(failureTimeout/2, "n2 does not know that the ceiling is committed, and the get waits", func() bool {
			return s.replica(n2, system).Raft.Commit == known && get.waits()
		})
		acks.release()
		s.await(get)
	})
}

func TestStoryEtcdAnAnswerToAnEarlierLifeOfANodeCountsForNothing(t *testing.T) {
	playEtcd(t, n2, func(s *script, _ meta.ShardID) {
		again := func() {
			s.restart(n2)
			s.transfer(first, n2)
		}
		old := s.tap(n1, n2, counterAnswers)
		again()
		for range 10 {
			s.await(s.beginEtcdGet(s.user, "a"))
		}
		old.discard()
		s.await(s.beginEtcdPut(s.user, 0, "z"))
		answers := s.hold(n1, n2, counterAnswers)
		again()
		get := s.beginEtcdGet(s.clientOf(n2), "a")
		s.advance(failureTimeout / 16)
		old.replay()
		s.throughout(failureTimeout/4, "the get waits", get.waits)
		answers.release()
		s.await(get)
	})
}

func TestStoryEtcdAWriteTakesNoRevisionAtWhichAReadWasServed(t *testing.T) {
	playEtcd(t, n2, func(s *script, _ meta.ShardID) {
		c := s.clientOf(n2)
		s.await(s.beginEtcdPut(c, 0, "a"))
		s.advance(failureTimeout / 8)
		questions, answers := s.hold(n2, n1, counterQuestions), s.hold(n1, n2, counterAnswers)
		get := s.beginEtcdGet(c, "a")
		s.until("the get has asked", questions.hasCaught)
		put := s.beginEtcdPut(c, 0, "a")
		s.until("the put has asked", func() bool { return len(questions.caught) == 2 })
		questions.discard()
		for i, question := range []parcel{questions.caught[1], questions.caught[0]} {
			s.deliver(question)
			s.until("the counter has answered", func() bool { return len(answers.caught) > i })
		}
		s.deliver(answers.caught[1])
		s.await(get)
		answers.release()
		s.await(put)
	})
}

func TestStoryEtcdTheCountersAnswerConfirmsNoDeposedLeader(t *testing.T) {
	playEtcd(t, n2, func(s *script, _ meta.ShardID) {
		stale := s.clientOf(n2)
		s.await(s.beginEtcdGet(stale, "a"))
		s.isolate(n2, raftOf(first))
		s.isolate(n2, audits)
		s.elect(first, n3)
		s.await(s.beginEtcdPut(s.clientOf(n3), 0, "a"))
		s.advance(failureTimeout / 4) // Until its next heartbeat, n1 takes n2 for gone.
		answers := s.tap(n1, n2, counterAnswers)
		late := s.beginEtcdGet(stale, "a")
		s.within(failureTimeout/16, "the counter answers", answers.hasCaught)
		s.throughout(failureTimeout/4, "n2 believes that it leads, and the get waits", func() bool { return s.leads(n2, first) && late.waits() })
		s.heal()
		s.free(stale)
		s.await(late)
	})
}

func TestStoryEtcdAKeyGetsAGraceAfterTheCounterHasBeenSilent(t *testing.T) {
	play(t, 3, func(s *script) {
		s.transfer(system, n2)
		s.takeLease()
		questions := s.hold(n1, n2, counterQuestions)
		s.advance(3 * leaseLength)
		questions.release()
		s.advance(leaseLength / 2)
		s.expect(s.await(s.beginRenewal(s.user)).result.Outcome == api.Outcome_OK, "the key can still be renewed")
	}, func(s *scenario) { s.Etcd = true })
}

// commitAndHoldLocks has a transaction over both shards acknowledged, while the right shard is still locked for it.
func (s *script) commitAndHoldLocks(right meta.ShardID, begin func() *pending) *steps {
	s.await(s.beginEtcdPut(s.user, 0, "b", "y"))
	s.untilQuiesced(right, n3)
	resolves := s.holdSteps(api.Write_RESOLVE)
	s.await(begin())
	s.until("the resolve is on its way", resolves.hasCaught)
	return resolves
}

func TestStoryEtcdALockedRangeHoldsUpEveryCallOnItsKeys(t *testing.T) {
	for name, begin := range map[string]func(*script) *pending{
		"a get": func(s *script) *pending { return s.beginEtcdGet(s.user, "y") },
		"a put": func(s *script) *pending { return s.beginEtcdPut(s.user, 0, "z") },
		"a scan": func(s *script) *pending {
			return s.beginEtcd("a scan", func(done func()) { s.etcd.readRange(s.user, meta.Range{Start: "x"}, 0, done) })
		},
		"a get after a split": func(s *script) *pending {
			s.split("x")
			return s.beginEtcdGet(s.user, "y")
		},
	} {
		t.Run(name, func(t *testing.T) {
			playEtcd(t, n1, func(s *script, right meta.ShardID) {
				resolves := s.commitAndHoldLocks(right, func() *pending {
					return s.beginEtcdWrite(s.user, serial.Op{Kind: serial.Delete, Keys: meta.Range{Start: "a"}})
				})
				call := begin(s)
				s.throughout(failureTimeout/4, "the call waits", call.waits)
				resolves.release()
				s.await(call)
			})
		})
	}
}

func TestStoryEtcdARangeDeletionWaitsForALockedKey(t *testing.T) {
	playEtcd(t, n1, func(s *script, right meta.ShardID) {
		resolves := s.commitAndHoldLocks(right, func() *pending { return s.beginEtcdPut(s.user, 0, "a", "z") })
		deletion := s.beginEtcdWrite(s.user, serial.Op{Kind: serial.Delete, Keys: meta.Range{Start: "x"}})
		s.throughout(failureTimeout/4, "the deletion waits", deletion.waits)
		resolves.release()
		s.await(deletion)
	})
}

func TestStoryEtcdAPutThatWasCheckedBeforeARevocationIsFencedOut(t *testing.T) {
	for name, c := range map[string]struct {
		// The lease has some keys, of which the late put takes the last few.
		keys      []string
		late      int
		meanwhile func(*script)
	}{
		"a lone put":           {keys: []string{"z"}, late: 1},
		"a transaction":        {keys: []string{"y", "z"}, late: 2},
		"in a prepared shard":  {keys: []string{"a", "z"}, late: 1},
		"after a new grant":    {keys: []string{"z"}, late: 1, meanwhile: func(s *script) { s.callOnLease(serial.Grant, 1) }},
		"after a split":        {keys: []string{"z"}, late: 1, meanwhile: func(s *script) { s.split("x") }},
		"after a merge":        {keys: []string{"z"}, late: 1, meanwhile: func(s *script) { s.merge("m") }},
		"after a restart":      {keys: []string{"z"}, late: 1, meanwhile: func(s *script) { s.advance(failureTimeout); s.restart(n1, n2, n3) }},
		"after many more ends": {keys: []string{"z"}, late: 1, meanwhile: endOtherLeases},
	} {
		t.Run(name, func(t *testing.T) {
			playEtcd(t, n1, func(s *script, _ meta.ShardID) {
				holder := s.newClient("holder")
				s.callOnLease(serial.Grant, 1)
				s.await(s.beginEtcdPut(holder, 1, c.keys...))
				s.callOnLease(serial.Revoke, 1)
				if c.meanwhile != nil {
					c.meanwhile(s)
				}
				s.await(s.beginEtcdPut(holder, 1, c.keys[len(c.keys)-c.late:]...))
				s.expect(s.stats[PutsFenced] == 1, "the put has relied on its old enrolment, and been refused")
				s.callOnLease(serial.Revoke, 1)
			}, shortLogs)
		})
	}
}

func endOtherLeases(s *script) {
	for id := meta.LeaseID(2); int(id) <= len(s.scenario.EtcdCalls.Leases); id++ {
		s.callOnLease(serial.Grant, id)
		s.await(s.beginEtcdPut(s.user, id, "y"))
		s.callOnLease(serial.Revoke, id)
	}
}

func TestStoryEtcdANodeWithSeveralQuestionsRefusedTurnsToTheNewCounter(t *testing.T) {
	playEtcd(t, n2, func(s *script, _ meta.ShardID) {
		c := s.clientOf(n2)
		s.await(s.beginEtcdGet(c, "a"))
		questions := s.hold(n2, n1, counterQuestions)
		get := s.beginEtcdGet(c, "a")
		s.until("n2 has several questions open", func() bool { return len(questions.caught) > 2 })
		s.transfer(system, n3)
		s.advance(failureTimeout / 64)
		asked := len(questions.caught)
		s.deliver(questions.caught[0])
		s.throughout(failureTimeout/4, "n2 asks n1 no more", func() bool { return len(questions.caught) == asked })
		questions.release()
		s.within(failureTimeout/4, "the get is answered", func() bool { return !get.waits() })
	})
}
