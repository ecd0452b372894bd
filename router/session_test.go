package router

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// name is what makes two sendings the same write.
type name struct {
	session   string
	sequence  uint64
	firstSent int64
}

func (r sent) name() name {
	writes := r.GetWrites()
	return name{string(writes.Session), writes.Writes[0].Sequence, writes.Writes[0].FirstSentUptime}
}

func TestHowAWriteEnds(t *testing.T) {
	refusal := func(reason api.Refusal_Reason) func(script, sent) {
		return func(s script, r sent) { s.refuse(r, reason) }
	}
	firstSendings := []struct {
		name      string
		fate      func(script, sent)
		uncertain bool
	}{
		{"not leader", refusal(api.Refusal_NOT_LEADER), false},
		{"wrong shard", refusal(api.Refusal_WRONG_SHARD), false},
		{"busy", refusal(api.Refusal_BUSY), false},
		{"elsewhere", func(s script, r sent) { s.answer(r, api.Outcome_ELSEWHERE) }, false},
		{"interrupted", refusal(api.Refusal_INTERRUPTED), true},
		{"link down", func(s script, r sent) { s.LinkDown(r.node) }, true},
		{"led elsewhere", func(s script, _ sent) { s.tell(2, ledBy(2, 2)) }, true},
		{"route evicted", func(s script, _ sent) { s.tell(2, part(3, "a", "", 2)) }, true},
		{"empty reply", func(s script, r sent) { s.answer(r) }, true},
	}
	ends := []struct {
		name                   string
		play                   func(script, *Call, sent)
		ifCertain, ifUncertain error
	}{
		{"result", func(s script, _ *Call, r sent) { s.answer(r, api.Outcome_CONDITION_FAILED) }, nil, nil},
		{"invalid", func(s script, _ *Call, r sent) { s.refuse(r, api.Refusal_INVALID) }, ErrInvalid, ErrUnknownOutcome},
		{"failed", func(s script, _ *Call, r sent) { s.refuse(r, api.Refusal_FAILED) }, ErrUnavailable, ErrUnknownOutcome},
		{"cancelled in flight", func(s script, c *Call, _ sent) { s.Cancel(c, context.Canceled) }, ErrUnknownOutcome, ErrUnknownOutcome},
		{"cancelled after a refusal", func(s script, c *Call, r sent) {
			s.refuse(r, api.Refusal_BUSY)
			s.Cancel(c, context.Canceled)
		}, ErrUnavailable, ErrUnknownOutcome},
		{"forgotten", func(s script, c *Call, r sent) {
			if s.answer(r, api.Outcome_FORGOTTEN); !c.finished {
				s.answer(s.next(), ok)
			}
		}, nil, ErrUnknownOutcome},
	}
	for _, first := range firstSendings {
		for _, end := range ends {
			t.Run(first.name+", "+end.name, func(t *testing.T) {
				s := oneShard(t)
				put := s.put("k")
				original := s.next()
				s.Tick(ms)
				first.fate(s, original)
				again := s.await()
				same(t, "the resent write", again.name(), original.name())
				end.play(s, put, again)
				if first.uncertain {
					s.wantEnd(put, end.ifUncertain)
				} else {
					s.wantEnd(put, end.ifCertain)
				}
			})
		}
	}
}

func TestForgottenWriteStartsAgainAsANewOne(t *testing.T) {
	s := oneShard(t)
	s.put("k")
	first := s.next()
	s.Tick(ms)
	s.answer(first, api.Outcome_FORGOTTEN)
	second := s.next()
	same(t, "name", second.name(), name{first.name().session, 2, epoch + 1000})
	same(t, "lowest awaited", second.GetWrites().LowestAwaited, 2)
}

func TestFirstSentFollowsTheClusterAndNeverFalls(t *testing.T) {
	s := oneShard(t)
	s.Tick(time.Hour)
	s.put("a")
	want := epoch + time.Hour.Microseconds()
	same(t, "first sent after an hour's silence", s.next().name().firstSent, want)
	s.Receive(2, &api.ReplyFrame{Uptime: want - time.Second.Microseconds()})
	s.put("b")
	same(t, "first sent after a frame with an earlier clock", s.next().name().firstSent, want)
}

func TestAClockThatWasFarAheadDoesNotSpoilLaterWrites(t *testing.T) {
	s := oneShard(t)
	s.Receive(2, &api.ReplyFrame{Uptime: epoch + time.Hour.Microseconds()})
	s.put("a")
	misled := s.next()
	s.Receive(1, &api.ReplyFrame{Uptime: epoch, Replies: []*api.Reply{{Id: misled.Id, Results: []*api.Result{{Outcome: api.Outcome_FORGOTTEN}}}}})
	again := s.next().name()
	same(t, "first sent", again.firstSent, epoch)
	same(t, "in the same session", again.session == misled.name().session, false)
}

func TestANodeThatHasYetToLearnTheTimeMakesNoWriteLookOld(t *testing.T) {
	s := oneShard(t)
	s.Receive(2, &api.ReplyFrame{Uptime: 140_000})
	s.put("a")
	same(t, "first sent", s.next().name().firstSent, epoch)
}

func TestStuckWriteHoldsLowestAwaitedUntilTheSessionIsReplaced(t *testing.T) {
	s := newScript(t, part(2, "", "m", 1), part(3, "m", "", 2))
	s.put("a")
	stuck := s.next()
	for sequence := 2; sequence <= sessionWindow; sequence++ {
		s.put("x")
		request := s.next()
		same(t, "lowest awaited", request.GetWrites().LowestAwaited, 1)
		same(t, "name", request.name(), name{stuck.name().session, uint64(sequence), epoch})
		s.answer(request, ok)
	}
	s.put("b")
	s.LinkDown(1)
	requests := s.expect(2)
	same(t, "the stuck write", requests[0].name(), stuck.name())
	same(t, "the new write's sequence", requests[1].name().sequence, 1)
	same(t, "it shares the session", requests[1].name().session == stuck.name().session, false)
}

func TestRequestIDTravelsAloneInItsOwnSession(t *testing.T) {
	sessionOf := func(key, id string) string {
		s := oneShard(t)
		s.submit(&Call{Op: &WriteOp{Key: key, Change: Change{RequestID: id}}})
		s.put(key)
		request := s.expect(2)[0]
		same(t, "writes", len(request.keys()), 1)
		same(t, "sequence", request.name().sequence, 1)
		same(t, "lowest awaited", request.GetWrites().LowestAwaited, 1)
		same(t, "session's size", len(request.name().session), len(meta.SessionID{}))
		return request.name().session
	}
	same(t, "session in another client", sessionOf("a", "bc"), sessionOf("a", "bc"))
	sessions := []string{sessionOf("a", "bc"), sessionOf("ab", "c"), sessionOf("a", "b"), sessionOf("b", "bc")}
	slices.Sort(sessions)
	same(t, "different sessions", len(slices.Compact(sessions)), 4)
}
