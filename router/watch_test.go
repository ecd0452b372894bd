package router

import (
	"slices"
	"testing"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

func (s script) resolve(poll sent, through int64, events ...*api.Event) {
	s.reply(poll, &api.Reply{Changes: &api.Changes{ResolvedTimestamp: through, Events: events}})
}

// takeKeys lists the keys of the events that have gathered for a watch.
func (s script) takeKeys(w *Watch) (keys []string) {
	s.t.Helper()
	news, err := s.TakeNews(w)
	same(s.t, "error", err, nil)
	for _, item := range news {
		for _, event := range item.Events {
			keys = append(keys, event.Key)
		}
	}
	return keys
}

func TestAnEventWaitsUntilEveryShardHasResolvedItsRevision(t *testing.T) {
	s := newScript(t, part(2, "", "m", 1), part(3, "m", "", 2))
	w := s.Watch(meta.Range{}, epoch, func() {})
	polls := s.expect(2)
	s.resolve(polls[1], epoch)
	s.next() // The second shard's long poll.
	s.resolve(polls[0], epoch+9, &api.Event{Key: []byte("a"), Revision: epoch + 9})
	sameList(t, "keys while the second shard is behind", s.takeKeys(w))

	catchUp := s.next()
	same(t, "the revision to resolve", catchUp.GetPoll().Until, epoch+9)
	s.resolve(catchUp, epoch+9, &api.Event{Key: []byte("z"), Revision: epoch + 5})
	sameList(t, "keys in revision order", s.takeKeys(w), "z", "a")

	s.CloseWatch(w)
	same(t, "idle", s.Idle(), true)
}

func TestWatchesOfOneShardShareAPollOnceTheyHaveCaughtUp(t *testing.T) {
	s := oneShard(t)
	a, b := s.Watch(meta.Prefix("a"), epoch, func() {}), s.Watch(meta.Prefix("b"), epoch, func() {})
	for _, poll := range s.expect(2) {
		s.resolve(poll, epoch+1)
	}
	s.expect(2)
	s.Tick(regroupEvery)
	shared := s.next()
	if spans := meta.Ranges(shared.GetPoll().Spans); !slices.Equal(spans, []meta.Range{{Start: "a", End: "c"}}) {
		t.Fatalf("the shared poll is for %v", spans)
	}
	s.resolve(shared, epoch+2, &api.Event{Key: []byte("a1"), Revision: epoch + 2}, &api.Event{Key: []byte("b1"), Revision: epoch + 2})
	sameList(t, "keys of the first watch", s.takeKeys(a), "a1")
	sameList(t, "keys of the second watch", s.takeKeys(b), "b1")
}
