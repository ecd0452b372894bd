package router

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

const someLease meta.LeaseID = 7

// closedLease was closed a minute before the script begins.
var closedLease = meta.Lease{
	ID: someLease, TTL: time.Minute, Ranges: []meta.Range{meta.Only("a")}, Closed: epoch - 60_000_000, Revision: 500,
}

// leaseScript knows the system shard and two more, which meet at m. All are led by n1.
type leaseScript struct{ script }

func newLeaseScript(t *testing.T) leaseScript {
	return leaseScript{newScript(t, part(meta.SystemShard, "", "", 1), part(2, "", "m", 1), part(3, "m", "", 1))}
}

func (s leaseScript) run(op Op) *Call { return s.submit(&Call{Op: op}) }

// write takes the one request, which must have one write of a kind.
func (s leaseScript) write(kind api.Write_Kind) (sent, *api.Write) {
	s.t.Helper()
	request := s.next()
	writes := request.GetWrites().GetWrites()
	if len(writes) != 1 || writes[0].Kind != kind {
		s.t.Fatalf("the request is %v, want one %v", request, kind)
	}
	return request, writes[0]
}

func (s leaseScript) answerWrite(kind api.Write_Kind, outcome api.Outcome) *api.Write {
	s.t.Helper()
	request, write := s.write(kind)
	s.answer(request, outcome)
	return write
}

func (s leaseScript) giveRecord(lease meta.Lease) {
	s.t.Helper()
	request := s.next()
	sameList(s.t, "the keys read", request.keys(), lease.ID.Key())
	s.reply(request, &api.Reply{Results: []*api.Result{{Value: lease.Value(), Revision: int64(lease.Revision)}}})
}

// finishRevoking answers the last two steps of a revocation, before which the call must not end.
func (s leaseScript) finishRevoking(call *Call, lease meta.Lease) {
	s.t.Helper()
	same(s.t, "finished before the keys were deleted", call.finished, false)
	deletions := s.answerWrite(api.Write_TRANSACT, api.Outcome_OK).Transaction.RangeDeletions
	same(s.t, "ranges deleted", len(deletions), len(lease.Ranges))
	for i, deletion := range deletions {
		same(s.t, "the range", meta.RangeFrom(deletion.Span), lease.Ranges[i])
		sameList(s.t, "the lease and its closing", []int64{deletion.Lease, deletion.LeaseClosed}, int64(lease.ID), int64(lease.Revision))
	}
	same(s.t, "the record is deleted at", s.answerWrite(api.Write_DELETE, api.Outcome_OK).GetIfRevision(), int64(lease.Revision))
}

// enrol enrols a key, and returns the ranges that this had to ask for.
func (s leaseScript) enrol(key string) (asked []meta.Range) {
	s.t.Helper()
	op := &EnrolLeaseOp{ID: someLease, Key: key}
	call := s.run(op)
	if !call.finished {
		lease, _ := meta.ParseLease(someLease, s.answerWrite(api.Write_LEASE_ENROL, api.Outcome_OK).Value, 0, 0)
		asked = lease.Ranges
	}
	s.wantEnd(call, nil)
	same(s.t, "checked", op.Checked, epoch)
	return asked
}

func TestALeasesFirstKeysAreEnrolledAloneAndTheRestByShard(t *testing.T) {
	s := newLeaseScript(t)
	for _, key := range []string{"a", "b", "n", "o"} {
		sameList(t, "the ranges", s.enrol(key), meta.Only(key))
		sameList(t, "the ranges of a second put", s.enrol(key))
	}
	sameList(t, "the ranges", s.enrol("c"), meta.Range{Start: "\x00", End: "m"})
	sameList(t, "the ranges in the same shard", s.enrol("d"))
	sameList(t, "the ranges", s.enrol("p"), meta.Range{Start: "m"})

	s.ForgetLease(someLease)
	sameList(t, "the ranges after a refusal", s.enrol("a"), meta.Only("a"))
	sameList(t, "the ranges after a refusal", s.enrol("q"), meta.Range{Start: "m"})
	s.Tick(enrolmentLife)
	sameList(t, "the ranges after a long time", s.enrol("q"), meta.Range{Start: "m"})
}

