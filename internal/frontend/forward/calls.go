// Package forward has what the front ends share that make each call on the caller's behalf, through the node's own kv.Conn.
//
//   - calls.go: the timeouts of calls, and draining when the node stops
//   - gate.go: callers' turns, and the limit on the bytes of unanswered writes
//   - status.go: the gRPC code of each error
package forward

import (
	"context"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/rpc"
)

const (
	// DefaultTimeout bounds a call, or a step of a long call, for which the caller set no deadline.
	DefaultTimeout = 10 * time.Second
	// drainPause is the time that the last answers get to leave the process.
	drainPause = 10 * time.Millisecond
)

// Calls is the calls that a node is making for others.
type Calls struct {
	cluster func() (*kv.Conn, error)
	// running counts the calls in flight, apart from watches.
	running atomic.Int64
	// open ends at Drain.
	open  context.Context
	close context.CancelFunc
}

// NewCalls makes the calls of a node that gets its connection from cluster, whose errors go to callers as they are.
func NewCalls(cluster func() (*kv.Conn, error)) *Calls {
	c := &Calls{cluster: cluster}
	c.open, c.close = context.WithCancel(context.Background())
	return c
}

// Drain ends the watches and refuses further calls. It returns when the calls in flight have been answered, or ctx ends.
func (c *Calls) Drain(ctx context.Context) {
	c.close()
	for {
		if idle := c.running.Load() == 0; !flow.Sleep(ctx, drainPause) || idle {
			return
		}
	}
}

// Begin admits a call and returns the connection for it. Unless Begin fails, the caller must call End.
func (c *Calls) Begin() (*kv.Conn, error) {
	c.running.Add(1)
	cluster, err := c.cluster()
	if c.open.Err() != nil {
		err = ErrStopping
	}
	if err != nil {
		c.End()
	}
	return cluster, err
}

// End follows each Begin that has not failed.
func (c *Calls) End() { c.running.Add(-1) }

// UntilDrain derives the context of a watch, which ends at Drain with the cause ErrStopping.
func (c *Calls) UntilDrain(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	release := context.AfterFunc(c.open, func() { cancel(ErrStopping) })
	return ctx, func() {
		release()
		cancel(nil)
	}
}

// Once makes a call that has one step, within its timeout, and gives its error a gRPC status.
func Once[R any](ctx context.Context, c *Calls, toStatus func(error) error, call func(context.Context, *kv.Conn) (*R, error)) (*R, error) {
	cluster, err := c.Begin()
	if err != nil {
		return nil, err
	}
	defer c.End()
	ctx, cancel := context.WithTimeout(ctx, Timeout(ctx))
	defer cancel()
	response, err := call(ctx, cluster)
	if err != nil {
		return nil, toStatus(err)
	}
	return response, nil
}

// Timeout is how long the node waits for the cluster: a little less than the caller waits, so that the caller learns why.
func Timeout(ctx context.Context) time.Duration { return rpc.CallTimeout(ctx, DefaultTimeout) }

// Job is the context of a call that may take any time in all. It ends when one step takes longer than the timeout.
type Job struct {
	context.Context
	Stall *flow.StallTimer
}

// NewJob starts the first step of a job, whose Stall the caller must close.
func NewJob(ctx context.Context) *Job {
	ctx, stall := flow.WithStallTimer(ctx, Timeout(ctx), context.DeadlineExceeded)
	return &Job{ctx, stall}
}

// Err reports a stall as a timeout, since nobody cancelled the call.
func (j *Job) Err() error { return context.Cause(j.Context) }

// Step starts the timeout of the next step.
func (j *Job) Step() { j.Stall.Reset(Timeout(j)) }

// ErrStopping is the status of a call that comes after Drain, and of a watch that Drain ends.
var ErrStopping = status.Error(codes.Unavailable, "the node is stopping; call another")
