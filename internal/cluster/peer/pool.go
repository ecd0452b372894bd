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

// Purpose says what a connection is for. Each has its own, so that one kind of traffic never waits behind another.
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

// Pool holds a node's connections to other nodes.
type Pool struct {
	handshaker           *Handshaker
	certs                *certs.Dir
	names                *rpc.Names
	advertised, listened string
	sent                 atomic.Uint64
	watching             sync.WaitGroup

	mu    sync.Mutex
	conns map[connKey]*connection // nil once closed
}

type connKey struct {
	address string
	purpose Purpose
}

// NewPool makes a pool whose calls pass the guard. Calls to the node's own advertised address go to the one that it
// listens on, since the first may be reachable only from outside.
func NewPool(guard *Handshaker, dir *certs.Dir, advertised, listened string) *Pool {
	return &Pool{
		handshaker: guard, certs: dir, names: rpc.NewNames(), advertised: advertised, listened: listened,
		conns: map[connKey]*connection{},
	}
}

// Peer makes calls to a target. An error from one wraps ErrStranger if the wrong node answered.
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

// conn gives a connection that is up or about to be dialled. One whose dial failed is dropped: gRPC would go on
// redialling it unasked, and until its backoff had passed would fail every call without trying.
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

// add and remove need the lock.
func (p *Pool) add(key connKey, conn *connection) {
	p.conns[key] = conn
	p.watching.Go(func() { p.watch(key, conn) })
}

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
	// copyCheck is for the calls of Vet.
	copyCheck bool
}

// begin gives a call its connection, and its context with this end's half of the handshake.
func (g handshakeConn) begin(ctx context.Context) (context.Context, *connection, error) {
	ctx = g.pool.handshaker.introduce(ctx, g.target.Node)
	if g.copyCheck {
		ctx = metadata.AppendToOutgoingContext(ctx, copyCheckKey, "1")
	} else if err := g.pool.handshaker.AwaitVerified(ctx); err != nil {
		return nil, nil, err
	}
	conn, err := g.pool.conn(g.target.Address, g.target.Purpose)
	return ctx, conn, err
}

func (g handshakeConn) Invoke(ctx context.Context, method string, request, reply any, opts ...grpc.CallOption) error {
	ctx, conn, err := g.begin(ctx)
	if err != nil {
		return err
	}
	var header metadata.MD
	err = conn.Invoke(ctx, method, request, reply, append(opts, grpc.Header(&header))...)
	return g.conclude(header, err)
}

// NewStream returns once the other end has shown its card. The caller cancels ctx whatever the result.
func (g handshakeConn) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	ctx, conn, err := g.begin(ctx)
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
	if err := g.conclude(header, err); err != nil {
		return nil, err
	}
	return stream, nil
}

// conclude prefers this end's reason for a refusal to the other end's, which is worded from its side.
func (g handshakeConn) conclude(header metadata.MD, err error) error {
	callee := infoIn(header)
	if callee == nil {
		if refusal := status.Convert(err); refusal.Code() == codes.Unauthenticated {
			g.pool.warnRefused(g.target.Address, refusal.Message())
		}
		return errors.Join(fmt.Errorf("no node answered at %s", g.target.Address), err)
	}
	if len(header.Get(retiredKey)) > 0 {
		g.pool.handshaker.book.markRetired()
		return errors.New("this node is retired")
	}
	if reasons := header.Get(copyKey); len(reasons) > 0 {
		g.pool.handshaker.markAsCopy(fmt.Errorf("%w (%v at %q says that %s)", ErrCopy, meta.NodeID(callee.Node), callee.Address, reasons[0]))
		return ErrCopy
	}
	if refusal := g.pool.handshaker.checkCallee(callee, g.target.Node); refusal != nil {
		if callee.Address != g.target.Address {
			g.pool.hangUp(g.target) // The name led to another node, and may by now lead to the right one.
		}
		return refusal
	}
	return err
}
