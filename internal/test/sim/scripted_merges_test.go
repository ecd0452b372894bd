package sim

import (
	"testing"

	"github.com/shardd/shardd/internal/meta"
)

// twoShards splits the first at "m", and gives the right one, which holds "z".
func (s *script) twoShards() meta.ShardID {
	right := s.split("m")
	s.put("z", "old")
	s.untilQuiesced(right, n1, n2, n3)
	return right
}

// mergeWithoutN3 has that node take its part in a merge, and then miss the entry that commits it.
func (s *script) mergeWithoutN3(right meta.ShardID) (lag *gate) {
	merge := s.beginMerge("m")
	s.until("n3 knows of the merge", func() bool { return s.replica(n3, first).Descriptor.Absorbing != nil })
	lag = s.hold(anyNode, n3, raftOf(first))
	s.await(merge)
	s.expect(s.frozen(n3, right) && s.shardOf("z") == first, "the merge is done, but for n3")
	return lag
}

func TestStoryAMergeIsGivenUpUnlessEveryNodeIsReady(t *testing.T) {
	for _, lagging := range []string{"a", "z"} {
		t.Run("n3 lags in the shard of "+lagging, func(t *testing.T) {
			play(t, 4, func(s *script) {
				right := s.twoShards()
				s.hold(anyNode, n3, raftOf(s.shardOf(lagging)))
				merge := s.beginMerge("m")
				s.until("a majority is frozen", func() bool { return s.frozen(n1, right) && s.frozen(n2, right) })
				move := s.beginMove(right, n2, n4)
				s.throughout(2*failureTimeout, "the shard is neither absorbed nor moved", func() bool {
					return s.frozen(n1, right) && !s.descriptor(right).Moving()
				})
				s.expect(s.end(merge) != nil, "the merge fails")
				s.await(move)
				s.put("z", "thawed")
				s.expect(s.shardOf("z") == right, "the right shard serves again")
			})
		})
	}
}

func TestStoryAFreezeIsDurableBeforeItIsReported(t *testing.T) {
	play(t, 3, func(s *script) {
		right := s.twoShards()
		ready := s.hold(n3, n1, mergeAnswers)
		merge := s.beginMerge("m")
		s.until("n3 says that it is frozen", ready.hasCaught)
		s.crash(n3)
		ready.release()
		s.await(merge)
		s.until("its peers in the right shard are gone", func() bool { return !s.exists(n1, right) && !s.exists(n2, right) })
		s.start(n3)
		s.expect(s.frozen(n3, right), "n3 is still frozen")
	})
}

func TestStoryAFrozenReplicaStaysUntilItsNeighbourAbsorbsIt(t *testing.T) {
	play(t, 3, func(s *script) {
		right := s.twoShards()
		lag := s.mergeWithoutN3(right)
		for range 2 {
			told := s.tap(anyNode, n3, removalNotices)
			s.until("n3 is told that the right shard is no more", told.hasCaught)
			s.throughout(failureTimeout, "it keeps the frozen replica", func() bool { return s.frozen(n3, right) && s.stores(n3, "z") })
			s.restart(n3)
		}
		lag.discard()
		s.transfer(first, n3)
		s.expectValue("z", "old")
	})
}

func TestStoryASnapshotPastAMergeEndsTheFrozenReplicaThroughAnyCrash(t *testing.T) {
	for i, moment := range []string{"before the install", "after the install", "before the frozen replica ends", "after it ends"} {
		t.Run(moment, func(t *testing.T) {
			play(t, 3, func(s *script) {
				right := s.twoShards()
				installed := s.failDuringInstall(s.mergeWithoutN3(right), i+1)
				s.expect(installed == (i > 0) && (s.saved(n3, right).State == nil) == (i == 3), "the power failed %s", moment)
				s.start(n3)
				s.expect(s.exists(n3, right) != installed && s.stores(n3, "z"), "exactly one replica owns the keys")
			}, shortLogs)
		})
	}
}

func TestStoryAFrozenShardServesNothing(t *testing.T) {
	play(t, 3, func(s *script) {
		right := s.twoShards()
		ready := s.hold(n3, n1, mergeAnswers)
		s.beginMerge("m")
		s.until("the right shard is frozen", func() bool { return s.frozen(n1, right) })
		get, put := s.beginGet(s.user, "z"), s.beginPut(s.user, "y", "v")
		s.throughout(failureTimeout, "its callers wait", func() bool { return get.waits() && put.waits() })
		ready.release()
		s.expectRead(get, "old")
		s.await(put)
	})
}

func TestStoryAStaleRouteToAMergedShardReadsNothingOld(t *testing.T) {
	play(t, 3, func(s *script) {
		right := s.twoShards()
		s.transfer(right, n3)
		stale := s.clientOf(n3)
		s.expectRead(s.beginGet(stale, "z"), "old")
		s.mergeWithoutN3(right)
		s.await(s.beginPut(s.clientOf(n1), "z", "new"))
		s.expect(s.leads(n3, right), "n3 still leads the merged shard")
		get := s.beginGet(stale, "z")
		s.throughout(failureTimeout, "the get waits", get.waits)
		s.heal()
		s.free(stale)
		s.expectRead(get, "new")
	})
}

func TestStoryAReplicaThatNeverHadDataLearnsOfItsShardsMergeFromTheHeirs(t *testing.T) {
	play(t, 6, func(s *script) {
		right := s.split("m")
		snapshots := s.hold(anyNode, n4, snapshotParts(isOffer))
		s.beginMove(right, n3, n4)
		s.until("n4 has a replica without data", func() bool { return s.exists(n4, right) })
		s.until("that is stored", func() bool { return s.saved(n4, right).HardState.Term != 0 })
		s.node(n4).disk.Sync()
		s.crash(n4)
		s.giveUp(s.user)
		s.until("the move is given up", func() bool { return !s.descriptor(right).Moving() })
		snapshots.discard()
		s.merge("m")
		s.move(first, n1, n5)
		for _, old := range []meta.NodeID{n1, n2, n3} {
			s.hold(old, n4, removalNotices)
		}
		s.start(n4)
		s.expect(s.exists(n4, right), "n4 still has its replica")
		s.until("it is gone", func() bool { return !s.exists(n4, right) })
	})
}
