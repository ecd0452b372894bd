package kv

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/router"
)

// Change is what a write does to its key. Write copies the value.
type Change = router.Change

// waiter is a call together with the means to wait for it.
type waiter struct {
	call router.Call
	wake chan struct{}
	done func(*router.Call)
}

var waiters = sync.Pool{New: func() any {
	wake := make(chan struct{}, 1)
	return &waiter{wake: wake, done: func(*router.Call) { wake <- struct{}{} }}
}}

// Get reads a key. An absent one is ErrNotFound.
func (c *Conn) Get(ctx context.Context, key string) (*api.Result, error) {
	return c.onKey(ctx, "get", &router.Call{Kind: router.Get, Key: key}, 0)
}

// GetSystem is Get in the system shard.
func (c *Conn) GetSystem(ctx context.Context, key string) (*api.Result, error) {
	return c.onKey(ctx, "get", &router.Call{Kind: router.Get, Key: key, System: true}, 0)
}

// Write changes a key at most once. Any outcome but OK is an error, which comes with the result.
func (c *Conn) Write(ctx context.Context, key string, change Change) (*api.Result, error) {
	return c.WriteAbove(ctx, key, change, 0)
}

// WriteAbove is Write at a revision above one that the caller has observed.
func (c *Conn) WriteAbove(ctx context.Context, key string, change Change, observed meta.Revision) (*api.Result, error) {
	return c.onKey(ctx, verbs[change.Kind], &router.Call{Kind: router.Write, Key: key, Change: change}, observed)
}

// WriteSystem is Write in the system shard.
func (c *Conn) WriteSystem(ctx context.Context, key string, change Change) (*api.Result, error) {
	return c.onKey(ctx, verbs[change.Kind], &router.Call{Kind: router.Write, Key: key, Change: change, System: true}, 0)
}

var verbs = [...]string{api.Write_PUT: "put", api.Write_DELETE: "delete", api.Write_ADD: "add to", api.Write_RENEW: "renew", api.Write_TRANSACT: "commit at"}

// Split makes each key the start of a shard. Failing after some are done is ErrUnknownOutcome.
func (c *Conn) Split(ctx context.Context, keys []string) error {
	for _, key := range keys {
		if err := CheckKey(key); err != nil {
			return &keyError{"split at", key, err}
		}
	}
	if len(keys) == 0 {
		return nil
	}
	keys = slices.Compact(slices.Sorted(slices.Values(keys)))
	if _, err := c.do(ctx, &router.Call{Kind: router.Split, Keys: keys}); err != nil {
		return fmt.Errorf("split: %w", err)
	}
	return nil
}

// Merge returns once no shard starts at key. The two that meet there must be on the same nodes.
func (c *Conn) Merge(ctx context.Context, key string) error {
	_, err := c.do(ctx, &router.Call{Kind: router.Merge, Key: key})
	return err
}

// Move returns once the shard has a replica on one node and none on the other.
func (c *Conn) Move(ctx context.Context, shard meta.Descriptor, from, to meta.NodeID) error {
	_, err := c.do(ctx, &router.Call{Kind: router.Move, Handover: &router.Handover{Shard: shard, From: from, To: to}})
	return err
}

// Transfer returns once a node leads the shard.
func (c *Conn) Transfer(ctx context.Context, shard meta.Descriptor, to meta.NodeID) error {
	_, err := c.do(ctx, &router.Call{Kind: router.Transfer, Handover: &router.Handover{Shard: shard, To: to}})
	return err
}

// Check compares the replicas of the shard that holds a key, or of the system shard.
func (c *Conn) Check(ctx context.Context, key string, system bool) (*api.Checked, error) {
	call := &router.Call{Kind: router.Check, Key: key, System: system}
	_, err := c.do(ctx, call)
	return call.Checked, err
}

func (c *Conn) onKey(ctx context.Context, verb string, call *router.Call, observed meta.Revision) (*api.Result, error) {
	err := checkLimits(call)
	// A renewal gets no revision. A lock renews in the background, where nobody would hear of a false one.
	if err == nil && call.Kind == router.Write && call.Change.Kind != api.Write_RENEW {
		err = c.precedeWrite(ctx, call.Key, observed)
	}
	if err != nil {
		return nil, &keyError{verb, call.Key, err}
	}
	// A frame may still be on its way out when a cancelled call returns.
	call.Change.Value = bytes.Clone(call.Change.Value)
	result, err := c.do(ctx, call)
	if err == nil {
		err = outcomeError(result)
	}
	if err != nil {
		return result, &keyError{verb, call.Key, err}
	}
	return result, nil
}

func checkLimits(call *router.Call) error {
	if err := CheckKey(call.Key); err != nil {
		return err
	}
	if revision := call.Change.IfRevision; revision != nil && *revision < 0 {
		return fmt.Errorf("%w: revision %d is negative; 0 means absent", ErrInvalid, *revision)
	}
	return meta.CheckValue(len(call.Change.Value))
}

// do runs a copy of a call to its end, and gives the call its Results and Page.
func (c *Conn) do(ctx context.Context, call *router.Call) (*api.Result, error) {
	if err := c.begin(ctx); err != nil {
		return nil, err
	}
	call.Change.Fingerprint() // Hashing a large value under the lock would hold up all other calls.
	w := waiters.Get().(*waiter)
	w.call = *call
	w.call.Done = w.done
	c.submit(&w.call)
	select {
	case <-w.wake:
	case <-ctx.Done():
		c.cancel(ctx.Err(), &w.call)
		<-w.wake
	}
	result, err := w.call.Result, w.call.Err
	call.Results, call.Page, call.Checked, w.call = w.call.Results, w.call.Page, w.call.Checked, router.Call{}
	waiters.Put(w)
	return result, err
}

// begin checks that a call can be made at all.
func (c *Conn) begin(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return fmt.Errorf("%w: nothing was sent (%w)", ErrUnavailable, err)
	}
	if c.joined.Load() {
		return nil
	}
	return c.awaitCluster(ctx)
}

// RunCoordinatorTask starts a node's errand, and does not wait for it.
func (c *Conn) RunCoordinatorTask(errand *meta.CoordinatorTask, done func(*api.Result)) {
	c.submit(&router.Call{Kind: router.Coordinate, Task: errand, Done: func(call *router.Call) { done(call.Result) }})
}
