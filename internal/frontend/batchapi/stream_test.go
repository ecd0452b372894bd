package batchapi

import (
	"context"
	"testing"
	"testing/synctest"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/cluster/peer"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node/loop"
	"github.com/shardd/shardd/internal/wire"
)

// testLimit lets a stream have 16 gets unanswered.
const testLimit = streamShare * 16 * callWeight

// newService has no loop behind it: the test answers in the node's place.
func newService() *Service {
	return New(peer.NewAddressBook(&wire.NodeInfo{}), nil, loop.NewInbox(), testLimit)
}

func get(id uint64) *api.RequestFrame {
	op := &api.Request_Gets{Gets: &api.Gets{Keys: [][]byte{[]byte("key")}}}
	return &api.RequestFrame{Requests: []*api.Request{{Id: id, Shard: uint64(meta.FirstShard), Op: op}}}
}

func value(id uint64, size int) *api.ReplyFrame {
	return &api.ReplyFrame{Clock: int64(id), Replies: []*api.Reply{{Id: id, Results: []*api.Result{{Value: make([]byte, size)}}}}}
}

// flood sends gets until the stream's context ends, and returns a function that says how many it has taken by now.
func flood(s *servedStream) (admitted func() uint64) {
	var sent uint64
	go func() {
		for s.Send(get(sent)) == nil {
			sent++
		}
	}()
	return func() uint64 {
		synctest.Wait()
		return sent
	}
}

func TestFloodingStreamLeavesRoomForOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		service := newService()
		greedy := service.open(t.Context(), fromClient)
		admitted := flood(greedy)
		if got := admitted(); got != 16 {
			t.Fatalf("%d gets were admitted, want 16", got)
		}
		if got := flood(service.open(t.Context(), fromClient))(); got != 16 {
			t.Fatalf("%d gets of a second stream were admitted, want 16", got)
		}
		greedy.answer(value(0, 1))
		if got := admitted(); got != 17 {
			t.Fatalf("after one answer %d gets were admitted, want 17", got)
		}
	})
}

func TestFullNodeAdmitsAgainWhenAStreamEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		service := newService()
		ctx, hangUp := context.WithCancel(t.Context())
		for range streamShare {
			flood(service.open(ctx, fromClient))()
		}
		admitted := flood(service.open(t.Context(), fromClient))
		if got := admitted(); got != 0 {
			t.Fatalf("a full node admitted %d gets", got)
		}
		hangUp()
		if got := admitted(); got != 16 {
			t.Fatalf("with the other streams gone %d gets were admitted, want 16", got)
		}
	})
}

func TestFullNodeHoldsBackKVCallsButNotTheStepsOfTransactions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		service := newService()
		for range streamShare {
			flood(service.open(t.Context(), fromClient))()
		}
		for from, want := range map[origin]uint64{fromNode: 0, fromCoordinator: 16} {
			if got := flood(service.open(t.Context(), from))(); got != want {
				t.Errorf("a full node admitted %d gets of origin %d, want %d", got, from, want)
			}
		}
	})
}

func TestRepliesForAClientThatDoesNotReadAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService().open(t.Context(), fromClient)
		admitted := flood(s)
		// An answer may let one more request in, so the count is read afresh each time.
		var answered uint64
		for answered < admitted() {
			s.answer(value(answered, testLimit/2))
			answered++
		}
		if held := s.own.unsent.Used(); held > 2*testLimit {
			t.Fatalf("%d bytes of replies wait, with a limit of %d", held, testLimit)
		}
		// Every request still has its answer, and the small ones have been merged.
		total := admitted()
		frame, _ := s.next()
		if uint64(len(frame.Replies)) != total || frame.Clock != int64(total-1) {
			t.Fatalf("got %d replies at clock %d for %d requests", len(frame.Replies), frame.Clock, total)
		}
		if first, last := frame.Replies[0], frame.Replies[total-1]; first.Refusal != nil || last.Refusal.GetReason() != api.Refusal_BUSY {
			t.Errorf("the first reply has refusal %v and the last %v; want none, and BUSY", first.Refusal, last.Refusal)
		}
		if admitted() == total {
			t.Error("the stream is not read again once its client has caught up")
		}
	})
}

func TestRequestIDInUseIsRefused(t *testing.T) {
	s := newService().open(t.Context(), fromClient)
	if first, second := s.Send(get(1)), s.Send(get(1)); first != nil || status.Code(second) != codes.InvalidArgument {
		t.Errorf("sending one id twice gave %v and %v", first, second)
	}
}
