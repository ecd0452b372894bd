package admission

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	grpcpeer "google.golang.org/grpc/peer"
	"google.golang.org/grpc/tap"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/certs"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/rpc"
)

const (
	// sweepSpacing keeps the search for closed connections to a tenth of the time.
	sweepSpacing = 10
	warnInterval = time.Minute
)

// Kind is what a connection is admitted as.
type Kind int

// The kinds of caller.
const (
	Client Kind = iota
	Peer
)

// Listener bounds the connections that are open on a TCP port.
//
// Who has connected shows only in the first call, so every connection is accepted, and is pending until Admit counts
// it as a client's or a peer's. When the port is full, a pending connection is closed to make room, and those that may be
// a peer's go last. So neither clients nor connections that never speak can keep out a peer.
//
// Connections are not wrapped, since gRPC spares only a *net.TCPConn a read buffer of its own while it is idle.
// The listener looks for the closed ones when it needs their room.
type Listener struct {
	net.Listener
	limits Limits
	log    *zap.Logger
	// byAddress finds a *connection by the very value of its RemoteAddr, which gRPC hands on to each call.
	byAddress sync.Map

	mu sync.Mutex
	// Each list has the oldest first, and may hold connections that have been closed.
	pending, clients, peers []*connection
	// nextSweep and nextWarning are the earliest times for those.
	nextSweep, nextWarning time.Time
	isPeerHost             func(netip.Addr) bool
}

// connection is an accepted connection, as the listener tracks it.
type connection struct {
	*net.TCPConn
	admitted atomic.Bool
	// priority, and since when it has held, matter while the connection is pending. The listener's lock guards both.
	priority priority
	since    time.Time
}

// closed reports whether the connection's descriptor has been closed on this side.
func (c *connection) closed() bool {
	raw, err := c.SyscallConn()
	return err != nil || raw.Control(func(uintptr) {}) != nil
}

// Limit holds a TCP listener to some limits.
func Limit(listener net.Listener, limits Limits, log *zap.Logger) *Listener {
	return &Listener{Listener: listener, limits: limits, log: log, isPeerHost: func(netip.Addr) bool { return false }}
}

// Favour has the pending connections from some hosts closed last. isPeerHost must be quick.
func (l *Listener) Favour(isPeerHost func(netip.Addr) bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.isPeerHost = isPeerHost
}

// Accept returns the next connection, once there is room for it.
func (l *Listener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	for wait := l.add(conn.(*net.TCPConn)); wait > 0; wait = l.add(conn.(*net.TCPConn)) {
		time.Sleep(wait)
	}
	return conn, nil
}

// add lists a connection as pending, or else says how long to wait for room.
func (l *Listener) add(conn *net.TCPConn) (wait time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	full := func() bool { return len(l.pending)+len(l.clients) >= l.limits.Pending+l.limits.Clients }
	if full() {
		l.sweep()
	}
	if full() {
		at, wait := chooseVictim(l.pending, time.Now())
		if wait > 0 {
			return wait
		}
		victim := l.pending[at]
		l.pending = slices.Delete(l.pending, at, at+1)
		l.byAddress.Delete(victim.RemoteAddr())
		_ = victim.Close()
		l.warn(victim)
	}
	c := &connection{TCPConn: conn, priority: unknown, since: time.Now()}
	if from, known := conn.RemoteAddr().(*net.TCPAddr); known && l.isPeerHost(from.AddrPort().Addr().Unmap()) {
		c.priority = fromPeerHost
	}
	l.pending = append(l.pending, c)
	l.byAddress.Store(conn.RemoteAddr(), c)
	return 0
}

// Admitted reports whether the connection from an address has been admitted. It takes no lock.
func (l *Listener) Admitted(from net.Addr) bool {
	c, known := l.byAddress.Load(from)
	return known && c.(*connection).admitted.Load()
}

// Admit reports whether there is room for the connection from an address. If so, it keeps that room until it closes.
func (l *Listener) Admit(from net.Addr, kind Kind) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	found, known := l.byAddress.Load(from)
	if !known {
		return false
	}
	c := found.(*connection)
	if c.admitted.Load() {
		return true
	}
	if kind == Peer && len(l.peers) >= l.limits.Peers || kind == Client && len(l.clients) >= l.limits.Clients {
		l.sweep()
	}
	at := slices.Index(l.pending, c)
	switch {
	case at < 0: // The connection has just closed.
		return false
	case kind == Peer && len(l.peers) < l.limits.Peers:
		l.peers = append(l.peers, c)
	case len(l.clients) < l.limits.Clients:
		l.clients = append(l.clients, c)
	default:
		if c.priority != refused {
			c.priority = refused
			c.since = time.Now()
		}
		l.warn(c)
		return false
	}
	l.pending = slices.Delete(l.pending, at, at+1)
	c.admitted.Store(true)
	return true
}

