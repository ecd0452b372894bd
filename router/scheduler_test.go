package router

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

func TestNewHintIsFollowedAtOnce(t *testing.T) {
	s := oneShard(t)
	s.put("a")
	s.refuse(s.next(), api.Refusal_NOT_LEADER, ledBy(3, 2))
	same(t, "node", s.next().node, 3)
}

func TestOlderTermAndLeaderlessReportsChangeNothing(t *testing.T) {
	s := newScript(t, ledBy(1, 5))
	s.put("a")
	s.next()
	s.tell(2, ledBy(2, 4))
	s.tell(3, ledBy(0, 9))
	s.expect(0)
	s.tell(3, ledBy(3, 6))
	same(t, "node", s.next().node, 3)
}

func TestRefusalsWithoutNewsRotateAndBackOff(t *testing.T) {
	s := oneShard(t)
	s.put("a")
	var pauses []time.Duration
	var nodes []meta.NodeID
	for request := s.next(); len(pauses) < 6; {
		before := s.clock.now
		s.refuse(request, api.Refusal_NOT_LEADER, ledBy(0, 1))
		request = s.await()
		pauses, nodes = append(pauses, s.clock.now-before), append(nodes, request.node)
	}
	sameList(t, "pauses", pauses, 2*ms, 4*ms, 8*ms, 16*ms, 25*ms, 25*ms)
	sameList(t, "nodes of three tries in a row", slices.Sorted(slices.Values(nodes[:3])), 1, 2, 3)
	same(t, "pause after a minute", retryPause(100, time.Minute), 250*ms)
}

func TestBusyLeaderIsAskedAgainAfterAPause(t *testing.T) {
	s := oneShard(t)
	s.put("a")
	s.refuse(s.next(), api.Refusal_BUSY)
	same(t, "node", s.await().node, 1)
	same(t, "time", s.clock.now, 2*ms)
}

func TestWrongShardWithoutNewsAsksEveryNode(t *testing.T) {
	s := oneShard(t)
	s.get("a")
	s.refuse(s.next(), api.Refusal_WRONG_SHARD)
	calls, locates := s.drain()
	same(t, "requests before the pause ends", len(calls), 0)
	sameList(t, "nodes asked", nodesOf(locates), allNodes...)
}

func TestKilledLeader(t *testing.T) {
	s := oneShard(t)
	put := s.put("a")
	s.next()
	s.LinkDown(1)
	request := s.next()
	if request.node == 1 {
		t.Fatal("the write went to the dead node again")
	}

	s.refuse(request, api.Refusal_NOT_LEADER, ledBy(1, 1))
	calls, locates := s.drain()
	same(t, "requests on a hint to a suspect", len(calls), 0)
	sameList(t, "nodes asked", nodesOf(locates), 1)
	if request = s.await(); request.node == 1 {
		t.Fatal("the write followed the hint to the dead node")
	}
	s.answer(request, ok)
	s.wantEnd(put, nil)
}

func TestSuspectLeaderIsUsedAgainOnceItAnswers(t *testing.T) {
	s := oneShard(t)
	s.LinkDown(1)
	s.get("a")
	s.next() // This replica is frozen.
	s.tell(1, ledBy(1, 1))
	same(t, "node", s.next().node, 1)
}

func TestFrozenLeaderCausesQuestionsButNoResend(t *testing.T) {
	s := oneShard(t)
	put := s.put("a")
	first := s.next()
	var times []time.Duration
	for range 3 {
		s.tickNext()
		calls, locates := s.drain()
		same(t, "resends", len(calls), 0)
		sameList(t, "nodes asked", nodesOf(locates), 2, 3)
		s.tell(2, ledBy(1, 1))
		times = append(times, s.clock.now)
	}
	sameList(t, "times", times, 100*ms, 120*ms, 140*ms)

	s.tell(2, ledBy(2, 2))
	second := s.next()
	same(t, "node", second.node, 2)
	s.refuse(first, api.Refusal_INVALID)
	s.answer(second, ok)
	s.wantEnd(put, nil)
}

func TestCallThatWaitsForADialCausesQuestions(t *testing.T) {
	s := oneShard(t)
	put := s.put("a")
	sameList(t, "woken", s.Woken(), 1)
	s.tickNext()
	s.tell(2, ledBy(2, 2))
	same(t, "node", s.next().node, 2)
	same(t, "frame for the first node", s.Take(1), nil)
	same(t, "uncertain", put.uncertain, false)
}

func TestLongWaitAsksNodesBeyondTheReplicas(t *testing.T) {
	s := oneShard(t)
	s.get("a")
	s.next()
	s.Tick(askAllAfter)
	_, locates := s.drain()
	sameList(t, "nodes asked", nodesOf(locates), 2, 3, 4)
}

func TestUnsentLocatesAreBounded(t *testing.T) {
	s := newScript(t)
	for i := range 2 * maxUnsentLocates {
		start := fmt.Sprintf("%04d", i)
		s.tell(4, part(meta.ShardID(i+2), start, start+"z", 1))
		s.get(start)
	}
	for range 10 {
		s.tickNext()
	}
	same(t, "questions for n2", len(s.Take(2).Requests), maxUnsentLocates)
}

func TestAllReplicasDownDoesNotSpin(t *testing.T) {
	s := oneShard(t)
	s.LinkDown(2)
	s.LinkDown(3)
	put := s.put("a")
	s.LinkDown(1)
	s.expect(0)
	s.Cancel(put, context.DeadlineExceeded)
	s.wantEnd(put, ErrUnavailable)
}

func TestErrorNamesTheShardAndTheNodesDown(t *testing.T) {
	s := oneShard(t)
	s.LinkDown(3)
	put := s.put("a")
	s.reply(s.next(), &api.Reply{Refusal: &api.Refusal{Down: []uint32{2, 3}}})
	s.Cancel(put, context.DeadlineExceeded)
	if text := put.Err.Error(); !strings.Contains(text, "shard 2") || !strings.Contains(text, "n2, n3 are down") {
		t.Errorf("the message is %q", text)
	}
	same(t, "wraps the cause", errors.Is(put.Err, context.DeadlineExceeded), true)
}
