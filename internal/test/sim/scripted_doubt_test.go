package sim

import (
	"slices"
	"testing"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/store/memdb"
)

// earlierDisk is a node's disk as it once was.
type earlierDisk struct {
	node meta.NodeID
	disk *memdb.Engine
}

func (s *script) diskNow(id meta.NodeID) earlierDisk { return earlierDisk{id, s.node(id).disk.Clone()} }

// loseSince cuts a node's power, and damages its log so that all since a moment is gone.
func (s *script) loseSince(then earlierDisk) {
	s.crash(then.node)
	m := s.node(then.node)
	m.tail.past = []*memdb.Engine{then.disk}
	m.damage(1)
}

// loseUnnoticedSince does what no real disk should: nothing shows that it has happened.
func (s *script) loseUnnoticedSince(then earlierDisk) {
	s.crash(then.node)
	s.node(then.node).disk = then.disk
	s.tampered = true
}

// tear cuts the power of nodes, and leaves them in doubt although they have lost no synced write.
func (s *script) tear(nodes ...meta.NodeID) {
	s.crash(nodes...)
	for _, id := range nodes {
		s.node(id).damage(0)
	}
}

func (s *script) untilOutOfDoubt(nodes ...meta.NodeID) {
	s.until("the doubt has ended", func() bool {
		return !slices.ContainsFunc(nodes, func(id meta.NodeID) bool { return s.node(id).inDoubt })
	})
}

// expectNoLeader is for a shard that must wait for a node that is down.
func (s *script) expectNoLeader(id meta.ShardID) {
	s.throughout(2*inquiryTime, "the shard has no leader", func() bool { return s.leader(id) == 0 })
}

// loseAWriteOnN2 leaves n1, which is down, with the only copy of a write, and starts some nodes again.
func (s *script) loseAWriteOnN2(started ...meta.NodeID) {
	s.put("k", "old")
	s.untilQuiesced(first, n1, n2, n3)
	s.crash(n3)
	before := s.diskNow(n2)
	s.put("k", "acknowledged")
	s.crash(n1)
	s.loseSince(before)
	s.start(started...)
}

func TestStoryANodeThatLostAWriteElectsNoLeaderWithoutIt(t *testing.T) {
	play(t, 3, func(s *script) {
		s.loseAWriteOnN2(n2, n3)
		s.expectNoLeader(first)
		s.expect(!s.node(n2).disk.MayHaveLostWrites(), "the node has taken the doubt over from its engine")
		s.restart(n2)
		s.expectNoLeader(first)
		s.expect(slices.Equal(s.node(n2).process.node.Shard(first).InDoubt, []uint32{2}), "n2 says that it is in doubt")
		s.start(n1)
		s.expectValue("k", "acknowledged")
	})
}

func TestStoryADoubtOutlastsACrashBeforeItIsStored(t *testing.T) {
	play(t, 3, func(s *script) {
		s.loseAWriteOnN2(n3)
		s.node(n2).syncsHeld = true
		s.start(n2)
		s.advance(failureTimeout)
		s.crash(n2)
		s.node(n2).syncsHeld = false
		s.start(n2)
		s.expectNoLeader(first)
	})
}

func TestStoryAShardThatWaitsInDoubtCanBeRecovered(t *testing.T) {
	playDisaster(t, 3, func(s *script) {
		s.crash(n3)
		s.put("k", "acknowledged")
		s.tear(n2)
		s.start(n2)
		s.lose(n3)
		s.expectLosses(s.recover()[:1], `shard 1 ["", "") from n1`)
		s.expectSurvivor("k", "acknowledged")
	})
}

func TestStoryTheDoubtOfIdleShardsEndsByItself(t *testing.T) {
	for name, torn := range map[string][]meta.NodeID{"a follower": {n2}, "the leader": {n1}, "all": {n1, n2, n3}} {
		t.Run(name, func(t *testing.T) {
			play(t, 3, func(s *script) {
				s.twoShards()
				s.untilQuiesced(first, n1, n2, n3)
				s.tear(torn...)
				s.start(torn...)
				began := s.now
				s.untilOutOfDoubt(torn...)
				s.expect(s.now-began < 2*failureTimeout, "it ends promptly, not after %v", s.now-began)
				s.crash(n3)
				s.restart(torn[0])
				s.put("a", "v")
				s.expectValue("z", "old")
			})
		})
	}
}

