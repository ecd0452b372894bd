package router

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

const ok = api.Outcome_OK

func TestCallsGatherWhileRequestsAreInFlight(t *testing.T) {
	s := oneShard(t)
	a := s.get("a")
	first := s.next()
	s.get("b")
	s.next()
	s.get("c")
	s.get("d")
	s.expect(0)

	s.put("e")
	sameList(t, "a write passes the gets", s.next().keys(), "e")

	s.answer(first, ok)
	s.wantEnd(a, nil)
	sameList(t, "the batch", s.next().keys(), "c", "d")
}

func TestBatchesAreCut(t *testing.T) {
	s := oneShard(t)
	for range meta.MaxBatchCalls + 1 {
		s.get("k")
	}
	same(t, "gets in the first request", len(s.expect(2)[0].keys()), meta.MaxBatchCalls)

	for range 3 {
		s.submit(&Call{Op: &WriteOp{Key: "k", Change: Change{Value: make([]byte, meta.BatchBytes/2)}}})
	}
	frame := s.Take(1)
	same(t, "requests in a full frame", len(frame.Requests), 1)
	same(t, "writes in it", len(frame.Requests[0].GetWrites().Writes), 2)
}

func TestGetsLeftOutOfAReplyGoFirst(t *testing.T) {
	s := oneShard(t)
	a := s.get("a")
	s.get("b")
	s.get("c")
	request := s.next()
	s.get("d")
	s.answer(request, ok)
	s.wantEnd(a, nil)
	sameList(t, "keys", s.next().keys(), "b", "c", "d")
}

func TestSplitOfARouteReroutesItsCalls(t *testing.T) {
	s := oneShard(t)
	a, x := s.put("a"), s.put("x")
	request := s.next()
	s.get("y")
	s.reply(request, &api.Reply{
		Results: []*api.Result{{}, {Outcome: api.Outcome_ELSEWHERE}},
		Routes:  []*api.Route{part(2, "", "m", 1), part(3, "m", "", 2)},
	})
	s.wantEnd(a, nil)
	calls, locates := s.drain()
	sameList(t, "nodes", nodesOf(calls), 2, 2)
	same(t, "locates", len(locates), 0)
	same(t, "shard", calls[1].Shard, 3)
	same(t, "sequence", calls[1].GetWrites().Writes[0].Sequence, 2)
	s.answer(calls[1], ok)
	s.wantEnd(x, nil)
}

func TestFinishedCallsAreNotifiedOnceInOrder(t *testing.T) {
	s := oneShard(t)
	var order []string
	for _, key := range []string{"a", "b"} {
		s.get(key).Done = func(call *Call) {
			order = append(order, call.Op.(*GetOp).Key)
			*call = Call{}
		}
	}
	s.answer(s.next(), ok, ok)
	s.Finished().Notify()
	s.Finished().Notify()
	sameList(t, "order", order, "a", "b")
	_, needed := s.NextTick()
	same(t, "a tick is needed when idle", needed, false)
}

func TestCancelledCallLeavesItsRequest(t *testing.T) {
	s := oneShard(t)
	a, b := s.get("a"), s.get("b")
	request := s.next()
	s.Cancel(a, context.Canceled)
	s.wantEnd(a, ErrUnavailable)
	s.answer(request, ok, api.Outcome_NOT_FOUND)
	same(t, "result of the cancelled call", a.Answer(), nil)
	same(t, "outcome of the other", b.Answer().Outcome, api.Outcome_NOT_FOUND)
	s.Cancel(b, context.Canceled)
	s.wantEnd(b, nil)
}

func TestCancelAllFindsEveryCall(t *testing.T) {
	s := newScript(t, part(2, "", "m", 1))
	inFlight := s.put("a")
	s.next()
	queued, asked, unasked := s.put("b"), s.put("x"), s.put("y")
	s.CancelAll(context.Canceled)
	s.wantEnd(inFlight, ErrUnknownOutcome)
	for _, call := range []*Call{queued, asked, unasked} {
		s.wantEnd(call, ErrUnavailable)
	}
	same(t, "idle", s.Idle(), true)
	s.expect(0)
}

