package router

import (
	"fmt"
	"testing"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

const (
	wideShards = 100
	// testWeight gives room for eight wide attempts, and three slots.
	testWeight = 3 * weightPerSlot
)

func wideKey(shard int) string { return fmt.Sprintf("k%03d", shard) }

// wideScript knows wideShards shards, which n1 leads.
func wideScript(t *testing.T) script {
	var routes []*api.Route
	for i := range wideShards {
		routes = append(routes, part(meta.ShardID(2+i), wideKey(i), wideKey(i+1), 1))
	}
	return newScript(t, routes...)
}

// attempt starts a client's attempt at putting keys.
func (s script) attempt(client byte, keys ...string) *Call {
	whole := &api.Write{Sequence: 1, Kind: api.Write_TRANSACT, Key: []byte(keys[0]), Transaction: &api.Transaction{}}
	for _, key := range keys {
		whole.Transaction.Then = append(whole.Transaction.Then, &api.Write{Key: []byte(key)})
	}
	writes := &api.Writes{Session: append(make([]byte, 15), client), Writes: []*api.Write{whole}}
	task := &meta.CoordinatorTask{
		Now: epoch, Uptime: meta.Uptime(epoch).Add(s.clock.now), Coordinate: &api.Coordinate{Writes: writes}, WideWeight: testWeight,
	}
	return s.submit(&Call{Op: &CoordinateOp{Task: task}})
}

func (s script) wideAttempt(client byte) *Call {
	var keys []string
	for i := range wideShards {
		keys = append(keys, wideKey(i))
	}
	return s.attempt(client, keys...)
}

// grant answers every write of some requests with OK.
func (s script) grant(requests []sent) {
	for _, request := range requests {
		s.answer(request, make([]api.Outcome, len(request.GetWrites().Writes))...)
	}
}

func TestWideAttemptsWaitWithoutTheirDeadlinesRunning(t *testing.T) {
	for _, callers := range []int{10, 100} {
		s := wideScript(t)
		var tasks []*Call
		for range callers {
			tasks = append(tasks, s.wideAttempt(1))
		}
		steps, entries := 0, 0
		for !s.Idle() {
			requests, _ := s.drain()
			for _, request := range requests {
				for _, write := range request.GetWrites().Writes {
					steps++
					if write.Kind == api.Write_DECIDE && meta.Uptime(write.Attempt.Deadline) < meta.Uptime(epoch).Add(s.clock.now) {
						t.Fatalf("at %v an attempt is past its deadline", s.clock.now)
					}
				}
			}
			if len(requests) > 3+maxInFlight[writeQueue] || s.attempts.weight > 3*testWeight {
				t.Fatalf("%d callers have %d requests in flight, and steps that weigh %d", callers, len(requests), s.attempts.weight)
			}
			entries += len(requests)
			s.grant(requests)
			s.Tick(s.clock.now + 5*ms)
		}
		if entries > steps/3 {
			t.Errorf("the %d steps of %d callers took %d log entries", steps, callers, entries)
		}
		for _, task := range tasks {
			same(t, "the outcome", task.Answer().Outcome, api.Outcome_OK)
		}
		same(t, "the steps", steps, callers*2*wideShards)
	}
}

func TestAFullQueueSendsWideAttemptsBack(t *testing.T) {
	s := wideScript(t)
	value := make([]byte, 8<<20)
	var tasks []*Call
	for range maxWaitingBytes/len(value) + 2 {
		whole := &api.Write{Sequence: 1, Kind: api.Write_TRANSACT, Key: []byte(wideKey(0)), Transaction: &api.Transaction{
			Then: []*api.Write{{Key: []byte(wideKey(0))}, {Key: []byte(wideKey(1)), Value: value}},
		}}
		writes := &api.Writes{Session: make([]byte, 16), Writes: []*api.Write{whole}}
		task := &meta.CoordinatorTask{Now: epoch, Uptime: meta.Uptime(epoch), Coordinate: &api.Coordinate{Writes: writes}, WideWeight: testWeight}
		tasks = append(tasks, s.submit(&Call{Op: &CoordinateOp{Task: task}}))
	}
	last := len(tasks) - 1
	same(t, "the last attempt that fits has finished", tasks[last-1].finished, false)
	same(t, "the outcome of the next", tasks[last].Answer().Outcome, api.Outcome_LATE)
	for !s.Idle() {
		requests, _ := s.drain()
		s.grant(requests)
		s.Tick(s.clock.now + 5*ms)
	}
	same(t, "the bytes that wait at the end", s.attempts.waitingBytes, 0)
}

func TestOneClientsWideAttemptsHoldUpNoOthers(t *testing.T) {
	s := wideScript(t)
	var greedy []*Call
	for range 40 {
		greedy = append(greedy, s.wideAttempt(1))
	}
	other, narrow := s.wideAttempt(2), s.attempt(1, wideKey(0), wideKey(1))
	for !other.finished {
		requests, _ := s.drain()
		s.grant(requests)
	}
	same(t, "the narrow attempt has finished", narrow.finished, true)
	same(t, "the greedy client's twentieth attempt has finished", greedy[19].finished, false)
}

func TestSilentShardsDoNotStopTheStepsForOthers(t *testing.T) {
	s := wideScript(t)
	s.wideAttempt(1)
	s.expect(3)
	s.expect(0)
	s.Tick(slotTime)
	s.expect(3)

	// Those that wait for a slot follow a new leader, and are not lost with a link.
	s.tell(4, &api.Route{Shard: describe(2+50, wideKey(50), wideKey(51), 2).Proto(), Leader: 2, Term: 2})
	same(t, "the new leader", s.next().node, 2)
	s.LinkDown(1)
	if requests, _ := s.drain(); len(requests) == 0 || nodesOf(requests)[0] == 1 {
		t.Errorf("with n1 down the requests went to %v", nodesOf(requests))
	}
}

func TestAttemptsLockNothingWhileOneOfTheirShardsIsDown(t *testing.T) {
	s := wideScript(t)
	dead := uint64(2 + 1)
	// serve answers for the shards until a task ends, and gives the kinds of the steps that the healthy ones have had.
	serve := func(task *Call, deadServes bool) (kinds []api.Write_Kind) {
		for {
			requests, _ := s.drain()
			for _, request := range requests {
				if request.Shard == dead && !deadServes {
					s.reply(request, &api.Reply{Refusal: &api.Refusal{Reason: api.Refusal_NOT_LEADER, Down: []uint32{2, 3}}})
					continue
				}
				if request.Shard != dead {
					kinds = append(kinds, request.GetWrites().Writes[0].Kind)
				}
				s.grant([]sent{request})
			}
			if len(requests) == 0 && task.finished {
				return kinds
			} else if len(requests) == 0 {
				s.tickNext()
			}
		}
	}
	keys := []string{wideKey(0), wideKey(1), wideKey(2)}

	first := s.attempt(1, keys...)
	sameList(t, "the first attempt's steps", serve(first, false), api.Write_PREPARE, api.Write_RESOLVE)
	same(t, "the time for which it held its lock", s.clock.now, stallAfter)
	same(t, "the answer says that a shard is down", first.Answer().Unavailable, true)

	sameList(t, "another client's steps", serve(s.attempt(2, keys...), false))

	s.Tick(s.clock.now + time.Second)
	last := s.attempt(1, keys...)
	serve(last, true)
	same(t, "the outcome once the shard is back", last.Answer().Outcome, api.Outcome_OK)
}

func TestAttemptsLockNothingWhileNoNodeKnowsOneOfTheirShards(t *testing.T) {
	s := wideScript(t)
	task := s.attempt(1, wideKey(0), wideKey(1), "unknown")
	for !task.finished {
		s.expect(0)
		s.tickNext()
	}
	same(t, "the outcome", task.Answer().Outcome, api.Outcome_LATE)
}

func TestWideAttemptsDoNotAllGoOnWhenAShardComesBack(t *testing.T) {
	s := wideScript(t)
	s.routes.find(position{key: wideKey(1)}).stalled = true
	var tasks []*Call
	for client := range byte(200) {
		tasks = append(tasks, s.wideAttempt(client))
	}
	for !s.Idle() {
		requests, _ := s.drain()
		s.grant(requests)
		if s.attempts.weight > 3*testWeight {
			t.Fatalf("the steps weigh %d, and the limit is %d", s.attempts.weight, testWeight)
		}
	}
	same(t, "the first attempt's outcome", tasks[0].Answer().Outcome, api.Outcome_OK)
	same(t, "the last one's, which its client sends again", tasks[len(tasks)-1].Answer().Outcome, api.Outcome_LATE)
}

func TestLargeCommitsWaitInTheirClientAndItsOtherCallsPass(t *testing.T) {
	s := wideScript(t)
	whole := &api.Transaction{}
	for i := range largeCommit + 1 {
		whole.Then = append(whole.Then, &api.Write{Key: fmt.Appendf(nil, "%s/%02d", wideKey(i/10), i)})
	}
	var last *Call
	for range 100 {
		last = s.submit(&Call{Op: &WriteOp{Key: string(whole.Then[0].Key), Change: Change{Kind: api.Write_TRANSACT, Transaction: whole}}})
	}
	s.expect(maxInFlight[largeQueue])
	s.put(wideKey(0))
	s.expect(1)
	s.Cancel(last, errPhaseTimeout)
	s.wantEnd(last, ErrUnavailable)
}
