// Package kv makes a router.Dispatcher real: it adds the lock, the timer, and a batched stream to each node.
//
// Package client is a thin layer over it, and a node uses it to forward plain gRPC calls and to change the system shard.
// Calls block until they are answered or their context ends, and any number of goroutines may make them.
package kv

import (
	"context"
	crand "crypto/rand"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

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

// Home is the node that a Conn belongs to.
type Home struct {
	ClusterID string
	Node      meta.NodeID
	Certs     *certs.Dir
	// ForCoordinator says that the Conn is only for Run. Nodes then take its requests even when they are full.
	ForCoordinator bool
	// Open starts a stream to the node within the process. Like any other it begins with a frame that lists the nodes,
	// and its Send and Recv fail once ctx ends.
	Open func(ctx context.Context) (Stream, error)
}

// Conn is a connection to a whole cluster.
type Conn struct {
	dialer *dialer
	origin time.Time
	// life ends at Close, and every goroutine in workers with it.
	life    context.Context
	stop    context.CancelFunc
	workers sync.WaitGroup

	// joined says that the cluster's id is known. Until then, callers take turns by greeting to ask for it.
	joined   atomic.Bool
	greeting chan struct{}
	// served says that some stream has been opened.
	served atomic.Bool
	// lost is raised when a node cannot be reached, so that the list of nodes may be out of date.
	lost flow.Signal

	// maxAnswer, unless 0, bounds the bytes of values that one call may gather.
	maxAnswer int
	doubts    doubts
	// crowded says that the last frame answered several calls.
	crowded atomic.Bool

	mu         sync.Mutex
	dispatcher *router.Dispatcher
	senders    map[meta.NodeID]flow.Signal
	timer      *time.Timer
	// timerAt is when the timer fires, or 0 if it is stopped.
	timerAt time.Duration
	watches int
	closed  bool
}

// ForNode connects a node to its own cluster. Only such a Conn may use the system shard.
// It spends the node's memory on others' calls, so its answers are bounded.
func ForNode(home Home) *Conn {
	c := newConn(newDialer(nil, home, home.Certs))
	c.maxAnswer = meta.MaxTransactionBytes
	c.dispatcher.AddNode(home.Node)
	c.joined.Store(true)
	return c
}

func newConn(dialer *dialer) *Conn {
	var seed [32]byte
	crand.Read(seed[:])
	c := &Conn{
		dialer:     dialer,
		origin:     time.Now(),
		greeting:   make(chan struct{}, 1),
		lost:       flow.NewSignal(),
		dispatcher: router.New(rand.New(rand.NewChaCha8(seed))),
		senders:    map[meta.NodeID]flow.Signal{},
	}
	c.life, c.stop = context.WithCancel(context.Background())
	c.timer = time.AfterFunc(time.Hour, c.tick)
	c.timer.Stop()
	return c
}

// Close fails the outstanding calls, and returns when the streams have ended. It may be called again.
func (c *Conn) Close() error {
	c.lock()
	c.closed = true
	c.dispatcher.CancelAll(ErrClosed)
	c.timer.Stop()
	c.unlock()
	c.stop()
	c.workers.Wait()
	c.dialer.names.Close()
	return nil
}

// Life ends when the Conn is closed.
func (c *Conn) Life() context.Context { return c.life }

// lock begins an event of the dispatcher.
func (c *Conn) lock() {
	c.mu.Lock()
	c.dispatcher.Tick(time.Since(c.origin))
}

// unlock ends an event, and acts on what came of it.
func (c *Conn) unlock() {
	if !c.closed {
		for _, node := range c.dispatcher.Woken() {
			c.wakeSender(node)
		}
		c.setTimer()
	}
	finished := c.dispatcher.Finished()
	c.mu.Unlock()
	finished.Notify()
}

// setTimer only ever brings the timer forward: a needless tick costs less than a change at every call.
func (c *Conn) setTimer() {
	if at, needed := c.dispatcher.NextTick(); needed && (c.timerAt == 0 || at < c.timerAt) {
		c.timerAt = at
		c.timer.Reset(at - time.Since(c.origin))
	}
}

func (c *Conn) tick() {
	c.lock()
	defer c.unlock()
	c.timerAt = 0
}

// submit hands a call to the dispatcher. Its Done is called exactly once.
func (c *Conn) submit(call *router.Call) {
	c.mu.Lock()
	defer c.unlock()
	if c.dispatcher.Idle() || c.watches > 0 { // Replies keep its time fresh enough, but a watch's may be seconds apart.
		c.dispatcher.Tick(time.Since(c.origin))
	}
	c.dispatcher.Submit(call)
	if c.closed {
		c.dispatcher.CancelAll(ErrClosed)
	}
}

func (c *Conn) cancel(cause error, calls ...*router.Call) {
	c.lock()
	defer c.unlock()
	for _, call := range calls {
		c.dispatcher.Cancel(call, cause)
	}
}

// bound makes a context that also ends at Close, for work that does not pass through the dispatcher.
func (c *Conn) bound(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	release := context.AfterFunc(c.life, cancel)
	return ctx, func() {
		release()
		cancel()
	}
}
