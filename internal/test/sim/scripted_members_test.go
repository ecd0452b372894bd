package sim

import (
	"slices"
	"testing"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
)

func votesOn(d meta.Descriptor, nodes ...meta.NodeID) bool {
	return slices.Equal(nodesOf(d.Voters), nodes)
}

func nodesOf(replicas []meta.ReplicaID) (nodes []meta.NodeID) {
	for _, id := range replicas {
		nodes = append(nodes, id.Node())
	}
	slices.Sort(nodes)
	return nodes
}

func TestStoryAReplicaTwoMovesBehindInApplyingElectsNoSecondLeader(t *testing.T) {
	play(t, 5, func(s *script) {
		s.transfer(first, n2)
		s.crash(n1)
		s.node(n3).jobsHeld = true
		s.move(first, n1, n4)
		s.move(first, n2, n5)
		s.crash(n3)
		for _, old := range []meta.NodeID{n1, n3} {
			for _, other := range []meta.NodeID{n2, n4, n5} {
				s.hold(old, other, everything)
				s.hold(other, old, everything)
			}
		}
		s.start(n1, n3)
		for _, old := range []meta.NodeID{n1, n3} {
			s.expect(votesOn(s.replica(old, first).Descriptor, n1, n2, n3), "by what %v has applied, n1 and n3 are a majority", old)
		}
		s.await(s.beginPut(s.clientOf(n4, n5), "k", "v"))
		s.throughout(inquiryTime, "neither n1 nor n3 leads", func() bool { return !s.leads(n1, first) && !s.leads(n3, first) })
	})
}

func TestStoryAnyLeaderFinishesAMoveThatNobodyWaitsFor(t *testing.T) {
	for step, reached := range map[string]func(raft.Membership) bool{
		"learner added": func(m raft.Membership) bool { return len(m.Learners) > 0 },
		"joint entered": raft.Membership.Joint,
		"joint left":    func(m raft.Membership) bool { return len(m.Learners) == 0 && !m.Joint() },
	} {
		t.Run(step, func(t *testing.T) {
			play(t, 4, func(s *script) {
				// Only n3 gets the step, and the leader dies before it hears so.
				isStep := func(e raft.Entry) bool { return e.Members != nil && reached(*e.Members) }
				sent := s.hold(n1, anyNode, messages(first, func(m raft.Message) bool { return slices.ContainsFunc(m.Entries, isStep) }))
				s.beginMove(first, n2, n4)
				toN3 := func(p parcel) bool { return p.to == n3 }
				s.until("the step is on its way to n3", func() bool { return slices.ContainsFunc(sent.caught, toN3) })
				s.deliver(sent.caught[slices.IndexFunc(sent.caught, toN3)])
				s.giveUp(s.user)
				last := s.replica(n1, first).Raft
				s.expect(last.Commit < last.Last.Index, "the step is not committed")
				s.crash(n1)
				s.until("n3 holds the step", func() bool { return s.replica(n3, first).Raft.Last == last.Last })
				s.until("the move is finished", func() bool { d := s.descriptor(first); return !d.Moving() && votesOn(d, n1, n3, n4) })
			})
		})
	}
}

func TestStoryAForgottenReplicaCannotReviveItsOldPeers(t *testing.T) {
	play(t, 6, func(s *script) {
		s.put("k", "old")
		s.crash(n3)
		s.move(first, n3, n6)
		s.move(first, n2, n5)
		s.move(first, n1, n4)
		s.put("k", "new")
		s.until("n1 and n2 have deleted the shard", func() bool { return !s.stores(n1, "k") && !s.stores(n2, "k") })
		s.restart(n1, n2)

		s.hold(anyNode, n3, removalNotices)
		asked := s.tap(n3, n1, raftOf(first, raft.PreVote))
		s.start(n3)
		s.throughout(inquiryTime, "the old group stays dead", func() bool {
			return !s.exists(n1, first) && !s.exists(n2, first) && !s.leads(n3, first)
		})
		s.expect(asked.hasCaught() && s.hasData(n3, first), "n3 has its old replica, and has asked for votes")
		s.heal()
		s.until("n3 learns that it was removed", func() bool { return !s.exists(n3, first) })
	})
}

func TestStoryASlowDeletionSparesTheNodesNextReplica(t *testing.T) {
	play(t, 4, func(s *script) {
		appends, notices := s.tap(anyNode, n3, raftOf(first)), s.tap(anyNode, n3, removalNotices)
		s.put("k", "v")
		s.until("n3 stores the key", func() bool { return s.stores(n3, "k") })
		old := s.replica(n3, first).Address
		s.node(n3).jobsHeld = true
		s.move(first, n3, n4)
		s.until("n3 knows of its removal", func() bool { return !s.exists(n3, first) })
		s.heal()

		refused := s.tap(n3, anyNode, refusedSnapshots)
		back := s.beginMove(first, n4, n3)
		s.until("n3 refuses the new replica's snapshot", refused.hasCaught)
		s.expect(s.replica(n3, first).Address.Replica > old.Replica && storedState(s.node(n3).disk, old) != nil, "a new replica beside the old one's data")
		s.node(n3).jobsHeld = false
		s.await(back)

		added := s.replica(n3, first).Address
		appends.replay()
		notices.replay()
		s.throughout(failureTimeout, "the new replica keeps its data", func() bool { return s.replica(n3, first).Address == added && s.stores(n3, "k") })
	})
}

