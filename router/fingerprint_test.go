package router

import (
	"testing"
	"time"

	"github.com/shardd/shardd/api"
)

func TestWritesThatDifferHaveDifferentFingerprints(t *testing.T) {
	a, b := []byte("a"), []byte("b")
	transact := func(t *api.Transaction) Change { return Change{Kind: api.Write_TRANSACT, Transaction: t} }
	onlyIf := func(c *api.Condition) Change { return transact(&api.Transaction{Conditions: []*api.Condition{c}}) }
	seen := map[uint64]int{}
	for i, change := range []Change{
		{},
		{Value: a},
		{Value: b},
		{Value: a, TTL: time.Second},
		{Value: a, IfRevision: new(int64(0))},
		{Value: a, IfRevision: new(int64(1))},
		{Kind: api.Write_DELETE},
		{Kind: api.Write_ADD},
		{Kind: api.Write_ADD, Delta: 1},
		transact(&api.Transaction{Then: []*api.Write{{Key: a, Value: b}}}),
		transact(&api.Transaction{Then: []*api.Write{{Key: []byte("ab")}}}),
		transact(&api.Transaction{Otherwise: []*api.Write{{Key: a, Value: b}}}),
		transact(&api.Transaction{Scanned: []*api.Span{{Start: a}}}),
		transact(&api.Transaction{Scanned: []*api.Span{{Start: a}}, ReadRevision: 1}),
		onlyIf(&api.Condition{Key: a, Value: []byte{}}),
		onlyIf(&api.Condition{Key: a, Value: b}),
		onlyIf(&api.Condition{Key: b, Value: b}),
		onlyIf(&api.Condition{Key: a, Revision: new(int64(0))}),
		onlyIf(&api.Condition{Key: a, Revision: new(int64(0)), Is: api.Condition_LESS}),
		onlyIf(&api.Condition{Key: a, Revision: new(int64(0)), Expires: 1}),
	} {
		if change.Fingerprint() != 0 {
			t.Errorf("write %d has a fingerprint, and no request id", i)
		}
		change.RequestID = "id"
		if other, taken := seen[change.Fingerprint()]; taken {
			t.Errorf("writes %d and %d have one fingerprint", other, i)
		}
		seen[change.Fingerprint()] = i
	}
}

// A write that is sent again across an upgrade must still match its retry record.
func TestAFingerprintIsTheSameInEveryRelease(t *testing.T) {
	change := Change{Kind: api.Write_TRANSACT, RequestID: "id", Transaction: &api.Transaction{
		Conditions: []*api.Condition{{Key: []byte("a"), Revision: new(int64(7))}},
		Then:       []*api.Write{{Key: []byte("a"), Value: []byte("v"), Ttl: 1000}},
	}}
	if got, want := change.Fingerprint(), uint64(0x71f1c5e802f85832); got != want {
		t.Errorf("the fingerprint is %#x, want %#x", got, want)
	}
}
