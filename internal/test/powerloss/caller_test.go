package powerloss

import (
	"context"
	"sync"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node"
	"github.com/shardd/shardd/router"
)

const callerTick = 10 * time.Millisecond

// caller drives a router over the test's network, for a client or for a node's coordinator tasks.
type caller struct {
	cluster *cluster
	life    context.Context
	conn    node.ConnID
	began   time.Time

	mu         sync.Mutex
	dispatcher *router.Dispatcher
	streams    map[meta.NodeID]*process
	// unreached is the nodes that the router has something for and that do not serve.
	unreached map[meta.NodeID]bool
}

func (c *cluster) newCaller(life context.Context) *caller {
	cl := &caller{
		cluster: c, life: life, conn: node.ConnID(c.conns.Add(1)), began: time.Now(),
		dispatcher: router.New(newRandom()), streams: map[meta.NodeID]*process{}, unreached: map[meta.NodeID]bool{},
	}
	for _, id := range c.ids() {
		cl.dispatcher.AddNode(id)
	}
	go func() {
		for flow.Sleep(life, callerTick) {
			cl.event(cl.dropBrokenStreams)
		}
	}()
	return cl
}

func (c *caller) event(happen func()) {
	c.mu.Lock()
	c.dispatcher.Tick(time.Since(c.began))
	happen()
	for _, id := range c.dispatcher.Woken() {
		c.sendAll(id)
	}
	finished := c.dispatcher.Finished()
	c.mu.Unlock()
	finished.Notify()
}

func (c *caller) sendAll(id meta.NodeID) {
	p := c.streams[id]
	if p == nil {
		p = c.cluster.machines[id-1].process.Load()
	}
	if p == nil || !p.up() || c.life.Err() != nil {
		c.unreached[id] = true
		return
	}
	c.streams[id] = p
	p.streams.Store(c.conn, c)
	for frame := c.dispatcher.Take(id); frame != nil; frame = c.dispatcher.Take(id) {
		p.inbox.Serve(c.conn, frame)
	}
}

func (c *caller) dropBrokenStreams() {
	for _, id := range c.cluster.ids() {
		if p := c.streams[id]; c.unreached[id] || p != nil && !p.up() {
			delete(c.streams, id)
			delete(c.unreached, id)
			c.dispatcher.LinkDown(id)
		}
	}
}

func (c *caller) receive(from *process, frame *api.ReplyFrame) {
	c.event(func() {
		if id := from.machine.id; c.streams[id] == from {
			c.dispatcher.Receive(id, frame)
		}
	})
}

func (c *caller) submit(call *router.Call) { c.event(func() { c.dispatcher.Submit(call) }) }

// do runs a call to its end, or that of ctx.
func (c *caller) do(ctx context.Context, call *router.Call) (*api.Result, error) {
	done := make(chan struct{})
	call.Done = func(*router.Call) { close(done) }
	c.submit(call)
	defer context.AfterFunc(ctx, func() { c.event(func() { c.dispatcher.Cancel(call, ctx.Err()) }) })()
	<-done
	return call.Answer(), call.Err
}