func TestStoryALearnerThatMissedItsRemovalAndAMergeIsDeleted(t *testing.T) {
	play(t, 4, func(s *script) {
		right := s.split("m")
		s.put("z", "v")
		s.hold(n4, anyNode, messages(right, func(m raft.Message) bool { return m.Kind == raft.AppendReply && !m.Rejected }))
		move := s.beginMove(right, n3, n4)
		s.until("the learner has its snapshot", func() bool { return s.hasData(n4, right) })
		s.isolate(n4, everything)
		s.expect(s.end(move) != nil, "the move is given up")
		s.merge("m")
		s.expect(s.stores(n4, "z") && !s.exists(n1, right), "n4 is left with a shard that is no more")
		s.heal()
		s.until("n4 has deleted it", func() bool { return !s.exists(n4, right) && !s.stores(n4, "z") })
	})
}

func TestStoryASlowSnapshotIsSentOnceThoughTheLogIsCutEagerly(t *testing.T) {
	const logBytes, writes = 1000, 20
	play(t, 3, func(s *script) {
		write := func(prefix string) {
			for i := range writes {
				s.put(prefix+string(rune('a'+i)), "v")
			}
		}
		s.crash(n3)
		write("before ")
		offers := s.tap(n1, n3, snapshotParts(isOffer))
		slow := s.hold(n1, n3, snapshotParts((*wire.SnapshotPart).GetLast))
		s.start(n3)
		s.until("the snapshot is under way", slow.hasCaught)
		write("during ")
		offered := raft.Index(offers.caught[0].frame.SnapshotParts[0].Offer.State.AppliedIndex)
		s.expect(s.replica(n2, first).Raft.Cut.Index > offered, "a replica that sends no snapshot has truncated its log past this one")
		slow.release()
		s.until("the snapshot is installed", func() bool { return s.replica(n3, first).Raft.Applied >= offered })
		write("after ") // It takes n3 many windows to catch up.
		s.until("n3 has caught up", func() bool { return s.replica(n3, first).Raft.Applied == s.replica(n1, first).Raft.Applied })
		s.expect(len(offers.caught) == 1, "one snapshot, not %d", len(offers.caught))
	}, shortLogs, func(s *scenario) { s.Limits.LogBytes, s.Limits.WindowBytes = logBytes, logBytes/4 })
}

func TestStoryASnapshotIsInstalledWhollyOrNotAtAll(t *testing.T) {
	for i, moment := range []string{"before the install", "after the install"} {
		t.Run(moment, func(t *testing.T) {
			play(t, 3, func(s *script) {
				s.put("a", "v")
				s.untilQuiesced(first, n1, n2, n3)
				lag := s.hold(anyNode, n3, raftOf(first))
				installed := s.failDuringInstall(lag, i+1)
				s.expect(installed == (i > 0) && s.stores(n3, "missed") == installed, "the data goes with the state")
				s.start(n3)
			}, shortLogs)
		})
	}
}

// failDuringInstall has n3, which a gate keeps behind in the first shard, need a snapshot, and cuts its power at a moment
// of the install. It reports whether the disk then has the snapshot's state.
func (s *script) failDuringInstall(lag *gate, moment int) (installed bool) {
	last := s.holdLastPart(lag)
	before := s.replica(n3, first).Raft.Applied
	s.node(n3).process.engine.fuse = moment
	last.release()
	s.within(failureTimeout, "the power fails", func() bool { return s.node(n3).process == nil })
	saved := s.saved(n3, first)
	installed = raft.Index(saved.State.AppliedIndex) > before
	s.expect(!installed || len(saved.Entries) == 0 && saved.HardState.Term >= raft.Term(saved.State.AppliedTerm), "the snapshot's log and term go with it")
	return installed
}

func TestStoryAQuiescedLeaderThatMissedItsOwnRemovalIsDeleted(t *testing.T) {
	play(t, 4, func(s *script) {
		s.put("k", "v")
		s.untilQuiesced(first, n1, n2, n3)
		// Only heartbeats reach n1, so it never misses a node.
		unheard := []*gate{s.hold(anyNode, n1, raftOf(first, raft.PreVote, raft.Vote, raft.Append, raft.AppendReply)), s.hold(anyNode, n1, removalNotices), s.hold(n1, anyNode, audits)}
		s.elect(first, n2)
		s.user = s.clientOf(n2, n3, n4)
		s.move(first, n1, n4)
		s.advance(inquiryTime)
		s.expect(s.leads(n1, first) && s.replica(n1, first).Quiesced, "n1 still takes itself for the leader")
		for _, g := range unheard {
			g.discard()
		}
		s.until("n1 has deleted its replica", func() bool { return !s.exists(n1, first) })
		s.free(s.user)
	})
}
