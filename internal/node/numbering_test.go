package node

import (
	"errors"
	"strings"
	"testing"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/test/requests"
)

// write sends a write under the next sequence number, unless it has one.
func (r *rig) write(write *api.Write) *api.Result {
	r.Helper()
	if write.Transaction != nil {
		write.Kind, write.Key = api.Write_TRANSACT, meta.PrimaryKey(write.Transaction)
	}
	if write.Sequence == 0 {
		write.Sequence, write.FirstSentUptime = r.sent+1, int64(r.node.Uptime())
	}
	return r.do(string(write.Key), requests.Writes(write)).Results[0]
}

func (r *rig) get(key string) *api.Result {
	r.Helper()
	return r.do(key, requests.Gets([]byte(key))).Results[0]
}

func deleteFrom(start string, lease, closed int64) *api.Write {
	deletion := &api.RangeDeletion{Span: meta.Range{Start: start}.Proto(), Lease: lease, LeaseClosed: closed}
	return &api.Write{Transaction: &api.Transaction{RangeDeletions: []*api.RangeDeletion{deletion}}}
}

func TestOnlyAWriteThatChangesSomethingTakesARevision(t *testing.T) {
	r := newEtcdRig(t)
	a := []byte("a")
	if got := r.get("a"); got.AsOf != 1 {
		t.Fatalf("the empty store is at %d", got.AsOf)
	}
	first := &api.Write{Key: a}
	putIf := func(c *api.Condition) *api.Write {
		return &api.Write{Transaction: &api.Transaction{Conditions: []*api.Condition{c}, Then: []*api.Write{{Key: a}}}}
	}
	for i, step := range []struct {
		write      *api.Write
		outcome    api.Outcome
		revision   int64
		unnumbered bool
	}{
		{write: first, revision: 2},
		{write: &api.Write{Key: []byte("b")}, revision: 3},
		{write: &api.Write{Kind: api.Write_DELETE, Key: []byte("c")}, revision: 3, unnumbered: true},
		{write: putIf(&api.Condition{Key: a, Version: new(int64(2))}), outcome: api.Outcome_CONDITION_FAILED, revision: 3, unnumbered: true},
		{write: putIf(&api.Condition{Key: a, CreateRevision: new(int64(2))}), revision: 4},
		{write: deleteFrom("x", 0, 0), revision: 4, unnumbered: true},
		{write: deleteFrom("b", 0, 0), revision: 5},
	} {
		if got := r.write(step.write); got.Outcome != step.outcome || got.Revision != step.revision || got.Unnumbered != step.unnumbered {
			t.Fatalf("step %d gave %v", i, got)
		}
	}
	first.Resent = true
	if got := r.write(first); got.Revision != 2 || got.Unnumbered {
		t.Fatalf("a resent put gave %v", got)
	}
	r.do("a", &api.Request{Op: &api.Request_Split{Split: &api.Split{Keys: [][]byte{[]byte("m")}}}})
	if revision := r.put("z", ""); revision != 6 {
		t.Fatalf("the put after a resend and a split is at %d", revision)
	}
	if got := r.get("a"); got.Revision != 4 || got.CreateRevision != 2 || got.Version != 2 || got.AsOf != 6 {
		t.Fatalf("the key reads as %v", got)
	}
}

func TestOnlyASealMovesTheCounter(t *testing.T) {
	r := newEtcdRig(t)
	for i, above := range []int64{1000, int64(meta.Newest)} {
		if got := r.write(&api.Write{Key: []byte("a"), Bulk: &api.Bulk{SealAbove: above}}); got.Revision != int64(2+i) {
			t.Fatalf("a put that names a seal above %d gave %v", above, got)
		}
	}
	if got := r.write(&api.Write{Kind: api.Write_SEAL, Key: []byte("a"), Bulk: &api.Bulk{SealAbove: 1000}}); got.Revision != 1001 {
		t.Fatalf("the seal gave %v", got)
	}
}

func TestAReadAboveTheCounterIsRefusedAtOnce(t *testing.T) {
	r := newEtcdRig(t)
	revision := r.put("a", "")
	reply := r.call("a", &api.Request{Op: &api.Request_Scan{Scan: &api.ScanPage{Revision: revision + 1}}})
	if reply.Refusal.GetReason() != api.Refusal_FUTURE {
		t.Fatalf("got %v", reply)
	}
}

