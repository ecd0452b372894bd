package kv

import (
	"context"
	crand "crypto/rand"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/router"
)

// driver runs the deterministic router.Dispatcher in the real world: it gives the dispatcher a mutex, a clock and a timer.
//
// Code that may finish a call or queue a request goes between lock and unlock. Code that only looks at the dispatcher,
// or changes a snapshot or a scan, takes mu directly.
type driver struct {
	// startSender starts the goroutine that sends to a node whenever wake is raised. It is called once for each node.
	startSender func(node meta.NodeID, wake flow.Signal)
	// origin is the zero of the dispatcher's time.
	origin time.Time

	mu         sync.Mutex
	dispatcher *router.Dispatcher
	// senders has the wake signal of each sender that has been started.
	senders map[meta.NodeID]flow.Signal
	timer   *time.Timer
	// timerAt is when the timer fires, or 0 if it is stopped.
	timerAt time.Duration
	// watches counts the watches that are open.
	watches int
	// claims counts the claims that are being asked for.
	claims atomic.Int64
	closed bool
}

func newDriver() *driver {
	var seed [32]byte
	crand.Read(seed[:])
	d := &driver{origin: time.Now(), dispatcher: router.New(rand.New(rand.NewChaCha8(seed))), senders: map[meta.NodeID]flow.Signal{}}
	d.timer = time.AfterFunc(time.Hour, d.tick)
	d.timer.Stop()
	return d
}

// close fails all calls and watches, present and future, with ErrClosed.
func (d *driver) close() {
	d.lock()
	defer d.unlock()
	d.closed = true
	d.timer.Stop()
}

// lock takes the mutex and tells the dispatcher the time.
func (d *driver) lock() {
	d.mu.Lock()
	d.dispatcher.Tick(time.Since(d.origin))
}

// unlock acts on the dispatcher's output and releases the mutex: it wakes the senders that have requests to send, sets
// the timer, and notifies the calls that have finished.
func (d *driver) unlock() {
	if d.closed {
		d.dispatcher.CancelAll(ErrClosed)
	} else {
		for _, node := range d.dispatcher.Woken() {
			d.wakeSender(node)
		}
		d.setTimer()
	}
	finished := d.dispatcher.Finished()
	d.mu.Unlock()
	finished.Notify()
}

// wakeSender tells a node's sender that there are requests to take, and starts the sender the first time.
func (d *driver) wakeSender(node meta.NodeID) {
	wake := d.senders[node]
	if wake == nil {
		wake = flow.NewSignal()
		d.senders[node] = wake
		d.startSender(node, wake)
	}
	wake.Raise()
}

// setTimer only ever brings the timer forward, because a needless tick costs less than a reset at every call.
func (d *driver) setTimer() {
	if at, needed := d.dispatcher.NextTick(); needed && (d.timerAt == 0 || at < d.timerAt) {
		d.timerAt = at
		d.timer.Reset(at - time.Since(d.origin))
	}
}

func (d *driver) tick() {
	d.lock()
	defer d.unlock()
	d.timerAt = 0
}

// submit hands a call to the dispatcher. The call's Done is called exactly once.
func (d *driver) submit(call *router.Call) {
	d.mu.Lock()
	defer d.unlock()
	// While calls are in flight, their replies keep the dispatcher's time fresh enough, which saves reading the clock here.
	// The replies to a watch or a claim may be seconds apart.
	if d.dispatcher.Idle() || d.watches > 0 || d.claims.Load() > 0 {
		d.dispatcher.Tick(time.Since(d.origin))
	}
	d.dispatcher.Submit(call)
}

// cancel fails those of the calls that have not finished.
func (d *driver) cancel(cause error, calls ...*router.Call) {
	d.lock()
	defer d.unlock()
	for _, call := range calls {
		d.dispatcher.Cancel(call, cause)
	}
}

// boundaryAfter returns where the shard that holds a key ends, as far as the route map knows.
func (d *driver) boundaryAfter(key string) string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.dispatcher.BoundaryAfter(key)
}

// caller runs the router's operations as calls that block until they are answered or their context ends.
type caller struct {
	driver    *driver
	discovery *discovery
}

// waiter is a call together with the means to wait for it. Waiters are pooled, and have room for the operation of a get
// or a write, so that those allocate nothing here.
type waiter struct {
	call  router.Call
	get   router.GetOp
	write router.WriteOp
	// done is the call's Done, and sends on wake.
	done func(*router.Call)
	wake chan struct{}
}

var waiters = sync.Pool{New: func() any {
	wake := make(chan struct{}, 1)
	return &waiter{wake: wake, done: func(*router.Call) { wake <- struct{}{} }}
}}

// do runs an operation, which then holds its results.
func (c caller) do(ctx context.Context, op router.Op) error {
	w := waiters.Get().(*waiter)
	defer waiters.Put(w)
	return c.await(ctx, w, op)
}

// get is do for a GetOp, without an allocation. Any definite outcome is a result, not an error.
func (c caller) get(ctx context.Context, op router.GetOp) (*api.Result, error) {
	w := waiters.Get().(*waiter)
	defer waiters.Put(w)
	w.get = op
	err := c.await(ctx, w, &w.get)
	result := w.get.Result
	w.get = router.GetOp{}
	return result, err
}

// write is do for a WriteOp, without an allocation. Any definite outcome is a result, not an error.
func (c caller) write(ctx context.Context, op router.WriteOp) (*api.Result, error) {
	w := waiters.Get().(*waiter)
	defer waiters.Put(w)
	w.write = op
	w.write.Change.Fingerprint() // This is cached. Hashing a large value under the driver's mutex would hold up all other calls.
	err := c.await(ctx, w, &w.write)
	result := w.write.Result
	w.write = router.WriteOp{}
	return result, err
}

// await submits an operation, and returns once the dispatcher has let go of it.
func (c caller) await(ctx context.Context, w *waiter, op router.Op) error {
	if err := c.discovery.ready(ctx); err != nil {
		return err
	}
	w.call.Op = op
	w.call.Done = w.done
	c.driver.submit(&w.call)
	select {
	case <-w.wake:
	case <-ctx.Done():
		c.driver.cancel(ctx.Err(), &w.call)
		<-w.wake
	}
	err := w.call.Err
	w.call = router.Call{}
	return err
}
