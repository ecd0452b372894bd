package peer

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/shardd/shardd/internal/certs"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/rpc"
	"github.com/shardd/shardd/internal/wire"
)

// Purpose says what a connection is for. Each purpose has a connection of its own to each peer, so that one kind of
// traffic never waits behind another.
type Purpose int

const (
	// Control is heartbeats, gossip and small calls.
	Control Purpose = iota
	// Log is log entries and their acknowledgements.
	Log
	// Bulk is snapshots and reports.
	Bulk
	// Relay is the streams of clients that cannot reach a node themselves.
	Relay
)

// Target is the other end of a call.
type Target struct {
	Address string
	// Node is the member that must answer, or 0 for any node.
	Node    meta.NodeID
	Purpose Purpose
}

// Pool holds a node's connections to other nodes. It is safe for concurrent use.
type Pool struct {
	handshaker *Handshaker
	certs      *certs.Dir
	names      *rpc.Names
	// advertised is this node's address as others know it, and listened the one that it is bound to.
	advertised, listened string
	// sent counts the bytes written to other nodes.
	sent atomic.Uint64
	// watching has a goroutine for each connection's watchdog.
	watching sync.WaitGroup

	mu    sync.Mutex
	conns map[connKey]*connection // nil once closed
}

type connKey struct {
	address string
	purpose Purpose
}

// NewPool makes a pool whose calls begin with a handshake. Calls to the node's own advertised address go to the one that
// it listens on, since the advertised one may be reachable only from outside.
func NewPool(handshaker *Handshaker, dir *certs.Dir, advertised, listened string) *Pool {
	return &Pool{
		handshaker: handshaker, certs: dir, names: rpc.NewNames(), advertised: advertised, listened: listened,
		conns: map[connKey]*connection{},
	}
}

// Peer gives a client of a target. A call's error wraps ErrStranger if the wrong node answered.
func (p *Pool) Peer(target Target) wire.PeerClient {
	return wire.NewPeerClient(handshakeConn{pool: p, target: target})
}

// SentBytes is what has been written to the connections to other nodes.
func (p *Pool) SentBytes() uint64 { return p.sent.Load() }

// HasDialled reports whether one of the pool's connections leads to a host, which is then likely to call back.
func (p *Pool) HasDialled(host netip.Addr) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, conn := range p.conns {
		if dialled := conn.host.Load(); dialled != nil && *dialled == host {
			return true
		}
	}
	return false
}

// Relay gives the connection on which to pass on a client's stream. Answers are expected on it until ctx ends.
func (p *Pool) Relay(ctx context.Context, address string) (*grpc.ClientConn, error) {
	conn, err := p.conn(address, Relay)
	if err != nil {
		return nil, err
	}
	conn.relays.Add(1)
	context.AfterFunc(ctx, func() { conn.relays.Add(-1) })
	return conn.ClientConn, nil
}

// conn gives a connection that is up or about to be dialled. It first drops the connections whose dial has failed: gRPC
// would go on redialling them unasked, and would fail every call without trying until its backoff had passed.
func (p *Pool) conn(address string, purpose Purpose) (*connection, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.conns == nil {
		return nil, net.ErrClosed
	}
	for key, conn := range p.conns {
		if conn.GetState() == connectivity.TransientFailure {
			p.remove(key)
		}
	}
	key := connKey{address: address, purpose: purpose}
	if p.conns[key] == nil {
		conn, err := p.connect(address)
		if err != nil {
			return nil, err
		}
		p.add(key, conn)
	}
	return p.conns[key], nil
}

// add stores a connection and starts to watch it. The caller holds mu.
func (p *Pool) add(key connKey, conn *connection) {
	p.conns[key] = conn
	p.watching.Go(func() { p.watch(key, conn) })
}

// remove closes and forgets a connection, if there is one. The caller holds mu.
func (p *Pool) remove(key connKey) {
	p.conns[key].close()
	delete(p.conns, key)
}