func TestHighestRevisionIsSentAsObserved(t *testing.T) {
	s := oneShard(t)
	s.get("a")
	s.answer(s.next(), ok)
	s.Observe(5)
	s.put("a")
	same(t, "observed", s.next().observed, epoch)
}

func TestMissAsksThreeNodesThenAll(t *testing.T) {
	s := newScript(t)
	s.get("a")
	s.get("b")
	_, locates := s.drain()
	same(t, "nodes asked first", len(locates), locateWidth)
	s.tickNext()
	_, locates = s.drain()
	sameList(t, "nodes asked again", slices.Compact(nodesOf(locates)), allNodes...)
	s.tell(2, ledBy(3, 1))
	request := s.next()
	same(t, "node", request.node, 3)
	sameList(t, "keys", request.keys(), "a", "b")
}

func TestLocateLimitGrowsWhileRepliesAreFull(t *testing.T) {
	s := newScript(t)
	name := func(i int) string { return fmt.Sprintf("%06d", i) }
	for i := range 8 {
		s.get(name(i * 10_000))
	}
	var limits []uint32
	for i := range 8 {
		_, locates := s.drain()
		question := locates[0].GetLocate()
		limits = append(limits, question.Limit)
		reply := &api.Reply{}
		for n := i * 10_000; len(reply.Routes) < int(question.Limit); n++ {
			reply.Routes = append(reply.Routes, part(meta.ShardID(n+2), name(n), name(n+1), 1))
		}
		s.reply(locates[0], reply)
	}
	sameList(t, "limits", limits, 32, 64, 128, 256, 512, 1024, 2048, 2048)
	same(t, "routes with an alarm", len(s.scheduler.alarms.Timers()), 8)
}

func TestKeyThatNobodyHoldsDelaysNoOther(t *testing.T) {
	s := newScript(t)
	s.get("a")
	_, locates := s.drain()
	s.get("x")
	s.reply(locates[0], &api.Reply{})
	_, locates = s.drain()
	same(t, "the next key sought", string(locates[0].GetLocate().Key), "x")
}

func TestSystemShardHasItsOwnKeySpace(t *testing.T) {
	s := oneShard(t)
	s.submit(&Call{Op: &GetOp{Key: meta.ClusterKey, System: true}})
	_, locates := s.drain()
	same(t, "shard sought", locates[0].Shard, uint64(meta.SystemShard))
	s.tell(2, part(meta.SystemShard, "", "", 2))
	same(t, "shard of the system key", s.next().Shard, uint64(meta.SystemShard))
	s.get(meta.ClusterKey)
	same(t, "shard of a user's key", s.next().Shard, 2)
}

func TestSplitContinuesShardByShard(t *testing.T) {
	s := newScript(t, part(2, "", "m", 1), part(3, "m", "", 2))
	split := s.submit(&Call{Op: &SplitOp{Keys: []string{"a", "b", "x"}}})
	request := s.next()
	sameList(t, "keys for the first shard", request.keys(), "a", "b")
	s.reply(request, &api.Reply{SplitKeys: 1})
	request = s.next()
	sameList(t, "keys left for it", request.keys(), "b")
	s.reply(request, &api.Reply{SplitKeys: 1})
	request = s.next()
	same(t, "shard of the last key", request.Shard, 3)
	s.refuse(request, api.Refusal_FAILED)
	s.wantEnd(split, ErrUnknownOutcome)
}

func TestMoveGoesOnlyToTheShardNamed(t *testing.T) {
	s := oneShard(t)
	child := describe(3, "m", "", 2)
	move := s.submit(&Call{Op: &MoveOp{Shard: child, From: 1, To: 4}})
	request := s.next()
	same(t, "shard, though the map was older", request.Shard, 3)
	s.refuse(request, api.Refusal_WRONG_SHARD, &api.Route{Shard: describe(2, "", "", 3).Proto()})
	s.wantEnd(move, ErrInvalid)
}
