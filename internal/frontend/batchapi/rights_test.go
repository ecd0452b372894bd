package batchapi

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/cluster/peer"
	"github.com/shardd/shardd/internal/frontend/auth"
	"github.com/shardd/shardd/internal/wire"
)

// fixedLease is held unless the node is cut off.
type fixedLease struct{ cutOff bool }

func (l *fixedLease) Check() (held, cutOff bool) { return !l.cutOff, l.cutOff }

func (l *fixedLease) AwaitStart(context.Context) error { return nil }

func (l *fixedLease) Await(context.Context) error { return nil }

func gateOf(record *wire.Cluster, lease *fixedLease) *auth.Gate {
	book := peer.NewAddressBook(&wire.NodeInfo{})
	record.Id = "cluster"
	book.BecomeMember(1, record)
	return auth.NewGate(book, nil, lease)
}

func alice(right api.Right, prefix string) *api.Grant {
	return &api.Grant{User: "alice", Right: right, Prefix: []byte(prefix)}
}

// aliceWith authorizes the requests of a user who has some grants.
func aliceWith(grants ...*api.Grant) *authorizer {
	return &authorizer{user: gateOf(&wire.Cluster{Grants: grants}, &fixedLease{}).User("alice", "")}
}

func TestDenialsKeepTheirPlacesInAShortReply(t *testing.T) {
	gets := &api.Gets{Keys: [][]byte{[]byte("x"), []byte("a1"), []byte("y"), []byte("a2"), []byte("z")}}
	ruling := aliceWith(alice(api.Right_READ, "a")).authorize(&api.Request{Op: &api.Request_Gets{Gets: gets}})
	var outcomes []api.Outcome
	for _, result := range ruling.amend(&api.Reply{Results: []*api.Result{{}}}).Results {
		outcomes = append(outcomes, result.Outcome)
	}
	if want := []api.Outcome{api.Outcome_DENIED, api.Outcome_OK, api.Outcome_DENIED}; len(gets.Keys) != 2 || !slices.Equal(outcomes, want) {
		t.Errorf("the node is asked for %q, and the outcomes are %v", gets.Keys, outcomes)
	}
	if refused := (&api.Reply{Refusal: &api.Refusal{}}); ruling.amend(refused) != refused {
		t.Error("the node's refusal was changed")
	}
}

func TestAllowedBatchesCostNoAllocation(t *testing.T) {
	a, key := aliceWith(alice(api.Right_WRITE, "a")), []byte(strings.Repeat("a", 100))
	session, writes := make([]byte, 16), &api.Writes{Writes: []*api.Write{{Key: key}, {Key: key}}}
	requests := []*api.Request{{Op: &api.Request_Writes{Writes: writes}}, {Op: &api.Request_Gets{Gets: &api.Gets{Keys: [][]byte{key, key}}}}}
	if allocations := testing.AllocsPerRun(10, func() {
		writes.Session = session
		for _, request := range requests {
			a.authorize(request)
		}
	}); allocations > 0 {
		t.Errorf("authorizing made %v allocations", allocations)
	}
}

func TestANodeThatIsCutOffAnswersOnlyRootsPolls(t *testing.T) {
	for name, served := range map[string]bool{"alice": false, "root": true} {
		lease := &fixedLease{}
		a := authorizer{user: gateOf(&wire.Cluster{Grants: []*api.Grant{alice(api.Right_ADMIN, "")}}, lease).User(name, "")}
		poll := a.authorize(&api.Request{Op: &api.Request_Poll{Poll: &api.Poll{Spans: []*api.Span{{}}}}})
		lease.cutOff = true
		if got := poll.amend(&api.Reply{}).Refusal == nil; got != served {
			t.Errorf("that a poll which %s has begun is answered is %v", name, got)
		}
	}
}

func TestABarredCertificatesOpenStreamIsRefused(t *testing.T) {
	gate := gateOf(&wire.Cluster{Barred: []*api.Certificate{{Fingerprint: "leaked"}}}, &fixedLease{})
	a := authorizer{user: gate.User("root", "leaked")}
	if !a.authorize(&api.Request{Op: &api.Request_Gets{Gets: &api.Gets{Keys: [][]byte{{'k'}}}}}).final() {
		t.Error("a stream that was open is still served")
	}
}
