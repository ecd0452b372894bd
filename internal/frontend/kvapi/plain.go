// Package kvapi serves shardd.v1.KV, the calls for languages that have no routing client. The node makes each call
// on the caller's behalf, through the same machinery as the Go client.
//
// All callers share one connection, so nothing that one of them sends may change how it treats the others.
package kvapi

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/rpc"
)

// defaultTimeout bounds a call, or a step of a long one, for which the caller set no deadline.
const defaultTimeout = 10 * time.Second

// Service implements api.KVServer.
type Service struct {
	api.UnimplementedKVServer
	cluster func() (*kv.Conn, error)
	calls   atomic.Int64
	// open ends at Drain.
	open  context.Context
	close context.CancelFunc
}

// New makes a service that gets its connection from cluster, whose errors go to callers as they are.
func New(cluster func() (*kv.Conn, error)) *Service {
	s := &Service{cluster: cluster}
	s.open, s.close = context.WithCancel(context.Background())
	return s
}

// forward makes a call that has one step, and gives its error a status.
func forward[R any](ctx context.Context, s *Service, call func(context.Context, *kv.Conn) (*R, error)) (*R, error) {
	cluster, err := s.begin()
	if err != nil {
		return nil, err
	}
	defer s.end()
	ctx, cancel := context.WithTimeout(ctx, patience(ctx))
	defer cancel()
	response, err := call(ctx, cluster)
	if err != nil {
		return nil, toStatus(err)
	}
	return response, nil
}

// patience is how long the node waits for the cluster.
func patience(ctx context.Context) time.Duration { return rpc.Patience(ctx, defaultTimeout) }

// job is the context of a call that may take any time. It ends when one step has used up the node's patience.
type job struct {
	context.Context
	cancel context.CancelCauseFunc
	stall  *time.Timer
}

func newJob(ctx context.Context) *job {
	j := &job{}
	j.Context, j.cancel = context.WithCancelCause(ctx)
	j.stall = time.AfterFunc(patience(ctx), func() { j.cancel(context.DeadlineExceeded) })
	return j
}

// Err reports a stall as a timeout, since nobody cancelled the call.
func (j *job) Err() error { return context.Cause(j.Context) }

// step starts the time for the next step.
func (j *job) step() { j.stall.Reset(patience(j)) }

// pause stops the time until the next step, while it is the caller who is slow.
func (j *job) pause() { j.stall.Stop() }

func (j *job) end() {
	j.pause()
	j.cancel(nil)
}
