package kv

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strconv"
	"sync"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/certs"
	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/router"
)

// Stream is the caller's end of a Batch.Exchange stream. Frames are never changed once they are sent.
type Stream interface {
	Send(*api.RequestFrame) error
	Recv() (*api.ReplyFrame, error)
}

// Home describes the node that a Conn runs in. A client's Conn has the zero Home.
type Home struct {
	ClusterID string
	Node      meta.NodeID
	Certs     *certs.Dir
	// ForCoordinator says that the Conn is only for RunCoordinatorTask. Nodes then take its requests even when they are full.
	ForCoordinator bool
	// WatchBytes, unless 0, is about the most memory that the Conn's watches may take together.
	WatchBytes int
	// Open starts an in-process stream to the home node. Like any other stream, it begins with a frame that lists the
	// nodes, and its Send and Recv fail once ctx ends.
	Open func(ctx context.Context) (Stream, error)
}

// Conn is a connection to a whole cluster. Its own methods read and write keys, and its exported fields do the rest.
type Conn struct {
	Admin *Admin
	Bulk  Bulk

	life      *lifetime
	dialer    *dialer
	driver    *driver
	calls     caller
	observer  *observer
	contended contendedKeys
	counts    recentCounts
	// maxAnswer, unless 0, bounds the bytes of values that one call may gather.
	maxAnswer int
}

// Dial connects to the cluster that the endpoints (host:port) belong to, trying until one answers or ctx ends.
// The cluster need not be initialised yet. Without a directory of certificates, the connection uses no TLS.
func Dial(ctx context.Context, endpoints []string, certsDir string) (*Conn, error) {
	if len(endpoints) == 0 {
		return nil, fmt.Errorf("%w: no endpoints: give the host:port of at least one node", ErrInvalid)
	}
	for _, endpoint := range endpoints {
		if !ValidEndpoint(endpoint) {
			return nil, fmt.Errorf("%w: endpoint %q is not host:port, such as 127.0.0.1:7400", ErrInvalid, endpoint)
		}
	}
	dir, err := certs.Open(certsDir)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	c := newConn(slices.Clone(endpoints), Home{Certs: dir})
	h, err := c.calls.discovery.findNode(ctx)
	if err != nil {
		c.Close()
		return nil, err
	}
	h.close()
	c.life.workers.Go(c.calls.discovery.refreshNodes)
	return c, nil
}

// ValidEndpoint reports whether an endpoint has the form host:port.
func ValidEndpoint(endpoint string) bool {
	_, port, _ := net.SplitHostPort(endpoint)
	_, err := strconv.ParseUint(port, 10, 16)
	return err == nil
}

// ForNode connects a node to its own cluster. Only such a Conn may use the system shard.
// The Conn spends the node's memory on the calls of others, so the size of its answers is bounded.
func ForNode(home Home) *Conn {
	c := newConn(nil, home)
	c.maxAnswer = meta.MaxTransactionBytes
	c.driver.dispatcher.AddNode(home.Node)
	if home.WatchBytes > 0 {
		c.driver.dispatcher.LimitWatches(home.WatchBytes)
	}
	c.calls.discovery.joined.Store(true)
	return c
}

// newConn wires the parts of a Conn together. It starts no goroutine.
func newConn(endpoints []string, home Home) *Conn {
	life, dialer, driver := newLifetime(), newDialer(endpoints, home), newDriver()
	discovery := &discovery{life: life, dialer: dialer, driver: driver, joinTurn: make(chan struct{}, 1), stale: flow.NewSignal()}
	senders := &senders{life: life, dialer: dialer, driver: driver, unreachable: discovery.stale}
	driver.startSender = senders.start
	calls := caller{driver: driver, discovery: discovery}
	return &Conn{
		Admin: &Admin{life: life, dialer: dialer, discovery: discovery}, Bulk: Bulk{calls},
		life: life, dialer: dialer, driver: driver, calls: calls, observer: &observer{calls: calls},
	}
}

// Close fails the calls in flight, and returns when the streams have ended. It may be called again.
func (c *Conn) Close() error {
	c.driver.close()
	c.life.cancel()
	c.life.workers.Wait()
	c.dialer.names.Close()
	return nil
}

// Do runs one of the router's operations that needs no checks here, such as a move or a merge. The operation then holds
// its results.
func (c *Conn) Do(ctx context.Context, op router.Op) error { return c.calls.do(ctx, op) }

// Life returns a context that ends when the Conn is closed.
func (c *Conn) Life() context.Context { return c.life.ctx }

// lifetime ties goroutines and contexts to the closing of a Conn.
type lifetime struct {
	// ctx ends at Close, which then waits for the workers.
	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup
}

func newLifetime() *lifetime {
	ctx, cancel := context.WithCancel(context.Background())
	return &lifetime{ctx: ctx, cancel: cancel}
}

// bind derives a context that also ends at Close, for work that does not pass through the dispatcher.
func (l *lifetime) bind(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	release := context.AfterFunc(l.ctx, cancel)
	return ctx, func() {
		release()
		cancel()
	}
}

// cause returns why a context from bind has ended.
func (l *lifetime) cause(ctx context.Context) error {
	if l.ctx.Err() != nil {
		return ErrClosed
	}
	return ctx.Err()
}
