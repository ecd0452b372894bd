package sim

import (
	"fmt"
	"testing"
	"time"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/store"
)

func TestStoryANewLeaderReadsNothingBeforeItHasCommitted(t *testing.T) {
	play(t, 3, func(s *script) {
		s.put("k", "old")
		s.untilQuiesced(first, n1, n2, n3)
		known := s.replica(n1, first).Raft.Commit
		s.hold(n1, anyNode, messages(first, func(m raft.Message) bool { return m.Commit > known }))
		s.put("k", "new")
		s.crash(n1)
		acks := s.hold(anyNode, anyNode, raftOf(first, raft.AppendReply))
		s.until("there is a new leader", func() bool { return s.leader(first) != 0 })
		successor := s.leader(first)
		get := s.beginGet(s.clientOf(successor), "k")
		s.throughout(failureTimeout, "it does not know that the write is committed, and the get waits", func() bool {
			return s.leads(successor, first) && s.replica(successor, first).Raft.Commit == known && get.waits()
		})
		acks.release()
		s.expectRead(get, "new")
	})
}

func TestStoryAnswersToAnEarlierRoundConfirmNoLaterRead(t *testing.T) {
	play(t, 3, func(s *script) {
		s.put("k", "old")
		answers := s.hold(anyNode, n1, readIndexAcks)
		early := s.beginGet(s.clientOf(n1), "k")
		s.until("both followers have acknowledged n1's ReadIndex", func() bool { return len(answers.caught) >= 2 })
		s.isolate(n1, raftOf(first))
		s.elect(first, n2)
		s.await(s.beginPut(s.clientOf(n2), "k", "new"))

		stale := s.clientOf(n1)
		late := s.beginGet(stale, "k")
		s.advance(failureTimeout / 4)
		answers.replay()
		answers.release()
		s.expectRead(early, "old")
		s.throughout(failureTimeout, "n1 believes that it leads, and the later get waits", func() bool { return s.leads(n1, first) && late.waits() })
		s.heal()
		s.free(stale)
		s.expectRead(late, "new")
	})
}

func TestStoryAReadThatASplitOvertakesGoesToTheChild(t *testing.T) {
	play(t, 3, func(s *script) {
		s.put("z", "old")
		answers := s.hold(anyNode, n1, readIndexAcks)
		reader := s.clientOf(n1)
		get := s.beginGet(reader, "z")
		s.until("the get's ReadIndex is acknowledged", answers.hasCaught)
		child := s.split("m")
		s.transfer(child, n2)
		s.hold(anyNode, n1, raftOf(child))
		s.put("z", "new")
		s.expect(get.waits() && s.leads(n1, first), "the get is still at the parent")
		answers.release()
		s.advance(failureTimeout / 4)
		s.free(reader)
		s.expectRead(get, "new")
	})
}

func TestStoryNoWriteLandsBelowASnapshotThatWasRead(t *testing.T) {
	for _, slow := range [][]meta.NodeID{{n2, n3}, {n1, n2}} {
		t.Run(fmt.Sprintf("%v and %v sync late", slow[0], slow[1]), func(t *testing.T) {
			play(t, 3, func(s *script) {
				s.put("k", "old")
				s.advance(5 * time.Second)
				var upperBound meta.Revision
				for _, id := range slow {
					s.onDisk(id, func(st *store.Store) { upperBound = max(upperBound, st.HLCUpperBound()) })
					s.node(id).syncsHeld = true
				}
				scan := s.beginScan(s.user)
				s.throughout(failureTimeout, "the scan waits for a majority to sync its closed timestamp", scan.waits)
				for _, id := range slow {
					s.node(id).syncsHeld = false
				}
				read := s.await(scan).scan.revision
				s.expect(read > upperBound.Add(2*time.Second), "a snapshot far above the HLC upper bounds that were stored")

				s.crash(n1, n2, n3)
				for _, id := range slow {
					s.node(id).skew = -time.Hour
				}
				s.start(slow...)
				written := s.await(s.beginPut(s.clientOf(slow...), "k", "new")).revision()
				s.expect(written > read, "a revision above %d, not %d", read, written)
			})
		})
	}
}

func TestStoryALeaderThatReturnsStampsAboveItsSuccessor(t *testing.T) {
	play(t, 3, func(s *script) {
		s.put("k", "under n1")
		s.node(n1).pause(never)
		s.isolate(n1, everything)
		s.node(n2).skew, s.node(n3).skew = time.Hour, time.Hour
		s.restart(n2, n3)
		s.advance(failureTimeout / 2)
		s.elect(first, n2)
		between := s.await(s.beginPut(s.clientOf(n2), "k", "under n2")).revision()
		s.expect(between > s.node(n1).process.node.Clock().Add(time.Hour/2), "a revision far above n1's clock")

		s.node(n2).skew, s.node(n3).skew = 0, 0
		s.restart(n2, n3)
		s.advance(failureTimeout)
		s.heal()
		s.node(n1).process.resume()
		s.transfer(first, n1)
		last := s.await(s.beginPut(s.clientOf(n1), "k", "under n1 again")).revision()
		s.expect(last > between, "a revision above %d, not %d", between, last)
	})
}

func TestStoryALoneReadSparesTheSlowerFollowerUntilTheQuickerFails(t *testing.T) {
	play(t, 3, func(s *script) {
		s.put("k", "v")
		s.untilQuiesced(first, n1, n2, n3)
		// The slower follower's answer comes when the read is over. A tick forgets that, so it may take another try.
		for tries := 0; ; tries++ {
			s.expect(tries < 20, "n3 is left out of a ReadIndex batch")
			slow := s.hold(n3, n1, readIndexAcks)
			s.expectValue("k", "v")
			if !s.runUntil(failureTimeout/64, slow.hasCaught) {
				s.heal()
				break
			}
			slow.release()
			s.advance(failureTimeout / 64)
		}
		s.hold(n2, n1, readIndexAcks)
		get := s.beginGet(s.user, "k")
		s.within(failureTimeout/4, "n3 is asked after all", func() bool { return !get.waits() })
		s.expectRead(get, "v")
	})
}
