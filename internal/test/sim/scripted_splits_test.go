package sim

import (
	"testing"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/store"
)

// splitWithout splits the first shard at "m" while a node hears nothing of it, until the gate is taken away.
func (s *script) splitWithout(laggard meta.NodeID) (child meta.ShardID, lag *gate) {
	s.put("z", "v")
	s.until("the laggard stores the key", func() bool { return s.stores(laggard, "z") })
	lag = s.hold(anyNode, laggard, raftOf(first))
	return s.split("m"), lag
}

func (s *script) hasSplit(on meta.NodeID) bool {
	return s.replica(on, first).Descriptor.Range.End == "m"
}

func TestStoryASplitIsDurableBeforeItsChildComesToLife(t *testing.T) {
	play(t, 3, func(s *script) {
		s.beginSplit("m")
		s.until("n1 has applied the split", func() bool { return s.hasSplit(n1) })
		child := s.shardOf("z")
		s.crash(n1)
		s.expect(s.saved(n1, child).State != nil, "the child has outlived the power cut")
	})
}

func TestStoryALateSplitKeepsTheChildsTermAndVote(t *testing.T) {
	for name, crash := range map[string]struct{ before, after bool }{"no crash": {}, "crash before": {before: true}, "crash after": {after: true}} {
		t.Run(name, func(t *testing.T) {
			play(t, 3, func(s *script) {
				child, lag := s.splitWithout(n3)
				s.put("z", "in the child")
				s.crash(n1)
				s.elect(child, n2)
				voted := s.saved(n3, child).HardState
				s.expect(!s.hasData(n3, child) && meta.ReplicaID(voted.Vote).Node() == n2, "n3 has voted in a child that it has yet to make")

				s.isolate(n3, raftOf(child))
				s.hold(anyNode, n3, snapshotParts(isOffer))
				if crash.before {
					s.restart(n3)
				}
				lag.discard()
				s.until("n3 has applied the split", func() bool { return s.hasData(n3, child) })
				if crash.after {
					s.restart(n3)
				}
				s.expect(s.replica(n3, child).Raft.Term == voted.Term, "the child is still in term %d", voted.Term)
				s.advance(failureTimeout)
				s.expect(s.saved(n3, child).HardState == voted, "the vote is still on disk")
			})
		})
	}
}

func TestStoryAChildsSnapshotWaitsForItsParentsSplit(t *testing.T) {
	play(t, 3, func(s *script) {
		refused := s.tap(n2, n1, refusedSnapshots)
		child, lag := s.splitWithout(n2)
		s.put("z", "in the child")
		s.until("n2 refuses the child's snapshot", refused.hasCaught)
		s.expect(s.exists(n2, child) && !s.hasData(n2, child) && !s.hasSplit(n2), "the parent on n2 still owns the keys")
		lag.discard()
		s.transfer(child, n2)
		s.expectValue("z", "in the child")
	})
}

func TestStoryALateSplitDoesNotReviveAChildThatWasMovedAway(t *testing.T) {
	play(t, 4, func(s *script) {
		child, lag := s.splitWithout(n3)
		s.move(child, n3, n4)
		s.until("n3 has a tombstone for the child", func() (buried bool) {
			s.advance(10 * ms)
			s.onDisk(n3, func(st *store.Store) { buried = st.Tombstones()[child] != 0 })
			return buried
		})
		s.expect(!s.hasSplit(n3) && s.stores(n3, "z"), "the parent on n3 still has the child's keys")
		s.hold(anyNode, n3, removalNotices)
		lag.discard()
		s.until("n3 has applied the split", func() bool { return s.hasSplit(n3) })
		s.expect(!s.exists(n3, child), "the child stays removed")
		s.until("its keys are deleted", func() bool { return !s.stores(n3, "z") })
	})
}

func TestStoryALateSplitMakesWayForAChildThatWasMovedBack(t *testing.T) {
	play(t, 4, func(s *script) {
		child, lag := s.splitWithout(n3)
		s.move(child, n3, n4)
		s.put("z", "while away")
		back := s.beginMove(child, n4, n3)
		s.until("n3 has a later replica of the child", func() bool { return s.replica(n3, child).Address.Replica > s.replica(n3, first).Address.Replica })
		added := s.replica(n3, child).Address
		lag.discard()
		s.until("n3 has applied the split", func() bool { return s.hasSplit(n3) })
		s.expect(s.replica(n3, child).Address == added && !s.hasData(n3, child), "the split's half does not go to the later replica")
		s.await(back)
		s.transfer(child, n3)
		s.expectValue("z", "while away")
	})
}

func TestStoryASnapshotPastASplitClearsTheOtherHalf(t *testing.T) {
	play(t, 4, func(s *script) {
		s.hold(anyNode, n3, snapshotParts(isOffer))
		child, _ := s.splitWithout(n3)
		s.move(child, n3, n4)
		s.put("a", "v")
		s.put("b", "v")
		s.expect(s.replica(n1, first).Raft.Cut.Index > s.replica(n3, first).Raft.Last.Index+1 && s.stores(n3, "z"), "the log with the split is gone")
		s.heal()
		s.until("n3 has the narrower shard", func() bool { return s.hasSplit(n3) })
		s.expect(!s.stores(n3, "z"), "the keys that it gave up are gone")
	}, shortLogs)
}
