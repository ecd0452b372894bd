package sim

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/router"
	"github.com/shardd/shardd/store"
)

// fill returns once the other nodes have heard of it.
func (s *script) fill(id meta.NodeID, length time.Duration) {
	s.node(id).fill(length)
	s.advance(failureTimeout / 4)
}

func (s *script) expectNoSpace(write *pending, full meta.NodeID) {
	err := s.end(write)
	s.expect(errors.Is(err, router.ErrNoSpace) && strings.Contains(err.Error(), full.String()+" is full"), "no space on %v, not %v", full, err)
}

func deletion() *router.Change { return &router.Change{Kind: api.Write_DELETE} }

func TestStoryAFullDiskRefusesOnlyWhatAddsData(t *testing.T) {
	for _, full := range []meta.NodeID{n1, n3} {
		t.Run(full.String(), func(t *testing.T) {
			play(t, 3, func(s *script) {
				s.put("kept", "v")
				s.put("doomed", "v")
				s.await(s.beginCall(s.user, "lease", &router.Change{Value: []byte("v"), TTL: time.Second}))
				s.fill(full, never)

				last := s.replica(n1, first).Raft.Last.Index
				s.expectNoSpace(s.beginPut(s.user, "k", "refused"), full)
				s.expectNoSpace(s.beginCall(s.user, "count", increment()), full)
				s.expect(s.replica(n1, first).Raft.Last.Index == last, "nothing in the log for those")

				put, del := s.beginPut(s.user, "k", "refused beside a delete"), s.beginCall(s.user, "doomed", deletion())
				s.expectNoSpace(put, full)
				s.expect(s.await(del).wrote(), "a deletion, not %v", del.what)
				s.await(s.beginCall(s.user, "lease", &router.Change{Kind: api.Write_RENEW}))
				s.expectValue("kept", "v")
				s.split("m") // It takes a write to the system shard.
				s.advance(10 * time.Second)
				s.expectValue("lease", "")

				s.fill(full, 0)
				s.put("k", "taken")
			})
		})
	}
}

func TestStoryAResendToAFullDiskGetsItsFirstResult(t *testing.T) {
	play(t, 3, func(s *script) {
		c, add := s.loseReply("x", increment())
		s.fill(n2, never)
		s.free(c)
		s.expect(s.await(add).result.Sum == 1, "the first result, not %v", add.what)
	})
}

func TestStoryASendingThatWasHeldUpIsNotAppliedAfterARefusalForSpace(t *testing.T) {
	play(t, 3, func(s *script) {
		c := s.clientOf(n1, n2, n3)
		s.await(s.beginPut(c, "k", "old"))
		link, held := c.conns[n1].link, []*api.RequestFrame{}
		serve := link.serve
		link.serve = func(frame *api.RequestFrame) { held = append(held, frame) }
		write := s.beginPut(c, "k", "new")
		s.until("the first sending is held up", func() bool { return len(held) > 0 })
		s.fill(n2, never)
		link.breakAfter(0)
		s.expectNoSpace(write, n2)

		s.fill(n2, 0)
		for _, frame := range held {
			serve(frame)
		}
		s.advance(failureTimeout)
		s.expectValue("k", "old")
	})
}

func TestStoryATransactionThatMeetsAFullDiskChangesNothingUnlessItOnlyDeletes(t *testing.T) {
	play(t, 4, func(s *script) {
		s.move(s.openBank(), n3, n4)
		s.fill(n4, never)
		refused := s.stats[RefusedForSpace]
		transfer := s.await(s.beginCommit(s.user, adds(-1, +1), 0)).transaction
		s.expect(transfer.result == nil && !transfer.unknown && s.stats[RefusedForSpace] == refused+1, "a refusal, not %v", transfer)
		s.expectBalances("100", "100")
		s.put("b", "on disks with room")

		closing := &api.Transaction{Then: []*api.Write{{Kind: api.Write_DELETE, Key: []byte("a")}, {Kind: api.Write_DELETE, Key: []byte("z")}}}
		s.await(s.beginCommit(s.user, closing, 0))
		s.expectBalances("", "")
	})
}

func TestStoryATransactionThatCommittedBeforeADiskFilledIsNotReportedAsRefused(t *testing.T) {
	play(t, 4, func(s *script) {
		s.move(s.openBank(), n3, n4)
		c := s.clientOf(n1, n2, n3, n4)
		s.await(s.beginScan(c))
		resolves := s.holdSteps(api.Write_RESOLVE)
		decisions := s.holdSteps(api.Write_DECIDE)
		transfer := s.beginCommit(c, adds(-1, +1), 0)
		s.until("the decision is on its way", decisions.hasCaught)
		s.confine(c)
		decisions.release()
		s.until("the transaction has committed", resolves.hasCaught)
		s.fill(n4, never)
		resolves.release()
		c.conns[n1].link.breakAfter(0)
		s.free(c)
		s.await(transfer)
		s.expect(transfer.transaction.result != nil, "its result, not %v", transfer.what)
		s.expectBalances("99", "101")
	})
}

func TestStoryReplicasMoveOffAFullDiskAndNotOntoOne(t *testing.T) {
	play(t, 5, func(s *script) {
		s.put("k", "v")
		s.fill(n3, never)
		s.fill(n5, never)
		err := s.end(s.beginMove(first, n3, n5))
		s.expect(err != nil && strings.Contains(err.Error(), "n5 has no room"), "no room on n5, not %v", err)
		s.expect(!s.hasData(n5, first), "no snapshot on n5")
		s.move(first, n3, n4)
		s.put("k", "taken")
	})
}

func TestStoryAFullReplicaThatIsLeftBehindHoldsNobodyUpAndTakesOnlyASmallerSnapshot(t *testing.T) {
	play(t, 3, func(s *script) {
		s.put("large", strings.Repeat(".", 1000))
		s.until("n3 has applied that", func() bool { return s.stores(n3, "large") })
		s.node(n3).disk.Sync()
		s.fill(n3, never)
		s.crash(n3)
		s.advance(2 * failureTimeout)
		s.put("missed", "v")
		s.put("missed", "too")
		s.start(n3)
		s.until("n3 waits for a snapshot", func() bool {
			return slices.Contains(s.node(n1).process.node.Shard(first).AwaitingSnapshot, uint32(n3))
		})
		s.advance(failureTimeout)
		s.put("k", "taken without n3")
		s.throughout(inquiryTime, "n3 takes no snapshot", func() bool { return !s.stores(n3, "missed") })

		s.await(s.beginCall(s.user, "large", deletion()))
		s.until("n3 has given the space back", func() bool { return s.stores(n3, "missed") && !s.stores(n3, "large") })
	}, shortLogs, func(s *scenario) { s.Settings.History = pinnableHistory })
}

func TestStoryWritesSlowDownForAFollowerWithLittleRoom(t *testing.T) {
	play(t, 3, func(s *script) {
		const free, writes, tick = 32_000, 5, failureTimeout / 8
		s.node(n3).reading = &store.Space{Free: free, Capacity: largeDisk, Reserve: 1}
		s.advance(2 * time.Second)
		began := s.now
		for range writes {
			s.put("k", strings.Repeat(".", free/16))
		}
		s.expect(s.now-began > (writes-2)*tick, "one write in a tick, not all in %v", s.now-began)
	})
}
