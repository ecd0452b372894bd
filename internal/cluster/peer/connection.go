package peer

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"

	"github.com/shardd/shardd/internal/rpc"
)

const (
	// silenceTimeout is how long a peer may leave what it is sent unanswered before it is pinged. Frames have no answers,
	// so this is also how often a connection that carries frames is pinged.
	silenceTimeout = time.Second
	// redialTimeout is how long a new connection has to show that it is better than a silent one.
	redialTimeout = 2 * time.Second
)

// connection is a gRPC connection to another node, and the watchdog over it.
type connection struct {
	*grpc.ClientConn
	watchdog *rpc.Watchdog
	// host is the IP address that the name led to, or nil until the connection has been dialled.
	host atomic.Pointer[netip.Addr]
	// relays counts the clients' streams that are being passed on.
	relays atomic.Int64
	// life ends when the connection is closed.
	life context.Context
	end  context.CancelFunc
}

// close releases a connection, if there is one.
func (c *connection) close() {
	if c != nil {
		c.end()
		_ = c.Close()
	}
}

// connect prepares a connection, which is dialled at its first use.
func (p *Pool) connect(address string) (*connection, error) {
	c := &connection{watchdog: rpc.NewWatchdog()}
	security := p.certs.DialOption(func(cause error) { p.warnRefused(address, cause.Error()) })
	dial := func(ctx context.Context, address string) (net.Conn, error) {
		conn, err := p.dial(ctx, address)
		if err != nil {
			return nil, err
		}
		if remote, known := conn.RemoteAddr().(*net.TCPAddr); known {
			c.host.Store(new(remote.AddrPort().Addr().Unmap()))
		}
		return conn, nil
	}
	var err error
	c.ClientConn, err = rpc.Dial(address, c.watchdog.DialOption(dial), security)
	if err != nil {
		return nil, err
	}
	c.life, c.end = context.WithCancel(context.Background())
	return c, nil
}

// watch replaces a connection that has been dropped without notice. The calls on it then fail, and are made again.
func (p *Pool) watch(key connKey, old *connection) {
	var fresh *connection
	dropped := old.watchdog.AwaitDrop(p.handshaker.introduce(old.life, 0), rpc.Watch{
		Conn: old.ClientConn, Quiet: silenceTimeout,
		// A relay does not know which of its streams wait for answers.
		Expecting: func() bool { return old.relays.Load() > 0 && old.GetState() == connectivity.Ready },
		Redial: func(ctx context.Context) bool {
			ctx, cancel := context.WithTimeout(ctx, redialTimeout)
			defer cancel()
			fresh.close()
			var err error
			fresh, err = p.connect(key.address)
			if err == nil && !rpc.Ping(ctx, fresh.ClientConn) {
				fresh.close()
				fresh = nil
			}
			return fresh != nil
		},
	})

	p.mu.Lock()
	defer p.mu.Unlock()
	if !dropped || p.conns[key] != old {
		fresh.close()
		return
	}
	fresh.watchdog.Inherit(old.watchdog)
	p.remove(key)
	p.add(key, fresh)
}

// dial opens a TCP connection whose sent bytes are counted, or one to this node's own port.
func (p *Pool) dial(ctx context.Context, address string) (net.Conn, error) {
	if address == p.advertised {
		return new(net.Dialer).DialContext(ctx, "tcp", p.listened)
	}
	conn, err := p.names.Dial(ctx, address)
	if lookup, failed := errors.AsType[*rpc.LookupError](err); failed && !errors.Is(ctx.Err(), context.Canceled) {
		p.warnRefused(address, lookup.Error())
	}
	if err != nil {
		return nil, err
	}
	return countedConn{TCPConn: conn, sent: &p.sent}, nil
}

// countedConn adds the bytes that are written to a counter.
type countedConn struct {
	*net.TCPConn
	sent *atomic.Uint64
}

func (c countedConn) Write(data []byte) (int, error) {
	n, err := c.TCPConn.Write(data)
	c.sent.Add(uint64(n))
	return n, err
}