func TestAPutCannotFollowTheRevocationOfItsLease(t *testing.T) {
	r := newEtcdRig(t)
	put := func(key string, lease, checked int64) api.Outcome {
		return r.write(&api.Write{Key: []byte(key), Lease: lease, LeaseChecked: checked}).Outcome
	}
	put("a", 7, 10)
	put("b", 8, 10)
	if got := r.write(deleteFrom("a", 7, 20)); got.Deletions != 1 || r.get("b").Lease != 8 {
		t.Fatalf("the revocation gave %v", got)
	}
	if late, other, again := put("c", 7, 10), put("c", 8, 10), put("c", 7, 21); late != api.Outcome_LEASE_UNCHECKED || other+again != 0 {
		t.Fatalf("a late put gave %v, one on another lease %v, and one on the same id granted anew %v", late, other, again)
	}
	for i := range int64(100) {
		r.write(deleteFrom("a", 100+i, 30+i))
	}
	if late, fresh := put("d", 7, 10), put("d", 8, 200); late != api.Outcome_LEASE_UNCHECKED || fresh != api.Outcome_OK {
		t.Fatalf("many revocations later, a late put gave %v and a fresh one %v", late, fresh)
	}
}

func TestAnOrdinaryClusterRefusesWhatItCannotKeep(t *testing.T) {
	r := newRig(t)
	write := &api.Write{Sequence: 1, Key: []byte("a"), Lease: 7}
	if reply := r.call("a", requests.Writes(write)); reply.Refusal.GetReason() != api.Refusal_INVALID {
		t.Fatalf("got %v", reply)
	}
}

func TestTwoSendingsOfAWriteTakeOneRevision(t *testing.T) {
	r := newEtcdRig(t)
	sending := func() *api.Request {
		return requests.Writes(&api.Write{Sequence: 1000, FirstSentUptime: int64(r.node.Uptime()), Key: []byte("a"), Resent: true})
	}
	if second := r.call("a", sending(), sending()).Results[0]; second.Revision != 2 {
		t.Fatalf("the second sending gave %v", second)
	}
	if revision := r.put("b", ""); revision != 3 {
		t.Fatalf("the next put is at %d", revision)
	}
}

func TestALateDecisionTakesNoRevision(t *testing.T) {
	r := newEtcdRig(t)
	r.put("a", "")
	key, now := []byte("a"), int64(r.node.Uptime())
	origin := &api.Origin{Session: make([]byte, 16), Write: &api.OriginWrite{Sequence: 77, FirstSentUptime: now, Key: key}}
	origin.Session[0] = 0xee
	decision := &api.Write{
		Sequence: 1000, FirstSentUptime: now, Kind: api.Write_DECIDE, Key: key, Transaction: &api.Transaction{Then: []*api.Write{{Key: key}}},
		Attempt: &api.Attempt{Id: make([]byte, 16), PrimaryKey: key, Deadline: now + 1, Origin: origin},
	}
	r.wait(2 * r.node.TickInterval())
	if got := r.do("a", requests.Writes(decision)).Results[0]; got.Outcome != api.Outcome_LATE {
		t.Fatalf("the decision gave %v", got)
	}
	if revision := r.put("b", ""); revision != 3 {
		t.Fatalf("the next put is at %d", revision)
	}
}

func TestAWriteIsToldThatTheCounterIsLost(t *testing.T) {
	r := newEtcdRig(t)
	r.put("a", "")
	r.node.index.get(meta.SystemShard).raft.Stop(errors.New("the test has stopped it"))
	write := &api.Write{Sequence: 1000, FirstSentUptime: int64(r.node.Uptime()), Key: []byte("a")}
	if reply := r.call("a", requests.Writes(write)); !strings.Contains(reply.Refusal.GetMessage(), "revision counter") {
		t.Fatalf("got %v", reply)
	}
	if !r.holder("a").canTransfer() {
		t.Fatal("the shard cannot change while the counter is lost")
	}
}
