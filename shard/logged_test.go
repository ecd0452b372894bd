package shard

import (
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/wire"
)

func TestEveryKindHasRulesAndOneNumber(t *testing.T) {
	for name, number := range wire.Write_Kind_value {
		sender := KindOf(wire.Write_Kind(number)).sender
		requested, found := api.Write_Kind_value[name]
		if sender == byNobody || found == (sender == byLeader) || found && requested != number {
			t.Errorf("%s has the sender %d, and the number %d in the log and %d (%v) in a request", name, sender, number, requested, found)
		}
	}
	for name := range api.Write_Kind_value {
		if _, found := wire.Write_Kind_value[name]; !found {
			t.Errorf("%s cannot be logged", name)
		}
	}
}

func everyField() *api.Writes {
	key := []byte("k")
	transaction := &api.Transaction{
		Conditions: []*api.Condition{{Key: key}}, Scanned: []*api.Span{{Start: key}}, ReadRevision: 1, Optimistic: true,
		Then: []*api.Write{{Key: key, Value: key}}, ThenLinks: [][]byte{{1}},
		Otherwise: []*api.Write{{Kind: api.Write_ADD, Key: key, Delta: -2}}, OtherwiseLinks: [][]byte{{2}},
	}
	return &api.Writes{Session: key, LowestAwaited: 3, Fingerprint: 4, Writes: []*api.Write{
		{Sequence: 5, FirstSentUptime: 6, FirstSent: 7, Key: key, Value: key, IfRevision: new(int64), Ttl: 8, NoSpace: true},
		{Kind: api.Write_PREPARE, Transaction: transaction, Attempt: &api.Attempt{Id: key}},
	}}
}

// Format 1 logged a request as it came, so its entries keep their meaning only if the two encodings agree.
func TestAWriteIsLoggedWithTheBytesOfFormat1(t *testing.T) {
	requested, want := everyField(), &wire.Writes{}
	if err := want.UnmarshalVT(wire.Encode(requested)); err != nil {
		t.Fatal(err)
	}
	if got := Logged([]*api.Writes{requested})[0]; !proto.Equal(got, want) {
		t.Errorf("logged %v, want %v", got, want)
	}
}

func TestLoggingAllocatesNothingForEachWrite(t *testing.T) {
	var batches []*api.Writes
	for range 100 {
		batches = append(batches, everyField())
	}
	one := testing.AllocsPerRun(10, func() { Logged(batches[:1]) })
	if all := testing.AllocsPerRun(10, func() { Logged(batches) }); all > one {
		t.Errorf("%v allocations for a hundred requests, and %v for one", all, one)
	}
}

// Format 1 had these numbers in the field of an add's delta, and a request's own delta must not take their place.
func TestBulkArgumentsAreLoggedAsTheOperand(t *testing.T) {
	bulk := &api.Bulk{UnlessSealedAfter: 2, SealAbove: 3, RollbackTo: 4}
	for kind, want := range map[api.Write_Kind]int64{api.Write_ADD: 1, api.Write_LOAD: 2, api.Write_HALT: 4, api.Write_ROLL_BACK: 4} {
		requested := &api.Writes{Writes: []*api.Write{{Kind: kind, Delta: 1, Bulk: bulk}}}
		if got := Logged([]*api.Writes{requested})[0].Writes[0].Operand; got != want {
			t.Errorf("%v is logged with the operand %d, want %d", kind, got, want)
		}
	}
}