func TestEnrolmentsShareASuccessButNotARefusal(t *testing.T) {
	for _, outcome := range []api.Outcome{api.Outcome_OK, api.Outcome_NOT_FOUND} {
		s := newLeaseScript(t)
		first := s.run(&EnrolLeaseOp{ID: someLease, Key: "a"})
		request, _ := s.write(api.Write_LEASE_ENROL)
		op := &EnrolLeaseOp{ID: someLease, Key: "a"}
		cancelled, second := s.run(&EnrolLeaseOp{ID: someLease, Key: "a"}), s.run(op)
		s.expect(0)
		s.Cancel(cancelled, context.Canceled)
		s.wantEnd(cancelled, ErrUnavailable)
		s.answer(request, outcome)
		s.wantEnd(first, nil)
		if outcome != api.Outcome_OK { // The lease may have been granted before the second call.
			s.answerWrite(api.Write_LEASE_ENROL, api.Outcome_OK)
		}
		s.wantEnd(second, nil)
		same(t, "checked", op.Checked, epoch)
		same(t, "idle", s.Idle() && len(s.leases.pending) == 0, true)
	}
}

func TestAnUnansweredEnrolmentLeavesNoPutInDoubt(t *testing.T) {
	s := newLeaseScript(t)
	first, second := s.run(&EnrolLeaseOp{ID: someLease, Key: "a"}), s.run(&EnrolLeaseOp{ID: someLease, Key: "a"})
	s.next()
	s.CancelAll(context.Canceled)
	s.wantEnd(first, ErrUnavailable)
	s.wantEnd(second, ErrUnavailable)
}

func TestTheCacheOfEnrolmentsIsBoundedAndKeepsWhatIsInUse(t *testing.T) {
	var cache enrolmentCache
	large := enrolment{keys: meta.Only(strings.Repeat("k", meta.MaxKeyBytes)), checked: 1}
	cache.add(someLease, large)
	for id := range meta.LeaseID(5 * generationBytes / meta.MaxKeyBytes) {
		cache.add(100+id, large)
		same(t, "enrolments of the lease in use", len(cache.find(someLease)), 1)
	}
	if held := (len(cache.young) + len(cache.old)) * 2 * meta.MaxKeyBytes; held > 2*generationBytes+meta.BatchBytes {
		t.Fatalf("the cache holds %d bytes", held)
	}
	for i := range 2 * maxCachedRanges {
		cache.add(someLease, enrolment{keys: meta.Only(fmt.Sprint(i))})
	}
	same(t, "enrolments of one lease", len(cache.find(someLease)), maxCachedRanges)
}

func TestNobodyIsToldThatALeaseIsGoneBeforeItsKeysAre(t *testing.T) {
	renew, enrol, revoke := &RenewLeaseOp{ID: someLease}, &EnrolLeaseOp{ID: someLease, Key: "a"}, &RevokeLeaseOp{ID: someLease}
	inspect, list := &InspectLeaseOp{ID: someLease, WithKeys: true}, &ListLeasesOp{}
	for _, op := range []Op{renew, enrol, revoke, inspect, list} {
		s := newLeaseScript(t)
		call := s.run(op)
		switch op {
		case inspect:
		case list:
			s.reply(s.next(), &api.Reply{Page: &api.Page{Rows: []*api.KeyValue{{Key: []byte(someLease.Key()), Value: closedLease.Value()}}}})
		default:
			s.answer(s.next(), api.Outcome_LEASE_CLOSED)
		}
		s.giveRecord(closedLease)
		s.finishRevoking(call, closedLease)
		s.wantEnd(call, nil)
	}
	if renew.TTL != 0 || enrol.Checked != 0 || revoke.Found || inspect.Lease.ID != 0 || len(list.Leases) > 0 {
		t.Fatalf("the lease was found: %+v, %+v, %+v, %+v, %+v", renew, enrol, revoke, inspect, list)
	}
}

func TestAGrantWaitsForTheRevocationOfTheLastLeaseWithItsID(t *testing.T) {
	s := newLeaseScript(t)
	op := &GrantLeaseOp{ID: someLease, TTL: time.Minute}
	call := s.run(op)
	s.answerWrite(api.Write_LEASE_GRANT, api.Outcome_LEASE_CLOSED)
	s.giveRecord(closedLease)
	s.finishRevoking(call, closedLease)
	s.answerWrite(api.Write_LEASE_GRANT, api.Outcome_OK)
	s.wantEnd(call, nil)
	same(t, "exists", op.Exists, false)
}

func TestAGrantWithoutAnIDPicksAnotherIfItsFirstIsTaken(t *testing.T) {
	s := newLeaseScript(t)
	op := &GrantLeaseOp{TTL: time.Minute}
	call := s.run(op)
	taken := meta.LeaseAt(s.answerWrite(api.Write_LEASE_GRANT, api.Outcome_CONDITION_FAILED).Key)
	granted := meta.LeaseAt(s.answerWrite(api.Write_LEASE_GRANT, api.Outcome_OK).Key)
	s.wantEnd(call, nil)
	if op.ID != granted || granted == taken || granted <= 0 || op.Exists {
		t.Fatalf("%d was taken, %d was granted, and the result is %+v", taken, granted, op)
	}
}

