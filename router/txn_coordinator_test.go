package router

import (
	"errors"
	"testing"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// lockedOut starts an attempt over two shards, and answers its prepare with LOCKED.
func lockedOut(t *testing.T, oldest bool) (s script, task *Call, prepare *api.Write) {
	s = newScript(t, part(2, "", "m", 1), part(3, "m", "", 2))
	whole := &api.Write{
		Sequence: 1, FirstSentUptime: epoch - 7, Kind: api.Write_TRANSACT, Key: []byte("a"),
		Transaction: &api.Transaction{Then: []*api.Write{{Key: []byte("a")}, {Key: []byte("z")}}},
	}
	attempt := &api.Coordinate{Writes: &api.Writes{Writes: []*api.Write{whole}}}
	task = s.submit(&Call{Op: &CoordinateOp{Task: &meta.CoordinatorTask{Now: epoch, Coordinate: attempt}}})
	request := s.next()
	prepare = request.GetWrites().Writes[0]
	same(t, "the attempt's age", prepare.Attempt.FirstSentUptime, whole.FirstSentUptime)
	s.reply(request, &api.Reply{Results: []*api.Result{{Outcome: api.Outcome_LOCKED, Verdict: &api.Verdict{Oldest: oldest}}}})
	return s, task, prepare
}

func TestYoungerAttemptGivesUpAtALock(t *testing.T) {
	s, task, _ := lockedOut(t, false)
	s.wantEnd(task, nil)
	same(t, "the outcome", task.Answer().Outcome, api.Outcome_LOCKED)
	same(t, "idle", s.Idle(), true)
}

func TestOldestAttemptWaitsForALock(t *testing.T) {
	s, task, first := lockedOut(t, true)
	s.expect(0)
	request := s.await()
	again := request.GetWrites().Writes[0]
	same(t, "the attempt", string(again.Attempt.Id), string(first.Attempt.Id))
	same(t, "the sequence", again.Sequence, first.Sequence+1)
	s.answer(request, api.Outcome_OK)

	request = s.next()
	same(t, "the next step", request.GetWrites().Writes[0].Kind, api.Write_DECIDE)
	s.answer(request, api.Outcome_OK)
	s.wantEnd(task, nil)
	same(t, "the outcome", task.Answer().Outcome, api.Outcome_OK)
}

func TestOldestAttemptWaitsOnlyUntilItsDeadline(t *testing.T) {
	s, task, _ := lockedOut(t, true)
	s.Tick(2 * baseTimeout)
	s.wantEnd(task, nil)
	same(t, "the outcome", task.Answer().Outcome, api.Outcome_LATE)
}

func TestOnlyTransactionsOverSeveralShardsPauseForLong(t *testing.T) {
	for last, long := range map[string]bool{"b": false, "z": true} {
		s := newScript(t, part(2, "", "m", 1), part(3, "m", "", 2))
		whole := &api.Transaction{Then: []*api.Write{{Key: []byte("a")}, {Key: []byte(last)}}}
		s.submit(&Call{Op: &WriteOp{Key: "a", Change: Change{Kind: api.Write_TRANSACT, Transaction: whole}}})
		var longest time.Duration
		for request := s.next(); s.clock.now < 3*time.Second; {
			refused := s.clock.now
			s.answer(request, api.Outcome_LOCKED)
			request = s.await()
			if longest = max(longest, s.clock.now-refused); longest > max(refused/2, maxLockPause) {
				t.Fatalf("after %v it paused for %v", refused, longest)
			}
		}
		same(t, "a long pause", longest > maxLockPause, long)
	}
}

func TestCancelLeavesATaskToItsCoordinator(t *testing.T) {
	s, task, _ := lockedOut(t, true)
	s.Cancel(task, errors.New("cancelled"))
	same(t, "finished", task.finished, false)
	s.Tick(2 * baseTimeout)
	s.wantEnd(task, nil)
	same(t, "the outcome", task.Answer().Outcome, api.Outcome_LATE)
}
