package peer

import (
	"context"
	"net"
	"net/netip"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/shardd/shardd/internal/rpc"
	"github.com/shardd/shardd/internal/test/short"
	"github.com/shardd/shardd/internal/wire"
)

// relayToCounter opens a relay, until ctx ends, to a server that only counts its calls.
func relayToCounter(ctx context.Context, t *testing.T) (*Pool, *atomic.Int64) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	calls := new(atomic.Int64)
	server := grpc.NewServer(append(rpc.ServerOptions(), grpc.UnknownServiceHandler(func(any, grpc.ServerStream) error {
		calls.Add(1)
		return nil
	}))...)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	pool := NewPool(NewHandshaker(NewAddressBook(&wire.NodeInfo{}), nil, zap.NewNop()), nil, "", "")
	t.Cleanup(pool.Close)
	conn, err := pool.Relay(ctx, listener.Addr().String())
	if err != nil || !rpc.Ping(ctx, conn) {
		t.Fatalf("the server does not answer: %v", err)
	}
	return pool, calls
}

func TestARelayIsPingedOnlyWhileItIsOpen(t *testing.T) {
	short.Skip(t)
	ctx, closeRelay := context.WithCancel(t.Context())
	defer closeRelay()
	_, calls := relayToCounter(ctx, t)
	for deadline := time.Now().Add(time.Minute); calls.Load() < 3; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("an open relay is not pinged again and again")
		}
	}
	closeRelay()
	before := calls.Load()
	time.Sleep(3 * silenceTimeout)
	if pings := calls.Load() - before; pings > 1 { // One may have been on its way.
		t.Errorf("%d pings after the relay had closed", pings)
	}
}

func TestAPoolKnowsTheHostsThatItHasDialled(t *testing.T) {
	pool, _ := relayToCounter(t.Context(), t)
	for host, want := range map[string]bool{"127.0.0.1": true, "127.0.0.2": false} {
		if got := pool.HasDialled(netip.MustParseAddr(host)); got != want {
			t.Errorf("HasDialled(%s) is %v", host, got)
		}
	}
}
