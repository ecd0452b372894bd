package admission

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/shardd/shardd/internal/test/expect"
)

func TestABudgetFitsItsLimit(t *testing.T) {
	for _, files := range []int{256, 1000, 1024, 4096, 65536, 1 << 20, 1<<31 - 1} {
		b := NewBudget(files, 1<<30)
		taken := b.Engine + b.GRPC.Peers + b.GRPC.Clients + b.GRPC.Pending + b.HTTP.Pending
		if spare := files - taken; spare < 48 || spare < b.GRPC.Peers || b.Engine < 64 || b.GRPC.Clients < min(files/4, 8192) {
			t.Errorf("%d files are shared out as %+v", files, b)
		}
	}
	if b := NewBudget(1<<20, 64<<20); b.GRPC.Clients != 512 {
		t.Errorf("64 MiB takes %d clients", b.GRPC.Clients)
	}
}

func TestAFullPortKeepsRoomForPeers(t *testing.T) {
	inner, err := net.Listen("tcp", "127.0.0.1:0")
	expect.NoError(t, err)
	l := Limit(inner, Limits{Peers: 1, Clients: 1, Pending: 1}, zap.NewNop())
	defer l.Close()
	connect := func() (caller, accepted net.Conn) {
		caller, err := net.Dial("tcp", l.Addr().String())
		expect.NoError(t, err)
		accepted, err = l.Accept()
		expect.NoError(t, err)
		t.Cleanup(func() { _ = errors.Join(caller.Close(), accepted.Close()) })
		return caller, accepted
	}
	admit := func(what string, conn net.Conn, kind Kind, want bool) {
		t.Helper()
		if got := l.Admit(conn.RemoteAddr(), kind); got != want || l.Admitted(conn.RemoteAddr()) != want {
			t.Fatalf("%s: admitted is %v", what, got)
		}
	}

	_, client := connect()
	admit("the first client", client, Client, true)
	excessCaller, excess := connect()
	admit("a second client", excess, Client, false)
	_, peer := connect()
	admit("a peer", peer, Peer, true)
	expect.NoError(t, excessCaller.SetReadDeadline(time.Now().Add(time.Minute)))
	if _, err := excessCaller.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("the pending connection was not closed to make room: %v", err)
	}

	expect.NoError(t, client.Close())
	_, next := connect()
	for deadline := time.Now().Add(time.Minute); !l.Admit(next.RemoteAddr(), Client); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("a client that has closed still takes room")
		}
	}
}

func TestASlowPeerOutlastsCallersThatRedial(t *testing.T) {
	for name, othersCall := range map[string]bool{"they are refused, and its host is unknown": true, "they are silent, and its host is known": false} {
		t.Run(name, func(t *testing.T) {
			inner, err := net.Listen("tcp", "127.0.0.1:0")
			expect.NoError(t, err)
			l := Limit(inner, Limits{Peers: 1, Pending: 4}, zap.NewNop())
			defer l.Close()
			connect := func(hostIsKnown bool) net.Addr {
				l.Favour(func(host netip.Addr) bool { return hostIsKnown && host.String() == "127.0.0.1" })
				caller, err := net.Dial("tcp", l.Addr().String())
				expect.NoError(t, err)
				accepted, err := l.Accept()
				expect.NoError(t, err)
				t.Cleanup(func() { _ = errors.Join(caller.Close(), accepted.Close()) })
				return accepted.RemoteAddr()
			}
			peer := connect(!othersCall)
			for range 20 { // That takes five times the grace.
				if other := connect(false); othersCall && l.Admit(other, Client) {
					t.Fatal("a client was admitted")
				}
			}
			if !l.Admit(peer, Peer) {
				t.Error("the peer was closed before its first call")
			}
		})
	}
}

func TestNoMoreThanHalfOfTheRoomIsSpared(t *testing.T) {
	now := time.Now()
	old := func(s priority) *connection { return &connection{priority: s, since: now.Add(-time.Hour)} }
	fresh := &connection{priority: refused, since: now}
	if at, wait := chooseVictim([]*connection{old(fromPeerHost), old(unknown), fresh, fresh}, now); wait != grace {
		t.Errorf("with half refused, the victim is %d after %v", at, wait)
	}
	if at, wait := chooseVictim([]*connection{old(fromPeerHost), old(unknown), old(unknown), fresh}, now); at != 1 || wait != 0 {
		t.Errorf("with a quarter refused, the victim is %d after %v", at, wait)
	}
}
