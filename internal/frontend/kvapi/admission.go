package kvapi

import (
	"context"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/flow"
)

const (
	// maxReading is how many requests may be read at once. Their sizes are not known until they have been read.
	maxReading = 4
	// readTimeout is how long a slow sender may occupy one of those places. Its request is still read afterwards.
	readTimeout = time.Second
)

// Gated returns a description of the KV service in which the calls that carry values wait, unread, while about limit bytes
// of such calls are unanswered. gRPC reads a unary call whole before any code sees it, so these calls are served as streams
// of one message, which is the same on the wire. gRPC gives streams to no unary interceptor, so the gate calls intercept
// itself, unless that is nil.
func Gated(limit int64, intercept grpc.UnaryServerInterceptor) *grpc.ServiceDesc {
	g := &gate{reading: make(chan struct{}, maxReading), unanswered: flow.NewBudget(limit), intercept: intercept}
	service := api.KV_ServiceDesc
	service.Methods, service.Streams = nil, slices.Clone(service.Streams)
	for _, method := range api.KV_ServiceDesc.Methods {
		switch "/" + service.ServiceName + "/" + method.MethodName {
		case api.KV_Put_FullMethodName, api.KV_Txn_FullMethodName:
			service.Streams = append(service.Streams, grpc.StreamDesc{StreamName: method.MethodName, Handler: g.wrap(method.Handler)})
		default:
			service.Methods = append(service.Methods, method)
		}
	}
	return &service
}

// gate is the admission control of Put and Txn.
type gate struct {
	// reading is a semaphore of maxReading places.
	reading chan struct{}
	// unanswered counts the bytes of the requests that have been read and not yet answered.
	unanswered *flow.Budget
	intercept  grpc.UnaryServerInterceptor
}

// wrap turns a unary handler into a stream handler that reads its request only once the gate lets it.
func (g *gate) wrap(handle grpc.MethodHandler) grpc.StreamHandler {
	return func(service any, stream grpc.ServerStream) error {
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
			return err
		}, g.intercept)
		if err != nil {
			return err
		}
		return stream.SendMsg(response)
	}
}

// enter waits until a request may be read. The caller calls leave when it has read the request.
func (g *gate) enter(ctx context.Context) (leave func(), err error) {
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