func TestARevocationThatHasClosedItsLeaseCannotFailCleanly(t *testing.T) {
	s := newLeaseScript(t)
	call := s.run(&RevokeLeaseOp{ID: someLease})
	s.answerWrite(api.Write_LEASE_CLOSE, api.Outcome_OK)
	s.Cancel(call, context.Canceled)
	s.wantEnd(call, ErrUnknownOutcome)
}

func (s leaseScript) startTask(lease meta.Lease) *Call {
	return s.run(&CoordinateOp{Task: &meta.CoordinatorTask{Revoke: &lease}})
}

func TestAllFinishersOfARevocationSendTheSameWrite(t *testing.T) {
	send := func(after time.Duration, lease meta.Lease) *api.Writes {
		s := newLeaseScript(t)
		s.Tick(after)
		s.startTask(lease)
		return s.next().GetWrites()
	}
	first, late := send(0, closedLease), send(time.Hour, closedLease)
	same(t, "a late finisher's write", late.String(), first.String())
	same(t, "first sent", first.Writes[0].FirstSentUptime, int64(closedLease.Closed))
	next := closedLease
	next.Revision++
	same(t, "the next closing has the same session", slices.Equal(send(0, next).Session, first.Session), false)
}

func TestARevocationThatIsRefusedForGoodIsBegunAnew(t *testing.T) {
	for _, outcome := range []api.Outcome{api.Outcome_FORGOTTEN, api.Outcome_NO_SPACE} {
		s := newLeaseScript(t)
		call := s.startTask(closedLease)
		s.answerWrite(api.Write_TRANSACT, outcome)
		same(t, "closed again at", s.answerWrite(api.Write_LEASE_CLOSE, api.Outcome_OK).GetIfRevision(), int64(closedLease.Revision))
		if outcome == api.Outcome_NO_SPACE {
			same(t, "failed for space", errors.Is(call.Err, ErrNoSpace), true)
			continue
		}
		again := closedLease
		again.Revision, again.Closed = 600, epoch
		s.giveRecord(again)
		s.finishRevoking(call, again)
		s.wantEnd(call, nil)
	}
}

func TestANodeWhoseUptimeIsBehindDoesNotRefuseARevocationForGood(t *testing.T) {
	s := newLeaseScript(t)
	lease := closedLease
	lease.Closed = meta.Uptime(epoch).Add(48 * time.Hour)
	s.startTask(lease)
	s.answerWrite(api.Write_TRANSACT, api.Outcome_FORGOTTEN)
	same(t, "the next write", s.await().GetWrites().GetWrites()[0].Kind, api.Write_TRANSACT)
}

func TestRevocationsDoNotWaitForEachOtherOrForEver(t *testing.T) {
	s := newLeaseScript(t)
	var calls []*Call
	for i := range meta.LeaseID(100) {
		lease := closedLease
		lease.ID += i
		calls = append(calls, s.startTask(lease))
	}
	s.expect(len(calls))
	for !s.Idle() && s.clock.now <= revocationTimeout {
		s.tickNext()
	}
	for _, call := range calls {
		s.wantEnd(call, ErrUnavailable)
	}
}

func TestALeasesKeysAreReadAtARevisionAtWhichItsRecordHeldThemAll(t *testing.T) {
	s := newLeaseScript(t)
	op := &InspectLeaseOp{ID: someLease, WithKeys: true}
	call := s.run(op)
	giveCounter := func(value int64) {
		s.reply(s.next(), &api.Reply{Results: []*api.Result{{Outcome: api.Outcome_NOT_FOUND, AsOf: value}}})
	}
	lease := meta.Lease{ID: someLease, TTL: time.Minute, Ranges: []meta.Range{meta.Only("a")}, Revision: 500}
	s.giveRecord(lease)
	giveCounter(10)
	lease.Ranges, lease.Revision = []meta.Range{meta.Only("a"), {Start: "k"}}, 600
	s.giveRecord(lease)
	giveCounter(11)
	s.giveRecord(lease)
	for _, want := range []struct{ start, resume string }{{"a", ""}, {"k", "m"}, {"m", ""}} {
		request := s.next()
		scan := request.GetScan()
		same(t, "the scan", fmt.Sprintf("%s %d %d", scan.GetStart(), scan.GetRevision(), scan.GetLease()), want.start+" 11 7")
		s.reply(request, &api.Reply{Page: &api.Page{Rows: []*api.KeyValue{{Key: scan.Start}}, More: want.resume != "", Resume: []byte(want.resume)}})
	}
	s.wantEnd(call, nil)
	same(t, "the keys", fmt.Sprintf("%s", op.Keys), "[a k m]")
}
