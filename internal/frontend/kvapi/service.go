// Package kvapi serves shardd.v1.KV, the calls for languages that have no routing client. The node makes each call
// on the caller's behalf, through package kv, as the Go client would.
//
// All callers share one kv.Conn, so nothing that one of them sends may change how the Conn treats the others.
//
//   - service.go: the timeouts of calls, draining when the node stops, and the gRPC code of each error
//   - keys.go: the methods that have one step
//   - ranges.go: scans, deletions of ranges and watches, and cutting long answers into messages
//   - admission.go: callers' turns, and the limit on the bytes of unanswered writes
//   - rights.go: the rights that each request needs
//   - observed.go: how each request is counted and logged
package kvapi

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/rpc"
)

const (
	// defaultTimeout bounds a call, or a step of a long call, for which the caller set no deadline.
	defaultTimeout = 10 * time.Second
	// drainPause is the time that the last answers get to leave the process.
	drainPause = 10 * time.Millisecond
)

// Service implements api.KVServer.
type Service struct {
	api.UnimplementedKVServer
	cluster func() (*kv.Conn, error)
	// calls counts the calls in flight, apart from watches.
	calls atomic.Int64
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

// Drain ends the watches and refuses further calls. It returns when the calls in flight have been answered, or ctx ends.
func (s *Service) Drain(ctx context.Context) {
	s.close()
	for {
		if idle := s.calls.Load() == 0; !flow.Sleep(ctx, drainPause) || idle {
			return
		}
	}
}

// begin admits a call and returns the connection for it. Unless begin fails, the caller must call end.
func (s *Service) begin() (*kv.Conn, error) {
	s.calls.Add(1)
	cluster, err := s.cluster()
	if s.open.Err() != nil {
		err = errStopping
	}
	if err != nil {
		s.end()
	}
	return cluster, err
}

func (s *Service) end() { s.calls.Add(-1) }

// forward makes a call that has one step, within its timeout, and gives its error a gRPC status.
func forward[R any](ctx context.Context, s *Service, call func(context.Context, *kv.Conn) (*R, error)) (*R, error) {
	cluster, err := s.begin()
	if err != nil {
		return nil, err
	}
	defer s.end()
	ctx, cancel := context.WithTimeout(ctx, timeout(ctx))
	defer cancel()
	response, err := call(ctx, cluster)
	if err != nil {
		return nil, toStatus(err)
	}
	return response, nil
}

// timeout is how long the node waits for the cluster: a little less than the caller waits, so that the caller learns why.
func timeout(ctx context.Context) time.Duration { return rpc.CallTimeout(ctx, defaultTimeout) }

// job is the context of a call that may take any time in all. It ends when one step takes longer than the timeout.
type job struct {
	context.Context
	stall *flow.StallTimer
}

func newJob(ctx context.Context) *job {
	ctx, stall := flow.WithStallTimer(ctx, timeout(ctx), context.DeadlineExceeded)
	return &job{ctx, stall}
}

// Err reports a stall as a timeout, since nobody cancelled the call.
func (j *job) Err() error { return context.Cause(j.Context) }

// step starts the timeout of the next step.
func (j *job) step() { j.stall.Reset(timeout(j)) }

var errStopping = status.Error(codes.Unavailable, "the node is stopping; call another")

// diskFullMark begins the message of a write that a full disk has refused. gRPC libraries and proxies give the same code
// for a message that is too large, which may be the answer to a write that was applied.
const diskFullMark = "disk full: "

// toStatus gives an error the gRPC code that kv.proto documents.
func toStatus(err error) error {
	code := codes.Unknown
	switch {
	case errors.Is(err, kv.ErrTooOld):
		code = codes.Aborted
	case errors.Is(err, kv.ErrUnknownOutcome):
	case errors.Is(err, kv.ErrNotFound):
		code = codes.NotFound
	case errors.Is(err, kv.ErrConditionFailed), errors.Is(err, kv.ErrCannotAdd):
		code = codes.FailedPrecondition
	case errors.Is(err, kv.ErrInvalid), errors.Is(err, kv.ErrTooLarge):
		code = codes.InvalidArgument
	case errors.Is(err, kv.ErrCompacted):
		code = codes.OutOfRange
	case errors.Is(err, kv.ErrNoSpace):
		return status.Error(codes.ResourceExhausted, diskFullMark+err.Error())
	case errors.Is(err, kv.ErrUnavailable):
		code = codes.Unavailable
	}
	return status.Error(code, err.Error())
}

// overAllSendings corrects the status of a write that has a request id. Unavailable would say that the write was not
// applied, but this call knows only about itself, and the caller may have sent the same id before.
func overAllSendings(err error, requestID string) error {
	if requestID != "" && status.Code(err) == codes.Unavailable {
		return status.Errorf(codes.Unknown, "this sending failed (%s), but another with its request id may have been applied; send it again",
			status.Convert(err).Message())
	}
	return err
}