// sweep forgets the connections that have been closed.
func (l *Listener) sweep() {
	began := time.Now()
	if began.Before(l.nextSweep) {
		return
	}
	forget := func(c *connection) bool {
		closed := c.closed()
		if closed {
			l.byAddress.Delete(c.RemoteAddr())
		}
		return closed
	}
	l.pending = slices.DeleteFunc(l.pending, forget)
	l.clients = slices.DeleteFunc(l.clients, forget)
	l.peers = slices.DeleteFunc(l.peers, forget)
	// A sweep that made room is not held against the next, so only a port that is really full waits for one.
	if len(l.clients) >= l.limits.Clients && l.limits.Clients > 0 {
		l.nextSweep = began.Add(sweepSpacing * time.Since(began))
	}
}

// warn logs that the port is full, at most once in warnInterval.
func (l *Listener) warn(example *connection) {
	if now := time.Now(); now.After(l.nextWarning) {
		l.nextWarning = now.Add(warnInterval)
		l.log.Warn("a port has too many connections, and turns some away; "+
			"look for a program that leaks them, or raise the limit on open files or --memory",
			zap.Stringer("port", l.Addr()), zap.Int("open", len(l.pending)+len(l.clients)+len(l.peers)),
			zap.Stringer("latest_from", example.RemoteAddr()))
	}
}

// Tap admits a gRPC connection at its first call. If there is no room, calls for keys are refused, with the reason.
// Others are still served, so that probes pass and operators can look.
func (l *Listener) Tap(ctx context.Context, call *tap.Info) (context.Context, error) {
	from, _ := grpcpeer.FromContext(ctx)
	if l.Admitted(from.Addr) || l.Admit(from.Addr, kindOf(from, call)) || !isForKeys(call.FullMethodName) {
		return ctx, nil
	}
	return ctx, rpc.RefuseFull(l.limits.Clients)
}

// kindOf tells a peer from a client. It believes a caller that says it is a node, unless its certificate shows otherwise.
func kindOf(from *grpcpeer.Peer, call *tap.Info) Kind {
	if caller, secured := from.AuthInfo.(certs.Caller); secured && caller.User != meta.NodeUser {
		return Client
	}
	stated := func(key string) bool { return len(call.Header.Get(key)) > 0 }
	if slices.ContainsFunc([]string{rpc.NodeInfoKey, rpc.CallerNodeKey, rpc.RelayedKey}, stated) {
		return Peer
	}
	return Client
}

// isForKeys reports whether a method belongs to the Batch or the KV service, or to etcd's API.
func isForKeys(method string) bool {
	return method == api.Batch_Exchange_FullMethodName || strings.HasPrefix(method, "/"+api.KV_ServiceDesc.ServiceName+"/") ||
		strings.HasPrefix(method, "/etcdserverpb.")
}

// grace is the least time that a connection has to make its first call, and then to hear that it is refused.
// Newer ones wait in the kernel's queue.
const grace = 50 * time.Millisecond

// priority is how likely a pending connection is to be a peer's. A distant peer needs many times the grace for its
// handshakes, so age alone cannot decide which connection to close.
type priority int

const (
	// refused is a connection that has made a call for which there was no room.
	refused priority = iota
	unknown
	// fromPeerHost is a connection from a host that this node has dialled.
	fromPeerHost
)

// chooseVictim gives the index of the pending connection to close: the oldest of the lowest priority whose grace is
// over. Otherwise it says how long to wait for one.
//
// A higher priority is spared only while the lower ones hold at least half of the room. With less, the kernel's queue
// would move too slowly for a peer that is still in it.
func chooseVictim(pending []*connection, now time.Time) (at int, wait time.Duration) {
	wait = grace
	for lowest, seen := refused, 0; 2*seen < len(pending); lowest++ {
		for i, c := range pending {
			if c.priority != lowest {
				continue
			}
			left := grace - now.Sub(c.since)
			if left <= 0 {
				return i, 0
			}
			wait = min(wait, left)
			seen++
		}
	}
	return 0, wait
}
