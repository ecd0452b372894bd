package kv

import (
	"context"
	"errors"
	"net"
	"testing"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/rpc"
)

func TestANodeWhoseNameCannotBeLookedUpCouldNotBeAsked(t *testing.T) {
	down := &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		return nil, errors.New("the name server is down")
	}}
	if checkNameService(t.Context(), down, "db2.test:7070") == nil {
		t.Error("a name passed without a name server")
	}
	if err := checkNameService(t.Context(), down, "127.0.0.1:7070"); err != nil {
		t.Errorf("an IP address needs no name server: %v", err)
	}
}

func TestARefusalAtAMembersAddressIsASignOfLife(t *testing.T) {
	t.Parallel()
	c, other := dial(t, startMock(t, member).address), startMock(t, member)
	other.clusterID.Store("theirs")
	c.dialer.learn([]*api.NodeAddress{{Id: 2, Address: other.address}})
	expect := func(what string, refusal error) {
		t.Helper()
		if probe, err := c.Admin.Probe(hangGuard(t), 2); err != nil || probe.Answers || !errors.Is(probe.Refusal, refusal) {
			t.Errorf("%s gives %+v and %v", what, probe, err)
		}
	}
	expect("a node of another cluster", nil)
	other.upgraded.Store(true)
	expect("a node of another release", rpc.ErrProtocol)
	other.server.Stop()
	expect("a node that has stopped", nil)
}
