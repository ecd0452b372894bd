package sim

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/placement/recovery"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/router"
	"github.com/shardd/shardd/store"
)

// openBanksApart has "a" on n1, n2 and n3, and "z" on n1, n4 and n5. Each holds 100, and n1 leads "a".
// So losing n1 and n2 costs "a" its majority, and losing n1 and n4 does that to "z".
func (s *script) openBanksApart() (right meta.ShardID) {
	right = s.split("m")
	s.move(right, n2, n4)
	s.move(right, n3, n5)
	s.transfer(right, n4)
	s.await(s.beginCommit(s.user, adds(100, 100), 0))
	s.advance(pastDeadline)
	return right
}

// tearTransfer moves 30 from "a" to "z" without n3, lets all trace of that go, and leaves "a" with n3 alone.
func (s *script) tearTransfer() meta.Revision {
	s.openBanksApart()
	s.crash(n3)
	transfer := s.await(s.beginCommit(s.user, adds(-30, 30), 0))
	s.advance(pastDeadline)
	s.put("y", "later")
	s.lose(n1, n2)
	s.start(n3)
	return meta.Revision(transfer.transaction.result.Revision)
}

func (s *script) expectTorn(plan recovery.Plan, want ...string) {
	var got []string
	for _, torn := range plan.Torn {
		got = append(got, fmt.Sprintf("has %q, lacks %v", torn.Kept, meta.Ranges(torn.Lost)))
	}
	s.expect(slices.Equal(got, want), "the torn transactions %q, not %q", want, got)
}

func (s *script) expectSurvivors(a, z string) {
	s.expectSurvivor("a", a)
	s.expectSurvivor("z", z)
}

const lacksA, lacksZ = `has ["z"], lacks [["a", "a\x00")]`, `has ["a"], lacks [["z", "z\x00")]`

func TestStoryARecoveryNamesATornTransactionAndGoesOnOnlyWithAChoice(t *testing.T) {
	playDisaster(t, 5, func(s *script) {
		revision := s.tearTransfer()
		r := s.newRecoveryHost()
		plan := r.plan()
		s.expectTorn(plan, lacksA)
		r.afterChange = func(what string) error { return fmt.Errorf("a change: %s", what) }
		for _, choice := range []recovery.Choice{{}, {RollBackTo: revision}} {
			_, err := r.apply(plan, choice)
			s.expect(errors.Is(err, recovery.ErrChoice), "a refusal of %+v before any change, not %v", choice, err)
		}
		s.expectTorn(s.recoverBy(recovery.Choice{KeepWrites: true}), lacksA)
		s.expectSurvivors("100", "130")
		s.expectSurvivor("y", "later")
	})
}

func TestStoryARollbackUndoesWhatItsPlanShowsWhereverItIsCutShort(t *testing.T) {
	for _, cutAfter := range []string{"HALT", "orders", "ROLL_BACK", "RESUME"} {
		playDisaster(t, 5, func(s *script) {
			revision := s.tearTransfer()
			r := s.newRecoveryHost()
			plan := r.plan()
			shown := fmt.Sprintf("%d %d %q", plan.Report.RollbackRevision, plan.Report.UndoneWrites, plan.UndoneKeys)
			s.expect(shown == fmt.Sprintf(`%d 2 ["y" "z"]`, revision-1), "the loss of y and z, not %s", shown)
			halted := false
			r.afterChange = func(what string) error {
				halted = halted || what == "HALT"
				if halted && what == cutAfter {
					return errCutShort
				}
				return nil
			}
			_, err := r.apply(plan, recovery.Choice{RollBackTo: revision - 1})
			s.expect(errors.Is(err, errCutShort), "an interruption, not %v", err)
			s.restart(n3, n4, n5)
			reader := &router.Call{Op: &router.GetOp{Key: "z"}}
			read := s.beginOrder(s.newClient("reader"), reader, "GET z")
			change := router.Change{Kind: api.Write_PUT, Value: []byte("new")}
			writer := &router.Call{Op: &router.WriteOp{Key: "x", Change: change}}
			write := s.beginOrder(s.newClient("writer"), writer, "PUT x")
			s.throughout(time.Second, "a halted shard serves nobody", func() bool { return read.waits() && write.waits() })
			if cutAfter == "RESUME" {
				s.await(s.beginOrder(s.user, &router.Call{Op: &router.WriteOp{Key: "b", Change: change}}, "PUT b"))
			}

			s.expect(s.recoverBy(recovery.Choice{}).Report.RollbackBegun, "the rollback to be finished without a new choice")
			s.await(read)
			s.await(write)
			s.expect(string(reader.Answer().Value) == "100", "the read to see the rollback")
			s.expectSurvivors("100", "100")
			s.expectSurvivor("x", "new")
			s.expectSurvivor("y", "")
			if cutAfter == "RESUME" {
				s.expectSurvivor("b", "new")
			}
			past := &router.Call{Op: &router.PageOp{Request: &api.ScanPage{Start: []byte("m"), Revision: int64(revision)}}}
			s.expectRefusal(s.beginOrder(s.user, past, "SCAN of the past"), router.ErrCompacted, "")
		})
	}
}

