package sim

import (
	"slices"
	"testing"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// pastDeadline is long enough for an attempt to be overdue, and then for its locks to be resolved.
const pastDeadline = 2 * time.Second

// openBank has the account "a" led by n1, which coordinates, and "z" led by n2. Each holds 100.
func (s *script) openBank() (right meta.ShardID) {
	right = s.split("m")
	s.transfer(right, n2)
	s.await(s.beginCommit(s.user, adds(100, 100), 0))
	s.untilQuiesced(right, n2)
	return right
}

func adds(toA, toZ int64) *api.Transaction {
	return &api.Transaction{Then: []*api.Write{
		{Kind: api.Write_ADD, Key: []byte("a"), Delta: toA},
		{Kind: api.Write_ADD, Key: []byte("z"), Delta: toZ},
	}}
}

func (s *script) expectBalances(a, z string) {
	s.expectValue("a", a)
	s.expectValue("z", z)
}

func (s *script) beginCommit(c *client, t *api.Transaction, snapshot meta.Revision) *pending {
	p := &pending{}
	s.workload.commit(c, t, snapshot, func() { p.finish(nil) })
	p.transaction = s.history.transactions[len(s.history.transactions)-1]
	p.what = p.transaction
	return p
}

// steps is what a coordinator has sent and no node has been given yet.
type steps struct {
	held []func()
	open bool
}

// holdSteps holds n1's steps of one kind, on the links that it has opened for an earlier transaction.
func (s *script) holdSteps(kind api.Write_Kind) *steps {
	g := &steps{}
	isStep := func(request *api.Request) bool {
		return slices.ContainsFunc(request.GetWrites().GetWrites(), func(w *api.Write) bool { return w.Kind == kind })
	}
	for _, conn := range s.node(n1).process.coordinator.conns {
		serve := conn.link.serve
		conn.link.serve = func(frame *api.RequestFrame) {
			if !g.open && slices.ContainsFunc(frame.Requests, isStep) {
				g.held = append(g.held, func() { serve(frame) })
			} else {
				serve(frame)
			}
		}
	}
	return g
}

func (g *steps) hasCaught() bool { return len(g.held) > 0 }

func (g *steps) release() {
	g.open = true
	for _, serve := range g.held {
		serve()
	}
}

// releaseInto waits until a shard has applied what was held.
func (s *script) releaseInto(id meta.ShardID, late *steps) {
	leader := s.leader(id)
	before := s.replica(leader, id).Raft.Last.Index
	late.release()
	s.within(failureTimeout/4, "the late step is applied", func() bool { return s.replica(leader, id).Raft.Applied > before })
}

func TestStoryAPrepareThatFollowsItsAbortLeavesNoTrace(t *testing.T) {
	for name, dies := range map[string]bool{"the coordinator aborts": false, "the coordinator dies": true} {
		t.Run(name, func(t *testing.T) {
			play(t, 3, func(s *script) {
				right := s.openBank()
				prepare, c := s.holdSteps(api.Write_PREPARE), s.clientOf(n1)
				s.beginCommit(c, adds(-30, 30), 0)
				s.until("the prepare is on its way", prepare.hasCaught)
				s.giveUp(c)
				if dies {
					s.restart(n1)
				}
				s.advance(pastDeadline)
				s.releaseInto(right, prepare)
				s.expectBalances("100", "100")
				s.await(s.beginCommit(s.user, adds(-1, 1), 0))
				s.expectBalances("99", "101")
			})
		})
	}
}

func TestStoryADecisionThatFollowsItsAbortCommitsNothing(t *testing.T) {
	play(t, 3, func(s *script) {
		s.openBank()
		decide, c := s.holdSteps(api.Write_DECIDE), s.clientOf(n1)
		s.beginCommit(c, adds(-30, 30), 0)
		s.until("the decision is on its way", decide.hasCaught)
		s.giveUp(c)
		get := s.beginGet(s.user, "z")
		s.throughout(failureTimeout, "z is locked", get.waits)
		s.expectRead(get, "100")
		s.releaseInto(first, decide)
		s.expectBalances("100", "100")
	})
}

func TestStoryADecisionIsKeptForAShardThatHearsItLate(t *testing.T) {
	play(t, 3, func(s *script) {
		s.openBank()
		resolve := s.holdSteps(api.Write_RESOLVE)
		s.await(s.beginCommit(s.user, adds(-30, 30), 0))
		s.node(n2).jobsHeld = true
		s.advance(4 * pastDeadline)
		s.expect(resolve.hasCaught(), "the coordinator has tried to resolve")
		s.restart(n1)
		s.node(n2).jobsHeld = false
		s.expectBalances("70", "130")
	})
}

func TestStoryALockFollowsItsKeyAndHoldsItsCallers(t *testing.T) {
	for name, meanwhile := range map[string]func(*script){
		"in place": func(*script) {},
		"a split":  func(s *script) { s.split("p") },
		"a merge":  func(s *script) { s.merge("m") },
		"a snapshot": func(s *script) {
			s.move(s.shardOf("z"), n3, n4)
			s.transfer(s.shardOf("z"), n4)
		},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, 4, func(s *script) {
				s.openBank()
				resolve := s.holdSteps(api.Write_RESOLVE)
				s.await(s.beginCommit(s.user, adds(-30, 30), 0))
				s.until("the outcome is on its way", resolve.hasCaught)
				// The coordinator's node must not find another way to the shard.
				s.node(n1).process.coordinator.die()
				meanwhile(s)
				get, add := s.beginGet(s.user, "z"), s.beginCall(s.user, "z", increment())
				s.throughout(failureTimeout/4, "both callers wait", func() bool { return get.waits() && add.waits() })
				s.restart(n1)
				s.expect(s.await(add).result.Sum == 131, "an add on top of the transaction, not %v", add.what)
				s.await(get)
			})
		})
	}
}

func TestStoryOfTwoTransactionsThatReadWhatTheOtherWritesOneCommits(t *testing.T) {
	play(t, 3, func(s *script) {
		s.openBank()
		read := s.await(s.beginGet(s.user, "z")).revision()
		withdraw := func(c *client, from, other string) *pending {
			return s.beginCommit(c, &api.Transaction{
				Optimistic: true, Conditions: []*api.Condition{{Key: []byte(other), Revision: new(int64(read))}},
				Then: []*api.Write{{Kind: api.Write_ADD, Key: []byte(from), Delta: -150}},
			}, read)
		}
		decide := s.holdSteps(api.Write_DECIDE)
		one := withdraw(s.clientOf(n1), "a", "z")
		s.until("the first has checked z, and is about to commit", decide.hasCaught)
		other := withdraw(s.clientOf(n2), "z", "a")
		s.throughout(failureTimeout, "the second waits", other.waits)
		decide.release()
		outcomes := []api.Outcome{s.await(one).transaction.result.GetOutcome(), s.await(other).transaction.result.GetOutcome()}
		slices.Sort(outcomes)
		s.expect(slices.Equal(outcomes, []api.Outcome{api.Outcome_OK, api.Outcome_CONDITION_FAILED}), "a commit and a conflict, not %v", outcomes)
	})
}
