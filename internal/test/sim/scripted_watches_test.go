package sim

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/router"
)

// follower is a watch of all keys. The checkers compare its news with the stored versions.
type follower struct {
	*watchRecord
	err error
	// A stalled one leaves its news lying until the story takes it.
	stalled bool
	take    func()
}

func (s *script) follow(c *client, after meta.Revision) *follower {
	f := &follower{watchRecord: &watchRecord{client: c.name, after: after, began: s.history.moment(), at: s.now}}
	s.history.watches = append(s.history.watches, f.watchRecord)
	var watch *router.Watch
	f.take = func() {
		var news []router.News
		c.handle(func() { news, f.err = c.dispatcher.TakeNews(watch) })
		f.news = append(f.news, news...)
	}
	ready := func() {
		if !f.stalled {
			s.after(0, f.take)
		}
	}
	c.handle(func() { watch = c.dispatcher.Watch(meta.Range{}, after, ready) })
	s.cleanups = append(s.cleanups, func() { c.handle(func() { c.dispatcher.CloseWatch(watch) }) })
	s.until("the watch has begun or failed", func() bool { return len(f.news) > 0 || f.err != nil })
	return f
}

// keys lists those of its events, in order.
func (f *follower) keys() (keys []string) {
	for _, news := range f.news {
		for _, event := range news.Events {
			keys = append(keys, event.Key)
		}
	}
	return keys
}

func (s *script) expectEvents(f *follower, keys ...string) {
	s.until("the watch has caught up", func() bool { return len(f.keys()) >= len(keys) || f.err != nil })
	s.expect(slices.Equal(f.keys(), keys), "events for %q, not %q and error %v", keys, f.keys(), f.err)
}

func TestStoryAWatchMissesNothingAcrossASplitASnapshotAndAMerge(t *testing.T) {
	play(t, 4, func(s *script) {
		c := s.clientOf(n1)
		f := s.follow(c, s.put("before", "v"))
		s.confine(c)
		s.put("z1", "v")
		right := s.split("z")
		s.put("a1", "v")
		s.put("z2", "v")
		s.move(right, n1, n4)
		s.transfer(right, n4)
		s.put("z3", "v")
		s.put("a2", "v")
		s.expect(len(f.keys()) == 0, "the watch is still before all that")
		s.free(c)
		s.expectEvents(f, "z1", "a1", "z2", "z3", "a2")

		s.confine(c)
		s.put("z4", "v")
		s.put("z5", "v")
		s.move(first, n1, n4)
		s.merge("z")
		s.put("a3", "v")
		s.free(c)
		s.expectEvents(f, "z1", "a1", "z2", "z3", "a2", "z4", "z5", "a3")
	})
}

func TestStoryAWatchWaitsAtALock(t *testing.T) {
	play(t, 3, func(s *script) {
		s.openBank()
		f := s.follow(s.clientOf(n1, n2, n3), s.put("before", "v"))
		resolve := s.holdSteps(api.Write_RESOLVE)
		commit := meta.Revision(s.await(s.beginCommit(s.user, adds(-30, 30), 0)).transaction.result.GetRevision())
		s.expect(s.put("y", "v") > commit && resolve.hasCaught(), "a later write beside the locked key")
		s.throughout(failureTimeout, "the watch stays below the transaction", func() bool { return f.reached() < commit })
		resolve.release()
		s.expectEvents(f, "a", "z", "y")
	})
}

func TestStoryAWatchFailsRatherThanMissADeletionThatWasCollected(t *testing.T) {
	play(t, 3, func(s *script) {
		written := s.put("k", "v")
		deleted := s.await(s.beginCall(s.user, "k", &router.Change{Kind: api.Write_DELETE})).revision()
		s.until("the key is stored", func() bool { return s.stores(n1, "k") })
		s.until("the deletion is collected", func() bool { return !s.stores(n1, "k") && !s.stores(n2, "k") && !s.stores(n3, "k") })
		for _, m := range s.cluster.machines {
			m.disk.Sync()
			m.skew = -time.Hour
		}
		s.restart(n1, n2, n3)
		s.expect(meta.Revision(s.saved(n1, first).State.GcThreshold) == deleted, "a GC threshold just at the deletion")

		c := s.clientOf(n1, n2, n3)
		later := s.await(s.beginPut(c, "later", "v")).revision()
		s.expect(later > deleted, "a revision above %d, not %d", deleted, later)
		s.expect(errors.Is(s.follow(c, written).err, router.ErrCompacted), "a watch from before the deletion fails")
		s.expectEvents(s.follow(c, deleted), "later")
	}, func(s *scenario) { s.Settings.History = time.Second })
}