func TestStoryARecoveryFinishesALockWhoseDecisionIsForgotten(t *testing.T) {
	playDisaster(t, 5, func(s *script) {
		s.openBanksApart()
		resolves := s.holdSteps(api.Write_RESOLVE)
		s.await(s.beginCommit(s.user, adds(-30, 30), 0))
		s.advance(200 * ms)
		s.crash(n5)
		resolves.release()
		s.advance(pastDeadline)
		s.lose(n1, n4)
		s.start(n5)
		done := s.recoverBy(recovery.Choice{})
		s.expect(done.Report.Finished == 1 && done.Report.Aborted == 0, "one to be finished, not %v", done.Report)
		s.expectSurvivors("70", "130")
	})
}

// The decision is lost with its primary key, and only the version in one shard shows that the lock in the other has committed.
func TestStoryARecoveryFinishesALockInALivingShardWhosePrimaryKeyIsLost(t *testing.T) {
	playDisaster(t, 5, func(s *script) {
		s.openBanksApart()
		last := s.split("z")
		s.transfer(last, n5)
		three := adds(-30, 20)
		three.Then = slices.Insert(three.Then, 1, &api.Write{Kind: api.Write_ADD, Key: []byte("y"), Delta: 10})
		s.await(s.beginCommit(s.user, &api.Transaction{Then: []*api.Write{three.Then[0], three.Then[2]}}, 0))
		s.advance(pastDeadline)
		s.crash(n3)
		resolves := s.holdSteps(api.Write_RESOLVE)
		s.await(s.beginCommit(s.user, three, 0))
		s.until("both resolves are on their way", func() bool { return len(resolves.held) == 2 })
		resolves.held[0]()
		s.advance(100 * ms)
		s.lose(n1, n2)
		s.start(n3)
		done := s.recoverBy(recovery.Choice{KeepWrites: true})
		s.expect(done.Report.Finished == 1, "one to be finished, not %v", done.Report)
		s.expectTorn(done, `has ["y" "z"], lacks [["a", "a\x00")]`)
		s.expectSurvivors("70", "140")
		s.expectSurvivor("y", "10")
	})
}

func TestStoryARecoveryAbortsATransactionOfWhichOnlyALockSurvives(t *testing.T) {
	playDisaster(t, 5, func(s *script) {
		s.openBanksApart()
		s.crash(n3)
		s.holdSteps(api.Write_RESOLVE)
		s.await(s.beginCommit(s.user, adds(-30, 30), 0))
		s.lose(n1, n2)
		s.start(n3)
		done := s.recoverBy(recovery.Choice{})
		s.expect(done.Report.Finished == 0 && done.Report.Aborted == 1, "one to be aborted, not %v", done.Report)
		s.expectSurvivors("100", "100")
	})
}