func TestStoryANodeThatForgotATermDoesNotHelpTheDeposedLeader(t *testing.T) {
	play(t, 3, func(s *script) {
		s.put("k", "old")
		s.untilQuiesced(first, n1, n2, n3)
		before, reader := s.diskNow(n2), s.clientOf(n1)
		s.expectRead(s.beginGet(reader, "k"), "old")
		s.isolate(n1, raftOf(first))
		s.node(n1).pause(never)
		s.elect(first, n3)
		s.await(s.beginPut(s.clientOf(n3), "k", "new"))
		s.crash(n3)
		s.loseSince(before)
		s.start(n2)
		s.heal()
		s.hold(n2, n1, raftOf(first))
		s.node(n1).process.resume()
		get := s.beginGet(reader, "k")
		s.throughout(failureTimeout, "n1 believes that it leads, and cannot read", func() bool { return get.waits() })
		s.heal()
		put := s.beginPut(reader, "other", "v")
		s.throughout(inquiryTime, "n1 neither reads nor commits", func() bool { return get.waits() && put.waits() })
		s.start(n3)
		s.free(reader)
		s.expectRead(get, "new")
	})
}

// loseASplitOnN2 leaves n1, which is down, as the only node that knows of a write to a new shard.
func (s *script) loseASplitOnN2() (child meta.ShardID) {
	s.untilQuiesced(first, n1, n2, n3)
	before := s.diskNow(n2)
	child = s.split("m")
	s.untilQuiesced(child, n1, n2, n3)
	s.crash(n3)
	s.put("z", "acknowledged")
	s.crash(n1)
	s.loseSince(before)
	return child
}

func TestStoryALostReplicaIsMadeAgainInDoubt(t *testing.T) {
	play(t, 3, func(s *script) {
		child := s.loseASplitOnN2()
		s.isolate(n2, rolls)
		s.start(n2, n3)
		s.until("a message has made the replica", func() bool { return s.exists(n2, child) })
		s.expectNoLeader(child)
		s.start(n1)
		s.expectValue("z", "acknowledged")
	})
}

func TestStoryARollCallOutlastsARestartAndFindsALostReplica(t *testing.T) {
	play(t, 3, func(s *script) {
		child := s.loseASplitOnN2()
		s.start(n2)
		s.until("the doubt is stored", func() bool { return !s.node(n2).disk.MayHaveLostWrites() })
		s.restart(n2)
		s.isolate(n2, raftOf(child))
		s.isolate(n2, raftOf(first))
		s.isolate(n1, raftOf(child))
		s.start(n1, n3)
		s.until("the roll call is over", func() bool { return !s.node(n2).process.node.Recovery().Inventory().RollCall })
		s.crash(n1)
		s.heal()
		s.expectNoLeader(child)
	})
}

func TestStoryASplitThatIsAppliedAgainMakesItsReplicaInDoubt(t *testing.T) {
	for _, crashes := range []bool{false, true} {
		play(t, 3, func(s *script) {
			child := s.loseASplitOnN2()
			s.isolate(n2, rolls)
			s.isolate(n2, raftOf(child))
			s.isolate(n1, raftOf(child))
			s.start(n1, n2, n3)
			if crashes {
				s.until("n2 has stored the split", func() bool { return s.saved(n2, child).State != nil })
				s.expect(s.saved(n2, child).HardState == raft.HardState{}, "it has yet to store the doubt")
				s.restart(n2)
			}
			s.until("n2 has the replica", func() bool { return s.hasData(n2, child) })
			s.crash(n1)
			s.heal()
			s.expectNoLeader(child)
		})
	}
}

// catchUpN2WithoutN4 leaves n2 out of doubt with its roll call open, and n3 down.
func (s *script) catchUpN2WithoutN4() {
	s.untilQuiesced(first, n1, n2, n3)
	s.crash(n4)
	s.tear(n2)
	s.start(n2)
	s.until("n2 is caught up", func() bool { return !s.replica(n2, first).Raft.InDoubt })
	s.untilQuiesced(first, n1, n2, n3)
	s.crash(n3)
	s.expect(s.node(n2).process.node.Recovery().Inventory().RollCall, "the roll call waits for n4")
}

func TestStoryASplitAfterTheLossCausesNoDoubtWhileAMemberIsAway(t *testing.T) {
	play(t, 4, func(s *script) {
		s.catchUpN2WithoutN4()
		child := s.split("m")
		s.put("z", "v")
		s.untilQuiesced(child, n1, n2)
		s.restart(n2)
		s.put("z", "after a restart")
		s.split("t")
		s.put("z", "in a grandchild")
	})
}

func TestStoryASplitAfterTheLossEndsTheDoubtOfAChildThatAMessageMade(t *testing.T) {
	play(t, 4, func(s *script) {
		s.catchUpN2WithoutN4()
		last := s.replica(n2, first).Raft.Last.Index
		split := s.beginSplit("m")
		s.until("n2 has the leader's empty entry and the split", func() bool { return s.replica(n2, first).Raft.Last.Index == last+2 })
		s.hold(n1, n2, raftOf(first))
		s.await(split)
		child := s.shardOf("z")
		put := s.beginPut(s.user, "z", "v")
		s.until("a message has made the replica in doubt", func() bool { return s.replica(n2, child).Raft.InDoubt })
		s.heal()
		s.await(put)
	})
}

