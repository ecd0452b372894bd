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
	if _, err := watch.Take(); !errors.Is(err, ErrPermission) || errors.Is(err, ErrUnavailable) {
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
