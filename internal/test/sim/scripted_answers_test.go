package sim

import (
	"testing"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/router"
)

func TestStoryATransactionCommitsAboveWhatItsClientHasSeenThoughItsCoordinatorIsDeposed(t *testing.T) {
	play(t, 3, func(s *script) {
		s.openBank()
		s.untilQuiesced(first, n1, n2, n3)
		s.isolate(n1, everything) // Its frames would carry its clock to the next leader. Its coordinator tasks still get through.
		c := s.clientOf(n1)
		c.seen = s.node(n1).process.node.Clock().Add(1500 * ms)
		seen := c.seen
		c.dispatcher.Observe(seen)
		commit := s.await(s.beginCommit(c, adds(-30, 30), 0))
		got := meta.Revision(commit.transaction.result.GetRevision())
		s.expect(got > seen, "a revision above %d, not %d", seen, got)
	})
}

func TestStoryAReadOfTheFutureReversesNoWrites(t *testing.T) {
	play(t, 4, func(s *script) {
		right := s.split("m")
		s.move(right, n2, n4)
		s.transfer(right, n4)
		s.put("a", "old")
		future := s.node(n1).process.node.Clock().Add(1500 * ms)
		read := &router.ReadOp{Snapshot: router.NewSnapshot(future), Keys: []string{"a"}}
		reading := s.beginOrder(s.newClient("reader"), &router.Call{Op: read}, "READ of the future")
		s.advance(100 * ms)
		earlier := s.put("a", "new")
		later := s.await(s.beginPut(s.newClient("other"), "z", "v")).revision()
		s.expect(earlier < later && later < future, "revisions in order, not %d, %d and %d", earlier, later, future)
		s.expect(reading.waits(), "the read waits")
		s.await(reading)
		read.Snapshot.Close()
		s.expect(string(read.Results[0].Value) == "new", "the write that came while it waited, not %v", read.Results[0])
	})
}

func TestStoryARequestIDIsRefusedForADifferentTransaction(t *testing.T) {
	play(t, 3, func(s *script) {
		s.openBank()
		commit := func(t *api.Transaction) *pending {
			change := router.Change{Kind: api.Write_TRANSACT, Transaction: t, RequestID: "payment"}
			return s.beginOrder(s.clientOf(n1, n2, n3), &router.Call{Op: &router.WriteOp{Key: "a", Change: change}}, "COMMIT under a request id")
		}
		// It only holds its keys, so the history needs no record of it.
		holds := &api.Transaction{Then: []*api.Write{{Kind: api.Write_HOLD, Key: []byte("a")}, {Kind: api.Write_HOLD, Key: []byte("z")}}}
		s.await(commit(holds))
		s.expectRefusal(commit(adds(-30, 30)), router.ErrInvalid, "different write")
		s.crash(n1)
		s.expectRefusal(commit(&api.Transaction{Then: adds(-30, 30).Then[:1]}), router.ErrInvalid, "different write")
		s.await(commit(holds))
		s.expectBalances("100", "100")
	})
}

func TestStoryNoRenewalComesBetweenTheTestOfAnExpiryAndItsCommit(t *testing.T) {
	play(t, 3, func(s *script) {
		s.unhealable = true // The history has no record of its renewals.
		s.openBank()
		s.await(s.beginCall(s.user, "zlease", &router.Change{Value: []byte("v"), TTL: time.Minute}))
		lease := s.await(s.beginGet(s.user, "zlease")).result
		commit := func() (*router.Call, *pending) {
			call := &router.Call{Op: &router.WriteOp{Key: "a", Change: router.Change{Kind: api.Write_TRANSACT, Transaction: &api.Transaction{
				Conditions: []*api.Condition{{Key: []byte("zlease"), Revision: &lease.Revision, Expires: lease.Expires}},
				Then:       []*api.Write{{Kind: api.Write_HOLD, Key: []byte("a")}},
			}}}}
			return call, s.beginOrder(s.user, call, "COMMIT if the lease has not been renewed")
		}
		decisions := s.holdSteps(api.Write_DECIDE)
		before, committing := commit()
		s.until("the expiry has been tested", decisions.hasCaught)
		renew := &router.Call{Op: &router.WriteOp{Key: "zlease", Change: router.Change{Kind: api.Write_RENEW}}}
		renewal := s.beginOrder(s.newClient("holder"), renew, "RENEW")
		s.throughout(failureTimeout, "the renewal waits", renewal.waits)
		decisions.release()
		s.await(committing)
		s.await(renewal)
		after, committing := commit()
		s.await(committing)
		s.expect(before.Answer().Outcome == api.Outcome_OK && after.Answer().Outcome == api.Outcome_CONDITION_FAILED,
			"a commit before the renewal and none after it, not %v and %v", before.Answer(), after.Answer())
	})
}