func TestStoryAWalkThatFindsNothingGoesOnToWhatWasWrittenMeanwhile(t *testing.T) {
	play(t, 3, func(s *script) {
		var after meta.Revision
		for i := range 300 {
			after = s.put(fmt.Sprint("k", i), "v")
		}
		// The first shard is left with a part of a segment that is newer than the watch, and has no change for it.
		s.put("z", "v")
		s.split("z")
		s.after(20*ms, func() { s.beginPut(s.user, "during", "v") })
		f := s.follow(s.user, after)
		s.expectEvents(f, "z", "during")
		s.expect(s.stats[BacklogWalks] > 10, "a long walk, not one of %d steps", s.stats[BacklogWalks])
	}, func(s *scenario) { s.Limits.WalkSteps, s.Machines.Job = 1, 15*ms })
}

// followQuietly begins a watch, and waits until it polls only nodes.
func (s *script) followQuietly() *follower {
	f := s.follow(s.clientOf(n1, n2, n3), s.put("before", "v"))
	s.until("all the watch's shards are quiet", func() bool { return s.stats[QuietPolls] > 0 })
	s.advance(3 * time.Second)
	return f
}

func TestStoryAWatchCostsTheSameOverTenTimesTheIdleShards(t *testing.T) {
	for _, shards := range []int{6, 60} {
		play(t, 3, func(s *script) {
			for i := range shards {
				s.transfer(s.split(fmt.Sprintf("k%03d", i)), meta.NodeID(1+i%3))
			}
			f := s.followQuietly()
			polls, named := s.stats[Polls], 0
			s.tap(anyNode, anyNode, func(frame, _ *wire.Frame) {
				for _, asked := range frame.ReadIndexRequests {
					named += len(asked.Leaderships)
				}
			})
			s.advance(2 * time.Second)
			s.put("k001", "v")
			s.within(20*ms, "the put is watched", func() bool { return len(f.keys()) == 1 })
			s.advance(2 * time.Second)
			polls = s.stats[Polls] - polls
			s.expect(polls <= 24 && named <= 8, "a few polls and confirmations, not %d and %d", polls, named)
		})
	}
}

func TestStoryADeposedLeaderDoesNotSpeakForAQuietShard(t *testing.T) {
	play(t, 3, func(s *script) {
		right := s.split("m")
		s.transfer(right, n1)
		f := s.followQuietly()
		s.isolate(n1, raftOf(right))
		s.isolate(n1, audits)
		s.elect(right, n2)
		s.await(s.beginPut(s.clientOf(n2), "z", "v"))
		s.expect(s.leads(n1, right), "n1 still believes that it leads")
		s.put("a", "v")
		s.expectEvents(f, "z", "a")
	})
}

func TestStoryALeaderThatIsCutOffDoesNotSpeakForItsQuietShards(t *testing.T) {
	play(t, 3, func(s *script) {
		s.transfer(s.split("m"), n1)
		f := s.followQuietly()
		s.isolate(n1, everything)
		c := s.clientOf(n2, n3)
		s.await(s.beginPut(c, "z", "v"))
		s.await(s.beginPut(c, "a", "v"))
		s.expectEvents(f, "z", "a")
	})
}

func TestStoryQuietShardsWhoseAcksAreLostHoldUpAWatchOnlyUntilTheyCome(t *testing.T) {
	play(t, 3, func(s *script) {
		s.transfer(s.split("m"), n1)
		f := s.followQuietly()
		slow := s.hold(n2, n1, readIndexAcks)
		s.put("a1", "v")
		s.within(20*ms, "one follower's acks are enough", func() bool { return len(f.keys()) == 1 })
		s.hold(n3, n1, readIndexAcks)
		s.put("a2", "v")
		s.throughout(3*failureTimeout, "no majority has closed the put's revision", func() bool { return len(f.keys()) == 1 })
		slow.release()
		s.expectEvents(f, "a1", "a2")
	})
}
