package router

import (
	"errors"
	"testing"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// etcdScript is a script for an etcd cluster.
func etcdScript(t *testing.T, known ...*api.Route) script {
	s := newScript(t, known...)
	s.Receive(4, &api.ReplyFrame{Etcd: true})
	return s
}

func change(key string, revision int64, place uint32) *api.Event {
	return &api.Event{Key: []byte(key), Revision: revision, Place: place}
}

// givePart answers with a part of the revision above resolved.
func (s script) givePart(poll sent, resolved int64, resume string, events ...*api.Event) {
	s.reply(poll, &api.Reply{Changes: &api.Changes{ResolvedTimestamp: resolved, Resume: []byte(resume), NextBytes: 100, Events: events}})
}

func TestARevisionThatComesInPartsIsPassedOnWholeInTheOrderOfItsOperations(t *testing.T) {
	s := etcdScript(t, part(2, "", "m", 1), part(3, "m", "", 2))
	w := s.Watch(meta.Range{}, 1, func() {})
	polls := s.expect(2)
	s.givePart(polls[0], 4, "c", change("a", 5, 2), change("b", 5, 2))
	s.expect(0) // The other shard may have earlier events, so the rest is not yet due.
	s.resolve(polls[1], 5, change("z", 5, 1))
	rest := s.next()
	same(t, "the key to resume at", string(rest.GetPoll().Resume), "c")
	s.givePart(rest, 4, "d", change("b", 5, 2), change("c", 5, 0)) // As from a poll that began further back.
	sameList(t, "keys before the last part", s.takeKeys(w))
	s.resolve(s.next(), 5, change("d", 5, 2))
	sameList(t, "keys", s.takeKeys(w), "c", "z", "a", "b", "d")
	same(t, "bytes held", s.watches.bytes, 0)
}

func TestASplitBetweenTwoPartsHasTheRevisionFetchedAnew(t *testing.T) {
	s := etcdScript(t, ledBy(1, 1))
	w := s.Watch(meta.Range{}, 1, func() {})
	s.givePart(s.next(), 4, "x", change("a", 5, 0), change("n", 5, 0))
	s.reply(s.next(), &api.Reply{Changes: &api.Changes{Straddles: true}, Routes: []*api.Route{part(2, "", "m", 1), part(3, "m", "", 2)}})
	polls := s.expect(2)
	same(t, "the keys to resume at", string(polls[0].GetPoll().Resume)+string(polls[1].GetPoll().Resume), "")
	s.resolve(polls[0], 5, change("a", 5, 0))
	s.resolve(polls[1], 5, change("n", 5, 0), change("x", 5, 0))
	sameList(t, "keys", s.takeKeys(w), "a", "n", "x")
	same(t, "bytes held", s.watches.bytes, 0)
}

func TestAHastenedWatchResolvesAtOnceAndCanBeTakenOnlyThatFar(t *testing.T) {
	s, signals := etcdScript(t, ledBy(1, 1)), 0
	w := s.Watch(meta.Range{}, 1, func() { signals++ })
	s.resolve(s.next(), 1)
	s.takeKeys(w)
	s.next() // The long poll.
	s.Hasten(7, w)
	poll := s.next()
	same(t, "the revision to resolve", poll.GetPoll().Until, 7)
	signals = 0
	s.resolve(poll, 7)
	same(t, "signals", signals, 1)
	same(t, "taken", w.Taken(), 7)

	s.Hasten(9, w)
	s.resolve(s.next(), 12, change("a", 8, 0), change("b", 11, 0))
	news, _ := s.TakeNewsThrough(w, 9)
	same(t, "revisions through 9", len(news), 1)
	same(t, "taken", w.Taken(), 10)
	sameList(t, "the other keys", s.takeKeys(w), "b")
	same(t, "bytes held", s.watches.bytes, 0)
}

func TestWatchesOfAnEtcdClusterShareAPollAndItsEventsIfTheyAskAlike(t *testing.T) {
	s := etcdScript(t, ledBy(1, 1))
	watch := func(previous bool) *Watch {
		return s.WatchWith(meta.Range{}, 1, WatchOptions{Previous: previous, Shared: true}, func() {})
	}
	a, plain, b := watch(true), watch(false), watch(true)
	for _, poll := range s.expect(3) {
		s.resolve(poll, 1)
	}
	s.expect(3)
	s.Tick(regroupEvery)
	shared := s.next()
	same(t, "asks for previous versions", shared.GetPoll().Previous, true)
	s.resolve(shared, 2, change("k", 2, 0))
	first, _ := s.TakeNews(a)
	second, _ := s.TakeNews(b)
	same(t, "the second watch's event", &second[1].Events[0], &first[1].Events[0])
	sameList(t, "keys of the watch with a poll of its own", s.takeKeys(plain))
}

func TestAWatchOfAnIdleEtcdClusterReportsProgressOnlyWhileAllItsShardsAnswer(t *testing.T) {
	s := etcdScript(t, part(2, "", "m", 1), part(3, "m", "", 2))
	w := s.Watch(meta.Range{}, 3, func() {})
	reportsIn := func(seconds, shards int) (reports int) {
		for range seconds {
			polls, _ := s.drain()
			s.Tick(s.clock.now + pollWait)
			for _, poll := range polls {
				if poll.Shard < uint64(2+shards) {
					s.resolve(poll, 3)
				}
			}
			news, _ := s.TakeNews(w)
			reports += len(news)
		}
		return reports
	}
	same(t, "reports of a healthy range", reportsIn(11, 2), 3)
	same(t, "reports while a shard is silent", reportsIn(20, 1), 0)
}

func TestAWatchBelowTheHistoryLearnsWhereThatBegins(t *testing.T) {
	s := etcdScript(t, ledBy(1, 1))
	w := s.Watch(meta.Range{}, 3, func() {})
	s.reply(s.next(), &api.Reply{Refusal: &api.Refusal{Reason: api.Refusal_COMPACTED, GcThreshold: 9}})
	_, err := s.TakeNews(w)
	if compaction, is := errors.AsType[*Compaction](err); !is || !errors.Is(err, ErrCompacted) || compaction.Oldest != 9 {
		t.Errorf("the watch ended with %v", err)
	}
}
