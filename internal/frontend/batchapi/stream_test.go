package batchapi

import (
	"context"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"
	grpcpeer "google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/cluster/peer"
	"github.com/shardd/shardd/internal/frontend/admission"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node/loop"
	"github.com/shardd/shardd/internal/wire"
)

// testLimit lets a client have 16 gets unanswered, and four clients fill the node.
const testLimit = 4 * 16 * admission.CallWeight

// fromPort is the context of a stream on the connection from a port.
func fromPort(ctx context.Context, port int) context.Context {
	return grpcpeer.NewContext(ctx, &grpcpeer.Peer{Addr: &net.TCPAddr{Port: port}})
}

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

// flood sends gets until the stream's context ends, and returns a function that says how many it has taken once those that
// go unanswered no longer fill the window.
func flood(s *servedStream) (admitted func() uint64) {
	var sent atomic.Uint64
	go func() {
		for s.Send(get(sent.Load())) == nil {
			sent.Add(1)
		}
	}()
	return func() uint64 {
		time.Sleep(time.Second)
		return sent.Load()
	}
}

func TestAFloodingConnectionLeavesRoomForOthersHoweverManyStreamsItOpens(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		service := newService()
		greedy := service.open(fromPort(t.Context(), 1), fromClient)
		admitted := flood(greedy)
		if got := admitted(); got != 16 {
			t.Fatalf("%d gets were admitted, want 16", got)
		}
		greedy.answer(value(0, 1))
		if got := admitted(); got != 17 {
			t.Fatalf("after one answer %d gets were admitted, want 17", got)
		}
		if got := flood(service.open(fromPort(t.Context(), 1), fromClient))(); got != 0 {
			t.Fatalf("%d gets of the connection's second stream were admitted", got)
		}
		if got := flood(service.open(fromPort(t.Context(), 2), fromClient))(); got != 16 {
			t.Fatalf("%d gets of a second connection were admitted, want 16", got)
		}
	})
}

// fill has four clients fill a node, until ctx ends.
func fill(ctx context.Context, service *Service) {
	for port := range 4 {
		flood(service.open(fromPort(ctx, port), fromClient))()
	}
}

func TestAFullNodeAdmitsAClientsShareAndMoreWhenOthersLeave(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		service := newService()
		ctx, hangUp := context.WithCancel(t.Context())
		fill(ctx, service)
		admitted := flood(service.open(fromPort(t.Context(), 5), fromClient))
		if got := admitted(); got != 12 {
			t.Fatalf("a full node admitted %d gets of a fifth client, want a fifth of its limit", got)
		}
		hangUp()
		if got := admitted(); got != 16 {
			t.Fatalf("with the other streams gone %d gets were admitted, want 16", got)
		}
	})
}

func TestAFullNodeDoesNotHoldBackTheStepsOfTransactions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		service := newService()
		fill(t.Context(), service)
		for range 8 {
			if got := flood(service.open(t.Context(), fromCoordinator))(); got != 16 {
				t.Fatalf("a full node admitted %d of a coordinator's requests, want 16", got)
			}
		}
	})
}

func TestATransactionWeighsAsMuchAsItsOperations(t *testing.T) {
	batch := &api.Writes{Writes: []*api.Write{{Kind: api.Write_TRANSACT, Transaction: &api.Transaction{Then: make([]*api.Write, 500)}}}}
	cost := costOf(&api.Request{Op: &api.Request_Coordinate{Coordinate: &api.Coordinate{Writes: batch}}}, 0)
	if want := int64(500 * admission.CallWeight); cost != (admission.Cost{Memory: want, Work: want}) {
		t.Errorf("a commit of 500 puts costs %+v", cost)
	}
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
		if held := s.share.Unsent.Used(); held > 2*testLimit {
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

func TestLongPollsTakeNoRoomFromOtherRequestsAndWaitOnlyWhileTheyHaveTheirOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		service := newService()
		ctx, hangUp := context.WithCancel(t.Context())
		defer hangUp()
		s := service.open(ctx, fromClient)
		const firstPoll, polls = 1000, 100
		waiting := 0
		for id := range uint64(polls) {
			poll := &api.Poll{WaitMs: 1000}
			request := &api.Request{Id: firstPoll + id, Shard: uint64(meta.FirstShard), Op: &api.Request_Poll{Poll: poll}}
			if err := s.Send(&api.RequestFrame{Requests: []*api.Request{request}}); err != nil {
				t.Fatal(err)
			}
			if poll.WaitMs > 0 {
				waiting++
				continue
			}
			changes := &api.Changes{}
			s.answer(&api.ReplyFrame{Replies: []*api.Reply{{Id: request.Id, Changes: changes}}})
			if !changes.Crowded {
				t.Fatal("a poll that could not wait is not told so")
			}
		}
		if gets := flood(s)(); waiting != 16 || gets != 16 {
			t.Errorf("%d polls wait, and %d gets were admitted beside them; want 16 of each", waiting, gets)
		}
		hangUp()
		synctest.Wait()
		if held := service.waiting.Used(); held != 0 {
			t.Errorf("the polls of a closed stream hold %d bytes", held)
		}
	})
}
