package router

import (
	"errors"
	"testing"

	"github.com/shardd/shardd/api"
)

func TestADeniedCallFailsAlone(t *testing.T) {
	s := oneShard(t)
	a, b, c := s.put("a"), s.put("b"), s.put("c")
	s.answer(s.next(), ok, api.Outcome_DENIED, ok)
	s.wantEnd(a, nil)
	s.wantEnd(b, ErrPermission)
	s.wantEnd(c, nil)
}

func TestADenialIsNotDefiniteAfterAnUnansweredSending(t *testing.T) {
	for _, deny := range []func(script, sent){
		func(s script, request sent) { s.answer(request, api.Outcome_DENIED) },
		func(s script, request sent) { s.refuse(request, api.Refusal_DENIED) },
		func(s script, _ sent) { s.ShutOut(errors.New("expired")) },
	} {
		s := oneShard(t)
		put := s.put("a")
		s.LinkDown(s.next().node)
		deny(s, s.await())
		s.wantEnd(put, ErrUnknownOutcome)
	}
}

func TestAShutOutEndsCallsAndWatches(t *testing.T) {
	s := oneShard(t)
	put, watch := s.put("a"), s.Watch(describe(2, "", "", 1).Range, 0, func() {})
	s.ShutOut(errors.New("expired"))
	s.wantEnd(put, ErrPermission)
	if _, err := s.TakeNews(watch); !errors.Is(err, ErrPermission) || errors.Is(err, ErrUnavailable) {
		t.Errorf("the watch ended with %v", err)
	}
}

func TestARefusedRouteFailsOnlyTheCallsBeforeIt(t *testing.T) {
	s := newScript(t)
	earlier := s.put("a")
	_, locates := s.drain()
	later := s.put("b")
	s.refuse(locates[0], api.Refusal_NO_GRANTS)
	s.wantEnd(earlier, ErrPermission)
	same(t, "the later call has finished", later.finished, false)
}

func TestACallOnUngrantedKeysIsDeniedByAnyNodeUntilTheyAreGranted(t *testing.T) {
	s := newScript(t)
	denied := s.put("k")
	_, locates := s.drain()
	s.Receive(locates[0].node, &api.ReplyFrame{Replies: []*api.Reply{{Id: locates[0].Id, Ungranted: &api.Span{Start: []byte("b")}}}})
	s.answer(s.next(), api.Outcome_DENIED)
	s.wantEnd(denied, ErrPermission)

	granted := s.put("k")
	s.next()
	s.tell(4, part(3, "k", "l", 2))
	request := s.next()
	same(t, "the shard", request.Shard, 3)
	s.answer(request, api.Outcome_DENIED)
	s.wantEnd(granted, ErrPermission) // The sending that named no shard left no doubt.
}

func TestARouteGrowsWithItsUsersGrants(t *testing.T) {
	s := newScript(t, part(3, "b", "c", 1), part(3, "m", "n", 1))
	s.tell(4, part(3, "b", "x", 1))
	s.tell(4, part(3, "b", "c", 1))
	s.get("d")
	s.get("m")
	s.get("w")
	same(t, "the keys in one request", len(s.next().GetGets().Keys), 3)
}
