package sim

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/raft"
)

func TestStoryAConnectedMajorityKeepsOneLeaderOverBrokenLinks(t *testing.T) {
	for name, cuts := range map[string][]direction{
		"leader to one follower":  {{n1, n2}},
		"one follower to leader":  {{n2, n1}},
		"leader and one follower": {{n1, n2}, {n2, n1}},
		"leader cannot send":      {{n1, n2}, {n1, n3}},
		"leader cannot hear":      {{n2, n1}, {n3, n1}},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, 3, func(s *script) {
				s.untilQuiesced(first, n1, n2, n3)
				for _, cut := range cuts {
					s.hold(cut.from, cut.to, everything)
				}
				s.until("n2 gives up on n1", func() bool { return meta.ReplicaID(s.replica(n2, first).Raft.Leader).Node() != n1 })
				s.put("k", "after the cut")
				leader := s.leader(first)
				term := s.replica(leader, first).Raft.Term
				for i := range 6 {
					s.throughout(failureTimeout, "the term holds", func() bool { return s.replica(leader, first).Raft.Term == term })
					s.put("k", fmt.Sprint("v", i))
				}
			})
		})
	}
}

func TestStoryAHungDiskLosesEveryLeadership(t *testing.T) {
	play(t, 3, func(s *script) {
		idle := s.split("m")
		s.untilQuiesced(idle, n1, n2, n3)
		s.node(n1).syncsHeld = true
		write := s.beginPut(s.user, "a", "v")
		s.throughout(2*failureTimeout, "n1 leads on, and cannot answer", func() bool {
			return s.leader(first) == n1 && s.leader(idle) == n1 && write.waits()
		})
		s.within(4*failureTimeout, "others lead the busy shard and the quiesced one", func() bool { return s.leader(first) > n1 && s.leader(idle) > n1 })
		s.expect(s.node(n1).process.node.Stats().Stalled, "n1 still runs, and is stalled")
		s.await(write)
		s.put("z", "v")
	})
}

func TestStoryAWriteIsAcknowledgedOnlyWhenAMajorityHasSyncedIt(t *testing.T) {
	play(t, 3, func(s *script) {
		s.node(n2).syncsHeld, s.node(n3).syncsHeld = true, true
		write := s.beginPut(s.user, "k", "v")
		s.throughout(failureTimeout, "the write waits", write.waits)
		follower := s.replica(n2, first).Raft
		s.expect(follower.Synced < follower.Last.Index, "n2 holds the write unsynced")

		s.node(n2).syncsHeld = false
		s.await(write)
		s.crash(n1, n2, n3)
		s.node(n3).syncsHeld = false
		s.start(n2, n3)
		s.expectValue("k", "v")
	})
}

func TestStoryAQuiescedGroupElectsItsOnlyCompleteFollower(t *testing.T) {
	play(t, 3, func(s *script) {
		s.isolate(n3, everything)
		s.put("k", "v")
		s.untilQuiesced(first, n1, n2)
		s.expect(s.replica(n3, first).Raft.Last.Index < s.replica(n2, first).Raft.Last.Index, "n3 lags")
		s.crash(n1)
		s.heal()
		s.within(3*failureTimeout, "n2 leads, though nobody has asked it anything", func() bool { return s.leads(n2, first) })
		s.expectValue("k", "v")
	})
}

func TestStoryAQuiescedGroupNoticesARestartTooQuickToLookLikeAFailure(t *testing.T) {
	for role, id := range map[string]meta.NodeID{"leader": n1, "follower": n2} {
		t.Run(role, func(t *testing.T) {
			play(t, 3, func(s *script) {
				s.put("k", "v")
				s.advance(time.Second)
				s.untilQuiesced(first, n1, n2, n3)
				// Its own campaign would wake the group too, and so would an audit, which among many shards comes late.
				s.hold(id, anyNode, raftOf(first, raft.PreVote))
				s.hold(anyNode, anyNode, audits)
				stopped := s.now
				s.restart(id)
				s.expect(s.now-stopped < failureTimeout/8 && s.replica(id, first).Raft.Leader == 0, "it is back within a heartbeat, with no leader")
				s.within(2*failureTimeout, "it has found a leader", func() bool { return s.replica(id, first).Raft.Leader != 0 })
				s.expectValue("k", "v")
			})
		})
	}
}

func TestStoryAFloodWithoutAQuorumIsBoundedAndLeaksNoRoom(t *testing.T) {
	const bound, valueBytes, writers = 2000, 500, 20
	for name, limit := range map[string]func(*scenario){
		"the shard's bound": func(s *scenario) { s.Limits.UncommittedBytes = bound },
		"the node's bound":  func(s *scenario) { s.Limits.NodeUnappliedBytes = bound },
	} {
		t.Run(name, func(t *testing.T) {
			play(t, 3, func(s *script) {
				other := s.split("m")
				s.untilQuiesced(other, n1, n2, n3)
				s.isolate(n1, raftOf(first))
				var flood []*pending
				for i := range writers {
					flood = append(flood, s.beginPut(s.clientOf(n1, n2, n3), fmt.Sprint("a", i), strings.Repeat(".", valueBytes)))
				}
				s.advance(failureTimeout)
				log := s.replica(n1, first).Raft
				tail := int(log.Last.Index - log.Commit)
				s.expect(tail > 1 && tail <= bound/valueBytes, "a log that stops at its bound, not one with %d uncommitted entries", tail)
				s.expect(!slices.ContainsFunc(flood, func(p *pending) bool { return p.done }), "no write is answered")

				s.until("n1 steps down, with its tail", func() bool { return !s.leads(n1, first) })
				large := strings.Repeat(".", 3*bound)
				s.put("z", large)
				s.expect(s.leads(n1, other), "n1 had room for its other shard")
				s.heal()
				for _, write := range flood {
					s.await(write)
				}
				s.transfer(first, n1)
				s.put("a", large)
			}, limit, func(s *scenario) { s.Limits.EntryBytes = valueBytes })
		})
	}
}
