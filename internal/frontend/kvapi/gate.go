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
	// maxReading is how many requests, of sizes not yet known, may be on their way in.
	maxReading = 4
	// readingTurn is how long a slow sender keeps its turn from others.
	readingTurn = time.Second
)

// Gated describes the KV service so that calls which carry values wait their turn, unread, while about limit bytes of
// such calls are unanswered. gRPC reads a unary call whole before any code sees it, so these are served as streams of
// one message, which on the wire is the same. gRPC gives those to no interceptor, so they go to intercept, if that is set.
func Gated(limit int64, intercept grpc.UnaryServerInterceptor) *grpc.ServiceDesc {
	g := &gate{reading: make(chan struct{}, maxReading), unanswered: flow.NewBudget(limit), intercept: intercept}
	service := api.KV_ServiceDesc
	service.Methods, service.Streams = nil, slices.Clone(service.Streams)
	for _, method := range api.KV_ServiceDesc.Methods {
		switch "/" + service.ServiceName + "/" + method.MethodName {
		case api.KV_Put_FullMethodName, api.KV_Txn_FullMethodName:
			service.Streams = append(service.Streams, grpc.StreamDesc{StreamName: method.MethodName, Handler: g.before(method.Handler)})
		default:
			service.Methods = append(service.Methods, method)
		}
	}
	return &service
}

type gate struct {
	reading    chan struct{}
	unanswered *flow.Budget
	intercept  grpc.UnaryServerInterceptor
}

func (g *gate) before(handle grpc.MethodHandler) grpc.StreamHandler {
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
	overdue := time.AfterFunc(readingTurn, release)
	return func() {
		overdue.Stop()
		release()
	}, nil
}
