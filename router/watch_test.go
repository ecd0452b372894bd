package router

import (
	"fmt"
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

func cursorAt(position uint64) *api.QuietCursor {
	return &api.QuietCursor{Node: 1, Incarnation: 1, Position: position}
}

// declareQuiet answers a shard's poll with a cursor of n1, and speakFor answers a poll for n1's quiet shards.
func (s script) declareQuiet(poll sent, through int64, position uint64) {
	s.speakFor(poll, through, position)
}

func (s script) speakFor(poll sent, through int64, position uint64, woken ...uint64) {
	s.reply(poll, &api.Reply{Changes: &api.Changes{ResolvedTimestamp: through, Quiet: cursorAt(position), Woken: woken}})
}

// oneQuietShard is a watch of two shards on n1. The first has gone quiet, and the second has yet to answer its first poll.
func oneQuietShard(t *testing.T) (s script, w *Watch, nodePoll, secondPoll sent) {
	s = newScript(t, part(2, "", "m", 1), part(3, "m", "", 1))
	w = s.Watch(meta.Range{}, epoch, func() {})
	polls := s.expect(2)
	s.declareQuiet(polls[0], epoch, 1)
	return s, w, s.next(), polls[1]
}

func TestAShardThatWakesIsPolledFromWhereItWasLastKnownToBeQuiet(t *testing.T) {
	s, _, nodePoll, secondPoll := oneQuietShard(t)
	s.declareQuiet(secondPoll, epoch, 2)
	s.speakFor(nodePoll, epoch+5, 2)
	s.speakFor(s.next(), epoch+9, 3, 3)
	for _, poll := range s.expect(2) {
		if poll.GetPoll().Quiet == nil {
			same(t, "the shard that is polled", poll.Shard, 3)
			same(t, "the revision that it is polled after", poll.GetPoll().After, epoch+5)
		} else {
			same(t, "the revision of the other shard", poll.GetPoll().After, epoch+9)
		}
	}
}

func TestANodeSpeaksOnlyForShardsThatWereQuietWhenItSpoke(t *testing.T) {
	t.Run("its answer comes first", func(t *testing.T) {
		s, w, nodePoll, secondPoll := oneQuietShard(t)
		s.speakFor(nodePoll, epoch+9, 1)
		s.declareQuiet(secondPoll, epoch+1, 2)
		same(t, "the watch's revision", w.cursor, epoch+1)
	})
	t.Run("its answer is overtaken", func(t *testing.T) {
		s, w, nodePoll, secondPoll := oneQuietShard(t)
		s.declareQuiet(secondPoll, epoch, 2)
		s.speakFor(nodePoll, epoch+9, 1)
		same(t, "the watch's revision", w.cursor, epoch)
	})
	t.Run("the shard has woken again before its own answer comes", func(t *testing.T) {
		s, w, nodePoll, secondPoll := oneQuietShard(t)
		s.speakFor(nodePoll, epoch+5, 3, 3)
		nodePoll = s.next()
		s.declareQuiet(secondPoll, epoch, 2)
		s.speakFor(nodePoll, epoch+9, 3)
		same(t, "the watch's revision", w.cursor, epoch)
	})
}

func TestAWatchPausesBeforeItPollsACrowdedNodeAgain(t *testing.T) {
	s := oneShard(t)
	s.Watch(meta.Range{}, epoch, func() {})
	s.resolve(s.next(), epoch)
	s.reply(s.next(), &api.Reply{Changes: &api.Changes{ResolvedTimestamp: epoch + 1, Crowded: true}})
	same(t, "the revision that it goes on after", s.await().GetPoll().After, epoch+1)
	same(t, "the pause", s.clock.now, crowdedPause)
}

func TestAWatchHoldsAFewLargeValuesHoweverManyShardsHaveThem(t *testing.T) {
	value := make([]byte, 256<<10)
	for _, shards := range []int{60, 600} {
		var routes []*api.Route
		for i := range shards {
			routes = append(routes, part(meta.ShardID(2+i), fmt.Sprintf("%04d", i), fmt.Sprintf("%04d", i+1), 1))
		}
		s := newScript(t, routes...)
		w := s.Watch(meta.Range{Start: "0000", End: fmt.Sprintf("%04d", shards)}, epoch, func() {})
		var keys []string
		polls, sent := 0, 0
		for len(keys) < shards {
			asked, _ := s.drain()
			if len(asked) == 0 {
				t.Fatalf("the watch has stopped after %d events of %d", len(keys), shards)
			}
			polls += len(asked)
			for _, poll := range asked {
				// Each shard has one change, and the last shard's is the first.
				p, revision := poll.GetPoll(), epoch+int64(shards+2)-int64(poll.Shard)
				switch {
				case p.Until == 0: // A long poll waits.
				case p.After >= revision:
					s.resolve(poll, epoch+int64(shards))
				case int(p.Bytes) < len(value):
					s.reply(poll, &api.Reply{Changes: &api.Changes{ResolvedTimestamp: revision - 1, NextBytes: uint32(len(value))}})
				default:
					sent++
					s.resolve(poll, epoch+int64(shards), &api.Event{Key: p.Spans[0].Start, Value: value, Revision: revision})
				}
			}
			if held := (sent - len(keys)) * len(value); held > 2*feedBytes {
				t.Fatalf("a watch of %d shards holds %d bytes", shards, held)
			}
			keys = append(keys, s.takeKeys(w)...)
		}
		slices.Reverse(keys)
		same(t, "in order", slices.IsSorted(keys), true)
		if polls > 4*shards {
			t.Errorf("%d shards took %d polls", shards, polls)
		}
		s.CloseWatch(w)
		same(t, "what is left", [...]int{s.watches.bytes, s.watches.polledSegments, s.watches.segmentsBehind}, [3]int{})
	}
}
