package kv

import (
	"context"
	"crypto/rand"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/shardd/shardd/internal/test/mocknet"
	"github.com/shardd/shardd/internal/test/short"
)

// hangGuard only turns a hang into a failure.
func hangGuard(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	return ctx
}

// named gives a new name for the host of an address, and the address by that name.
func named(address string) (name, byName string) {
	host, port, _ := net.SplitHostPort(address)
	name = rand.Text() + ".test"
	mocknet.Names().Set(name, host)
	return name, net.JoinHostPort(name, port)
}

// behind puts a mock behind a proxy, which it then advertises.
func behind(t *testing.T, m *mock, path mocknet.Path) *mocknet.Proxy {
	proxy, err := mocknet.StartProxy("127.0.0.1:0", m.address, path)
	wantError(t, err, nil)
	t.Cleanup(proxy.Close)
	m.advertised.Store(proxy.Addr())
	return proxy
}

// wantPut makes a write, which must reach a mock by the direct way.
func wantPut(t *testing.T, c *Conn, m *mock) {
	t.Helper()
	ended := startPut(hangGuard(t), c)
	for {
		select {
		case r := <-m.requests:
			if !r.relayed {
				r.succeed()
			}
		case err := <-ended:
			wantError(t, err, nil)
			return
		}
	}
}

func TestANameThatIsSlowToResolve(t *testing.T) {
	short.Skip(t)
	t.Parallel()
	m := startMock(t, member)
	name, address := named(m.address)
	mocknet.Names().Delay(name, 2500*time.Millisecond)
	m.advertised.Store(address)
	wantPut(t, dial(t, address), m)
}

func TestANodeThatIsFarAway(t *testing.T) {
	short.Skip(t)
	t.Parallel()
	m := startMock(t, member)
	wantPut(t, dial(t, behind(t, m, mocknet.Path{Delay: 700 * time.Millisecond}).Addr()), m)
}

func TestAFailedLookupIsReportedAsThat(t *testing.T) {
	short.Skip(t)
	t.Parallel()
	mocknet.Names().Delay("unanswered.test", mocknet.Never)
	for name, reason := range map[string]string{"absent.test": "no such host", "unanswered.test": "no name server has answered"} {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		_, err := Dial(ctx, []string{name + ":7400"}, "")
		cancel()
		wantError(t, err, ErrUnavailable, "the lookup of "+name+" failed", reason)
		if strings.Contains(err.Error(), "start one") {
			t.Errorf("%q advises starting a node", err)
		}
	}
}

func TestAClientRedialsWhileNamesDoNotResolve(t *testing.T) {
	t.Parallel()
	m := startMock(t, member)
	name, address := named(m.address)
	m.advertised.Store(address)
	c := dial(t, address)
	mocknet.Names().Delay(name, mocknet.Never)
	wantPut(t, c, m)
}

func TestAMemberIsHeardThoughAJoiningNodeIsQuicker(t *testing.T) {
	short.Skip(t)
	t.Parallel()
	near, far := startMock(t, joining), startMock(t, member)
	wantPut(t, dial(t, near.address, behind(t, far, mocknet.Path{Delay: 2 * memberGrace}).Addr()), far)
}

// beforeKeepalive ends before gRPC's keepalive can have closed a connection.
func beforeKeepalive(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 9*time.Second)
	t.Cleanup(cancel)
	return ctx
}

func TestAConnectionThatIsDroppedWithoutNoticeIsReplaced(t *testing.T) {
	short.Skip(t)
	t.Parallel()
	m := startMock(t, member)
	proxy := behind(t, m, mocknet.Path{})
	c := dial(t, proxy.Addr())
	wantPut(t, c, m)

	proxy.Drop()
	ended := startPut(beforeKeepalive(t), c)
	for range 2 {
		select {
		case <-m.requests:
		case err := <-ended:
			t.Fatal(err)
		}
		// The node answers pings for a while, as it does during a watch's poll, and nothing more is sent.
		time.Sleep(2 * silenceTimeout)
		proxy.Drop()
	}
	select {
	case r := <-m.requests:
		r.succeed()
		wantError(t, <-ended, nil)
	case err := <-ended:
		t.Fatal(err)
	}
}

func TestANodeThatIsSlowToAnswerKeepsItsConnection(t *testing.T) {
	short.Skip(t)
	t.Parallel()
	m := startMock(t, member)
	ended := startPut(hangGuard(t), dial(t, m.address))
	r := <-m.requests
	select {
	case <-m.requests:
		t.Fatal("the write was sent again")
	case <-time.After(5 * silenceTimeout):
	}
	r.succeed()
	wantError(t, <-ended, nil)
}

func TestALargeWriteGetsThroughASlowLink(t *testing.T) {
	short.Skip(t)
	t.Parallel()
	m := startMock(t, member)
	c := dial(t, behind(t, m, mocknet.Path{BytesPerSecond: 100 << 10}).Addr())
	ended := make(chan error)
	go func() {
		_, err := c.Write(hangGuard(t), "k", Change{Value: make([]byte, 180<<10)})
		ended <- err
	}()
	for {
		select {
		case r := <-m.requests:
			r.succeed()
		case err := <-ended:
			wantError(t, err, nil)
			return
		}
	}
}
