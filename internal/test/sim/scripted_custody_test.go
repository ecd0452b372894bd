package sim

import (
	"testing"
	"time"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/placement/recovery"
	"github.com/shardd/shardd/raft"
)

// strandSplit leaves the keys from m on with only two nodes: n1 has applied their split, and n2 has it in its log
// and is down. n3 is past it by a snapshot.
func (s *script) strandSplit(parent meta.ShardID) {
	s.transfer(parent, n1)
	s.transfer(meta.SystemShard, n1)
	s.crash(n3)
	s.put("x", "acknowledged")
	s.untilQuiesced(parent, n1, n2)
	// The split follows the entry with which its leader checks that it still leads.
	split := s.replica(n1, parent).Raft.Last.Index + 2
	s.hold(n1, n2, messages(parent, func(m raft.Message) bool { return m.Commit >= split }))
	s.beginSplit("m")
	s.until("n1 has split", func() bool { return s.shardOf("x") != parent })
	s.giveUp(s.user)
	s.expect(s.replica(n2, parent).Raft.Last.Index == split && s.replica(n2, parent).Raft.Commit < split, "n2 has the split, and not its commit")
	s.crash(n2)
	s.heal()
	s.isolate(n1, raftOf(s.shardOf("x")))
	s.start(n3)
	s.put("g", "1")
	s.put("g", "2")
	s.untilQuiesced(parent, n1, n3)
	s.expect(!s.stores(n3, "x") && s.replica(n3, parent).Raft.Cut.Index > split, "n3 has neither the key nor the split")
}

func TestStoryAReplicaAppliesASplitThatItAcknowledgedBeforeItGivesUpTheKeys(t *testing.T) {
	for name, meanwhile := range map[string]func(s *script, parent meta.ShardID){
		"to a snapshot":  func(*script, meta.ShardID) {},
		"to its removal": func(s *script, parent meta.ShardID) { s.move(parent, n2, n4) },
		"to a later replica": func(s *script, parent meta.ShardID) {
			s.move(parent, n2, n4)
			s.hold(anyNode, n2, removalNotices)
			s.start(n2)
			s.beginMove(parent, n4, n2)
			s.advance(inquiryTime)
			s.giveUp(s.user)
			s.crash(n2)
		},
		"to a merge": func(s *script, parent meta.ShardID) {
			s.move(parent, n2, n4)
			s.move(first, n2, n4)
			s.merge("f")
			s.advance(time.Second)
		},
		"after splits in many terms": func(s *script, parent meta.ShardID) {
			for i := range 10 {
				s.transfer(parent, []meta.NodeID{n3, n1}[i%2])
				s.split("l" + string(rune('z'-i)))
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, 4, func(s *script) {
				parent := s.split("f")
				s.strandSplit(parent)
				meanwhile(s, parent)
				s.crash(n1)
				s.heal()
				s.start(n2)
				s.expectValue("x", "acknowledged")
			}, shortLogs)
		})
	}
}

// strandLostSplit leaves n1 down, with a split at m in its log that nobody else has and that will never be committed.
func (s *script) strandLostSplit() {
	s.transfer(meta.SystemShard, n2)
	s.put("x", "acknowledged")
	s.untilQuiesced(first, n1, n2, n3)
	split := s.replica(n1, first).Raft.Last.Index + 2
	s.hold(n1, anyNode, messages(first, func(m raft.Message) bool { return m.Index+raft.Index(len(m.Entries)) >= split }))
	s.beginSplit("m")
	s.until("n1 has stored the split", func() bool {
		log := s.saved(n1, first).Entries
		return len(log) > 0 && decode(log[len(log)-1].Data, &wire.Command{}).Split != nil
	})
	s.giveUp(s.user)
	s.crash(n1)
	s.heal()
	s.elect(first, n2)
}

func TestStoryASplitThatWasNeverCommittedKeepsNoKeysBack(t *testing.T) {
	for name, meanwhile := range map[string]func(*script){
		"nothing changes":      func(*script) {},
		"the same key splits":  func(s *script) { s.split("m") },
		"a lower key splits":   func(s *script) { s.split("f") },
		"the replica is moved": func(s *script) { s.move(s.split("f"), n1, n4); s.move(first, n1, n4) },
	} {
		t.Run(name, func(t *testing.T) {
			play(t, 4, func(s *script) {
				s.strandLostSplit()
				meanwhile(s)
				s.put("a", "1")
				s.put("a", "2")
				s.start(n1)
				for _, key := range []string{"a", "x"} {
					d := s.descriptor(s.shardOf(key))
					if _, member := d.ReplicaOn(n1); member {
						s.transfer(d.ID, n1)
					} else {
						s.until("n1 has deleted "+key, func() bool { return !s.stores(n1, key) && !s.exists(n1, first) })
					}
				}
				s.expectValue("x", "acknowledged")
			}, shortLogs)
		})
	}
}

func TestStoryARecoveryDropsNoKeysOfASplitThatItsSurvivorAcknowledged(t *testing.T) {
	play(t, 6, func(s *script) {
		s.unhealable = true
		s.strandSplit(first)
		child := s.shardOf("x")
		s.move(first, n2, n4)
		s.move(first, n3, n5)
		s.move(first, n1, n6)
		s.advance(inquiryTime)
		s.lose(n4, n5, n6)
		s.start(n2)
		s.hold(anyNode, n2, removalNotices)
		s.after(inquiryTime, s.heal)
		r := s.newRecoveryHost()
		r.afterChange = func(string) error {
			s.throughout(failureTimeout, "n2 keeps the child's key", func() bool { return s.stores(n2, "x") })
			return nil
		}
		_, err := r.apply(r.plan(), recovery.Choice{})
		s.expect(err == nil, "a recovery, not %v", err)
		s.expect(s.shardOf("x") == child, "the child lives on")
		s.expectSurvivor("x", "acknowledged")
	}, shortLogs)
}

// The survivor is a removed replica of a living shard, so nobody has it finish its log before it hands on the lost keys.
func TestStoryARecoveryFromAnOldReplicaDropsNoKeysOfASplitThatItAcknowledged(t *testing.T) {
	play(t, 6, func(s *script) {
		s.unhealable = true
		s.strandSplit(first)
		child, lost := s.shardOf("x"), s.split("f")
		s.move(first, n2, n4)
		s.move(lost, n2, n4)
		s.move(lost, n3, n5)
		s.move(lost, n1, n6)
		s.advance(inquiryTime)
		s.lose(n4, n5, n6)
		s.hold(anyNode, n2, removalNotices)
		s.start(n2)
		r := s.newRecoveryHost()
		r.afterChange = func(what string) error {
			if what == "orders" {
				s.throughout(failureTimeout, "n2 keeps the child's key", func() bool { return s.stores(n2, "x") })
				s.heal()
			}
			return nil
		}
		_, err := r.apply(r.plan(), recovery.Choice{})
		s.expect(err == nil, "a recovery, not %v", err)
		s.expect(s.shardOf("x") == child, "the child lives on")
		s.expectSurvivor("x", "acknowledged")
	}, shortLogs)
}