func TestStoryARollCallRestoresALostTombstone(t *testing.T) {
	play(t, 5, func(s *script) {
		before := s.diskNow(n4)
		s.move(first, n2, n4)
		s.untilQuiesced(first, n1, n3, n4)
		s.crash(n3)
		s.move(first, n4, n5)
		s.put("k", "acknowledged")
		s.until("n4 has removed its replica", func() bool { return !s.exists(n4, first) })
		s.loseSince(before)
		// n3 answers the roll call as if it had yet to hear of n4's replica.
		s.hold(n3, n4, func(frame, _ *wire.Frame) {
			if frame.Roll != nil {
				frame.Roll.Shards = nil
			}
		})
		s.isolate(n3, raftOf(first))
		s.isolate(n3, removalNotices)
		s.start(n3, n4)
		s.untilOutOfDoubt(n4)
		s.crash(n1, n5)
		s.heal()
		s.expectNoLeader(first)
	})
}

func TestStoryAReplicaThatLostAFreezeStopsAndIsReplaced(t *testing.T) {
	play(t, 3, func(s *script) {
		right := s.twoShards()
		s.untilQuiesced(first, n1, n2, n3)
		before, old := s.diskNow(n2), s.replica(n2, first).Address
		// The log is kept for n3, so n2 gets the entries and no snapshot.
		lag := s.mergeWithoutN3(right)
		s.loseSince(before)
		s.crash(n3)
		lag.discard()
		s.start(n2)
		s.until("n2's replica stops", func() bool { return s.replica(n2, first).Raft.Stopped })
		s.heal()
		s.start(n3)
		s.until("n2 has another", func() bool { return s.hasData(n2, first) && s.replica(n2, first).Address != old })
		s.expectValue("z", "old")
	})
}

func TestStoryAReplicaThatLostAFreezeStillVotesWhileAnotherIsInDoubt(t *testing.T) {
	play(t, 3, func(s *script) {
		right := s.twoShards()
		s.untilQuiesced(first, n1, n2, n3)
		before, old := s.diskNow(n2), s.replica(n2, first).Address
		lag := s.mergeWithoutN3(right)
		s.loseSince(before)
		s.tear(n3)
		lag.discard()
		s.start(n2)
		s.start(n3)
		s.hold(anyNode, n3, raftOf(first, raft.Append))
		s.until("n2's replica stops", func() bool { return s.replica(n2, first).Raft.Stopped })
		s.expect(s.replica(n3, first).Raft.InDoubt, "n3 is still in doubt")
		s.restart(n1)
		s.heal()
		s.until("n2 has another", func() bool { return s.hasData(n2, first) && s.replica(n2, first).Address != old })
		s.expectValue("z", "old")
	})
}

func TestStoryAReplicaThatConflictsWithItsLeaderStopsAndIsReplaced(t *testing.T) {
	playDisaster(t, 3, func(s *script) {
		s.untilQuiesced(first, n1, n2, n3)
		s.crash(n3)
		before, old := s.diskNow(n2), s.replica(n1, first).Address
		for _, key := range []string{"a", "b", "c"} {
			s.put(key, "lost")
		}
		s.untilQuiesced(first, n1, n2)
		s.advance(failureTimeout)
		s.node(n1).disk.Sync()
		s.crash(n1)
		s.loseUnnoticedSince(before)
		s.start(n2, n3)
		s.until("the two elect a leader", func() bool { return s.leader(first) != 0 })
		s.start(n1)
		s.until("n1's replica stops", func() bool { return s.replica(n1, first).Raft.Stopped })
		s.expect(slices.Equal(s.node(n1).process.node.Shard(first).Stopped, []uint32{1}), "n1 says so")
		s.until("n1 has another", func() bool { return s.hasData(n1, first) && s.replica(n1, first).Address != old })
	})
}

func TestStoryASoleVoterInDoubtServes(t *testing.T) {
	play(t, 3, func(s *script) {
		s.cluster.replicas = 1
		s.edit(s.user, func(record *wire.Cluster) { record.Settings.Replicas = 1 })
		s.until("one voter is left", func() bool { return len(s.descriptor(first).Replicas()) == 1 })
		s.put("k", "v")
		s.awaitRest(shortRest)
		sole := s.leader(first)
		s.crash(n1, n2, n3)
		s.node(sole).damage(0)
		s.start(sole)
		s.expectValue("k", "v")
	})
}

func TestStoryALeaderWithAVoterDownTellsOfItsSyncWithoutWaitingForAHeartbeat(t *testing.T) {
	play(t, 3, func(s *script) {
		s.elect(first, n1)
		s.crash(n3)
		s.put("k", "old")
		s.untilQuiesced(first, n1, n2)
		bare := 0
		s.tap(n1, n2, func(frame, _ *wire.Frame) {
			if frame.SizeVT() == envelopeOf(frame).SizeVT() {
				bare++
			}
		})
		s.put("k", "new")
		s.until("n2 has had a frame that only tells of the sync", func() bool { return bare > 0 })
	})
}
