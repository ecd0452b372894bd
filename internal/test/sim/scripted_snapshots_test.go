package sim

import (
	"testing"

	"github.com/shardd/shardd/internal/wire"
)

// holdLastPart has n3, which a gate keeps behind in the first shard, need a snapshot and get all of it but the end.
func (s *script) holdLastPart(lag *gate) (last *gate) {
	last = s.hold(anyNode, n3, snapshotParts((*wire.SnapshotPart).GetLast))
	s.put("missed", "v")
	s.put("missed too", "v")
	lag.discard()
	s.until("the snapshot's last part is sent", last.hasCaught)
	s.advance(failureTimeout / 2) // The other jobs end.
	return last
}

func TestStoryAReplicaRemovedJustBeforeItsInstallLeavesNothingBehind(t *testing.T) {
	play(t, 4, func(s *script) {
		right := s.twoShards()
		last := s.holdLastPart(s.mergeWithoutN3(right))
		s.node(n3).syncsHeld = true
		last.release()
		s.until("the frozen replica makes way for the install", func() bool { return !s.exists(n3, right) })
		s.move(first, n3, n4)
		s.until("n3 knows of its removal", func() bool { return !s.exists(n3, first) })
		s.expect(s.stores(n3, "z"), "the frozen replica's data is still there")
		s.node(n3).syncsHeld = false
		s.until("it is deleted", func() bool { return !s.stores(n3, "z") && s.saved(n3, right).State == nil })
		s.expect(!s.stores(n3, "missed"), "nothing of the snapshot")
	}, shortLogs)
}

func TestStoryNodesThatStopInTheMiddleOfASnapshotCloseTheirDisks(t *testing.T) {
	play(t, 3, func(s *script) {
		s.put("k", string(make([]byte, 100)))
		s.untilQuiesced(first, n1, n2, n3)
		s.holdLastPart(s.hold(anyNode, n3, raftOf(first)))
		s.cluster.shutDown()
		s.heal()
		s.restart(n1, n2, n3)
		s.expect(!s.stores(n3, "missed"), "nothing of the snapshot")
	}, shortLogs, func(s *scenario) { s.Limits.ChunkBytes = 1 })
}
