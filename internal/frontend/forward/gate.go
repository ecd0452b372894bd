package forward

import (
	"context"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/frontend/admission"
	"github.com/shardd/shardd/internal/frontend/auth"
)

const (
	// maxReading is how many requests may be read at once. Their sizes are not known until they have been read.
	maxReading = 4
	// readTimeout is how long a slow sender may occupy one of those places. Its request is still read afterwards.
	readTimeout = time.Second
)

// NewGate makes a gate that holds about limit bytes of unanswered calls. gRPC gives streams to no unary interceptor, so the
// gate calls intercept itself for the calls that it serves as streams, unless that is nil.
func NewGate(limit int64, intercept grpc.UnaryServerInterceptor) *Gate {
	return &Gate{
		shares: admission.NewShares(limit), reading: make(chan struct{}, maxReading), unanswered: flow.NewBudget(limit), intercept: intercept,
	}
}

// Before returns a description of a service in which unary calls take their turns by user and connection. Those that carry
// values, which are given by their full names, wait unread, and also while the gate's limit is reached.
//
// gRPC reads a unary call whole before any code sees it, so these calls are served as streams of one message, which is the
// same on the wire.
func (g *Gate) Before(open *grpc.ServiceDesc, carryValues ...string) *grpc.ServiceDesc {
	service := *open
	service.Methods, service.Streams = nil, slices.Clone(service.Streams)
	for _, method := range open.Methods {
		if slices.Contains(carryValues, "/"+service.ServiceName+"/"+method.MethodName) {
			service.Streams = append(service.Streams, grpc.StreamDesc{StreamName: method.MethodName, Handler: g.wrap(method.Handler)})
		} else {
			service.Methods = append(service.Methods, grpc.MethodDesc{MethodName: method.MethodName, Handler: g.inTurn(method.Handler)})
		}
	}
	return &service
}

// Gate is the admission control of the calls that have one answer.
type Gate struct {
	// shares orders the calls. Their memory is not its concern, since they are not read yet or are small.
	shares *admission.Shares
	// reading is a semaphore of maxReading places.
	reading chan struct{}
	// unanswered counts the bytes of the requests that have been read and not yet answered.
	unanswered *flow.Budget
	intercept  grpc.UnaryServerInterceptor
}

// turn is a call's admission by its connection's share.
type turn struct {
	share  *admission.Share
	ticket admission.Ticket
	work   int64
}

// awaitTurn admits a call. One that carries values is guessed to be as large as its connection's last.
func (g *Gate) awaitTurn(ctx context.Context, carriesValues bool) (t turn, err error) {
	caller := auth.CallerOf(ctx)
	t = turn{share: g.shares.Join(caller.User, caller.Address), work: admission.CallWeight}
	if carriesValues {
		t.work = max(t.work, t.share.LastWork.Load())
	}
	if t.ticket, err = t.share.Admit(ctx, admission.Cost{Work: t.work}); err != nil {
		t.share.Leave()
		return t, status.FromContextError(err).Err()
	}
	return t, nil
}

// weigh replaces the guess, once the request has been read.
func (t *turn) weigh(bytes int64) {
	work := bytes + admission.CallWeight
	t.share.LastWork.Store(work)
	if work != t.work {
		t.share.Correct(t.ticket, work-t.work)
		t.work = work
	}
}

func (t *turn) end() {
	t.share.Release(t.ticket, admission.Cost{Work: t.work})
	t.share.Leave()
}

// inTurn makes a unary handler wait for its turn.
func (g *Gate) inTurn(handle grpc.MethodHandler) grpc.MethodHandler {
	return func(service any, ctx context.Context, decode func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) {
		t, err := g.awaitTurn(ctx, false)
		if err != nil {
			return nil, err
		}
		defer t.end()
		return handle(service, ctx, decode, intercept)
	}
}

// wrap turns a unary handler into a stream handler that reads its request only once the gate lets it.
func (g *Gate) wrap(handle grpc.MethodHandler) grpc.StreamHandler {
	return func(service any, stream grpc.ServerStream) error {
		t, err := g.awaitTurn(stream.Context(), true)
		if err != nil {
			return err
		}
		defer t.end()
		var size int64
		defer func() { g.unanswered.Give(size) }()
		response, err := handle(service, stream.Context(), func(request any) error {
			leave, err := g.enter(stream.Context())
			if err != nil {
				return status.FromContextError(err).Err()
			}
			defer leave()
			err = stream.RecvMsg(request)
			size = int64(proto.Size(request.(proto.Message)))
			g.unanswered.Take(size)
			t.weigh(size)
			return err
		}, g.intercept)
		if err != nil {
			return err
		}
		return stream.SendMsg(response)
	}
}

// enter waits until a request may be read. The caller calls leave when it has read the request.
func (g *Gate) enter(ctx context.Context) (leave func(), err error) {
	select {
	case g.reading <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	release := sync.OnceFunc(func() { <-g.reading })
	if err := g.unanswered.Wait(ctx); err != nil {
		release()
		return nil, err
	}
	overdue := time.AfterFunc(readTimeout, release)
	return func() {
		overdue.Stop()
		release()
	}, nil
}
