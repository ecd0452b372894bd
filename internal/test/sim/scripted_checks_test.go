package sim

import (
	"bytes"
	"slices"
	"testing"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/router"
)

// alter changes the last byte of a key's stored values on one disk, behind Raft's back.
func (s *script) alter(on meta.NodeID, key string, last byte) {
	s.untilQuiesced(first, n1, n2, n3)
	s.until("the key is stored", func() bool { return s.stores(on, key) })
	s.tampered = true
	m := s.node(on)
	batch := m.disk.NewBatch(0)
	for name, value := range stored(m.disk, versionSpan(meta.Descriptor{Range: meta.Only(key)})) {
		batch.Set(name, append(bytes.Clone(value[:len(value)-1]), last))
	}
	batch.Commit(true)
	m.process.store.Evict()
}

func (s *script) beginCheck() (*pending, *router.CheckOp) {
	check := &router.CheckOp{}
	return s.beginOrder(s.user, &router.Call{Op: check}, "CHECK the first shard"), check
}

func (s *script) check() *api.Checked {
	p, check := s.beginCheck()
	s.await(p)
	return check.Result
}

func agree(checked *api.Checked, replicas int) bool {
	return len(checked.Hashes) == replicas &&
		!slices.ContainsFunc(checked.Hashes, func(h *api.ReplicaHash) bool { return h.Hash != checked.Hashes[0].Hash })
}

func (s *script) untilReplaced(old meta.ReplicaID) {
	s.until("the replica is replaced", func() bool {
		d := s.descriptor(first)
		return d.Removed(old) && len(d.Voters) == 3 && !d.Moving()
	})
}

func (s *script) setCheckInterval(interval time.Duration) {
	done := false
	s.operator.editUntilDone(s.user, func(record *wire.Cluster) { record.Settings.CheckIntervalMs = interval.Milliseconds() }, func(*wire.Cluster) { done = true })
	s.until("the setting is changed", func() bool { return done })
}

func TestStoryAReplicaThatDiffersIsNamedAndReplacedWithNoSpareNode(t *testing.T) {
	for name, divergent := range map[string]meta.NodeID{"leader": n1, "follower": n3} {
		t.Run(name, func(t *testing.T) {
			play(t, 3, func(s *script) {
				s.put("k", "right")
				s.expect(agree(s.check(), 3), "agreement at first")
				s.alter(divergent, "k", 'X')
				old := s.replica(divergent, first).Address.Replica
				s.expect(slices.Equal(s.check().Divergent, []uint32{uint32(divergent)}), "%v is named", divergent)
				s.untilReplaced(old)
				s.expect(agree(s.check(), 3), "agreement again")
				s.transfer(first, divergent)
				s.expectValue("k", "right")
			})
		})
	}
}

func TestStoryTheCheckInTheBackgroundReplacesAReplicaThatDiffers(t *testing.T) {
	play(t, 3, func(s *script) {
		s.put("k", "right")
		s.alter(n2, "k", 'X')
		old := s.replica(n2, first).Address.Replica
		s.setCheckInterval(2 * time.Second)
		s.untilReplaced(old)
		s.setCheckInterval(0)
		s.expect(agree(s.check(), 3), "agreement again")
	})
}

func TestStoryNoReplicaIsReplacedUnlessAMajorityAgrees(t *testing.T) {
	play(t, 3, func(s *script) {
		s.put("k", "right")
		s.alter(n2, "k", 'X')
		generation := s.descriptor(first).Generation
		s.crash(n3)
		checked := s.check()
		s.expect(!agree(checked, 2) && len(checked.Divergent) == 0 && slices.Equal(checked.Unchecked, []uint32{3}), "no verdict, not %v", checked)
		s.throughout(inquiryTime, "the replicas stay", func() bool { return s.descriptor(first).Generation == generation })
	})
}

func TestStoryACheckIsRepeatedForAReplicaThatRestartedWithoutItsHash(t *testing.T) {
	play(t, 3, func(s *script) {
		s.put("k", "v")
		lost := s.hold(n3, n1, func(frame, caught *wire.Frame) { caught.Checksums, frame.Checksums = frame.Checksums, nil })
		p, check := s.beginCheck()
		s.until("n3 has hashed", lost.hasCaught)
		s.node(n3).disk.Sync()
		s.restart(n3)
		lost.discard()
		s.await(p)
		s.expect(agree(check.Result, 3) || len(check.Result.Unchecked) == 1, "three hashes, unless n3 was found to be down; not %v", check.Result)
	})
}