// hangUp makes the next call to a target dial anew.
func (p *Pool) hangUp(target Target) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.remove(connKey{address: target.Address, purpose: target.Purpose})
}

func (p *Pool) warnRefused(address, cause string) {
	p.handshaker.warnOnce(fmt.Sprintf("cannot connect to the node at %q: %s", address, cause))
}

// Close ends every connection.
func (p *Pool) Close() {
	p.mu.Lock()
	for key := range p.conns {
		p.remove(key)
	}
	p.conns = nil
	p.mu.Unlock()
	p.watching.Wait()
	p.names.Close()
}

// Resolve gives the addresses that a host:port stands for. The node's own needs no name server.
func (p *Pool) Resolve(ctx context.Context, address string) rpc.Resolution {
	if address == p.advertised {
		return rpc.Resolution{Addresses: []string{address}}
	}
	return p.names.Resolve(ctx, address)
}

// handshakeConn is a grpc.ClientConnInterface that adds the handshake to every call.
type handshakeConn struct {
	pool   *Pool
	target Target
	// copyCheck marks the calls of VerifyNotCopy, which all other calls wait for.
	copyCheck bool
}

// begin gives a call its connection, and its context with this end's half of the handshake.
func (c handshakeConn) begin(ctx context.Context) (context.Context, *connection, error) {
	ctx = c.pool.handshaker.introduce(ctx, c.target.Node)
	if c.copyCheck {
		ctx = metadata.AppendToOutgoingContext(ctx, copyCheckKey, "1")
	} else if err := c.pool.handshaker.AwaitVerified(ctx); err != nil {
		return nil, nil, err
	}
	conn, err := c.pool.conn(c.target.Address, c.target.Purpose)
	return ctx, conn, err
}

func (c handshakeConn) Invoke(ctx context.Context, method string, request, reply any, opts ...grpc.CallOption) error {
	ctx, conn, err := c.begin(ctx)
	if err != nil {
		return err
	}
	var header metadata.MD
	err = conn.Invoke(ctx, method, request, reply, append(opts, grpc.Header(&header))...)
	return c.conclude(header, err)
}

// NewStream returns once the other end has answered the handshake. The caller cancels ctx whatever the result.
func (c handshakeConn) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	ctx, conn, err := c.begin(ctx)
	if err != nil {
		return nil, err
	}
	stream, err := conn.NewStream(ctx, desc, method, opts...)
	if err != nil {
		return nil, err
	}
	header, err := stream.Header()
	if header == nil { // The stream has ended, and its status says why.
		err = stream.RecvMsg(&wire.Nothing{})
	}
	if err := c.conclude(header, err); err != nil {
		return nil, err
	}
	return stream, nil
}

// conclude checks the callee's half of the handshake, and acts on a verdict that this node is retired or a copy. It
// prefers this end's reason for a refusal to the call's error, which is worded from the other side.
func (c handshakeConn) conclude(header metadata.MD, err error) error {
	callee := infoIn(header)
	if callee == nil {
		if refusal := status.Convert(err); refusal.Code() == codes.Unauthenticated {
			c.pool.warnRefused(c.target.Address, refusal.Message())
		}
		return errors.Join(fmt.Errorf("no node answered at %s", c.target.Address), err)
	}
	if len(header.Get(retiredKey)) > 0 {
		c.pool.handshaker.book.markRetired()
		return errors.New("this node is retired")
	}
	if reasons := header.Get(copyKey); len(reasons) > 0 {
		c.pool.handshaker.markAsCopy(fmt.Errorf("%w (%v at %q says that %s)", ErrCopy, meta.NodeID(callee.Node), callee.Address, reasons[0]))
		return ErrCopy
	}
	if refusal := c.pool.handshaker.check(callee, checkIntended(callee, c.target.Node)); refusal != nil {
		if callee.Address != c.target.Address {
			c.pool.hangUp(c.target) // The name led to another node, and may by now lead to the right one.
		}
		return refusal
	}
	return err
}
