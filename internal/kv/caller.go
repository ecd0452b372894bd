package kv

import (
	"context"
	"sync"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/router"
)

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