func TestStoryARecoveryNamesATransactionOfOneShardThatASplitHasDivided(t *testing.T) {
	playDisaster(t, 5, func(s *script) {
		s.await(s.beginCommit(s.user, adds(100, 100), 0))
		s.untilQuiesced(first, n1, n2, n3)
		s.crash(n3)
		s.await(s.beginCommit(s.user, adds(-30, 30), 0))
		right := s.split("m")
		s.move(right, n3, n4)
		s.move(right, n2, n5)
		s.lose(n1, n2)
		s.start(n3)
		s.expectTorn(s.recoverBy(recovery.Choice{KeepWrites: true}), lacksA)
	})
}

// The survivor's log ends with a decision that it proposed while cut off. The other shard was told that there was none.
func TestStoryARecoveryNamesADecisionThatWasNeverCommitted(t *testing.T) {
	playDisaster(t, 5, func(s *script) {
		right := s.openBanksApart()
		s.move(right, n1, n2)
		s.isolate(n1, raftOf(first, raft.Append))
		c := s.clientOf(n1)
		s.beginCommit(c, adds(-30, 30), 0)
		s.advance(200 * ms)
		c.die()
		s.crash(n1)
		s.advance(2 * pastDeadline)
		s.expectBalances("100", "100")
		s.lose(n2, n3)
		s.heal()
		s.start(n1)
		plan := s.newRecoveryHost().plan()
		s.expectTorn(plan, lacksZ)
		s.expectTorn(s.recoverBy(recovery.Choice{RollBackTo: meta.Revision(plan.Report.RollbackRevision)}), lacksZ)
		s.expectSurvivors("100", "100")
	})
}

func fiveSecondsOfHistory(s *scenario) { s.Settings.History = 5 * time.Second }

// outlastHistory keeps writing to a shard that has its majority.
func (s *script) outlastHistory() {
	for range 20 {
		s.advance(time.Second)
		s.await(s.beginOrder(s.user, &router.Call{Op: &router.WriteOp{Key: "z", Change: router.Change{Kind: api.Write_ADD, Delta: 1}}}, "ADD to z"))
	}
}

func TestStoryHistoryIsHeldWhileAShardHasNoMajority(t *testing.T) {
	playDisaster(t, 6, func(s *script) {
		// The system shard lives on, and neither it nor "z" shares a node with the survivor of "a".
		s.move(meta.SystemShard, n2, n5)
		s.move(meta.SystemShard, n3, n6)
		s.transfer(meta.SystemShard, n6)
		revision := s.tearTransfer()
		s.outlastHistory()
		s.expectTorn(s.recoverBy(recovery.Choice{RollBackTo: revision - 1}), lacksA)
		s.expectSurvivors("100", "100")
	}, fiveSecondsOfHistory)
}

func TestStoryHistoryIsHeldWhileAShardWaitsInDoubt(t *testing.T) {
	playDisaster(t, 6, func(s *script) {
		s.move(meta.SystemShard, n2, n5)
		s.move(meta.SystemShard, n3, n6)
		s.transfer(meta.SystemShard, n6)
		s.openBanksApart()
		s.crash(n3)
		before := s.diskNow(n2)
		transfer := s.await(s.beginCommit(s.user, adds(-30, 30), 0))
		s.advance(pastDeadline)
		s.lose(n1)
		s.loseSince(before)
		s.start(n2, n3)
		s.outlastHistory()
		s.expectTorn(s.recoverBy(recovery.Choice{RollBackTo: meta.Revision(transfer.transaction.result.Revision) - 1}), lacksA)
		s.expectSurvivors("100", "100")
	}, fiveSecondsOfHistory)
}

func TestStoryHeldHistoryYieldsToDiskSpace(t *testing.T) {
	playDisaster(t, 5, func(s *script) {
		revision := s.tearTransfer()
		s.node(n5).reading = &store.Space{Free: 3 << 30, Capacity: largeDisk, Reserve: 2 << 30}
		s.outlastHistory()
		plan := s.newRecoveryHost().plan()
		s.expect(plan.Report.RollbackRevision == 0 && plan.Report.UncheckedBefore >= int64(revision), "word that history is gone, not %v", plan.Report)
		s.node(n5).reading = nil
		s.recoverBy(recovery.Choice{KeepWrites: true})
	}, fiveSecondsOfHistory)
}
