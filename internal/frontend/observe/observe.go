// Package observe counts gRPC calls for shardctl top, and writes their lines of the audit log.
//
// Its interceptors stand outside all others, so they see the time that a call waits for admission, and every refusal of
// access that ends a call. Like package auth, it knows no front end's requests: a service describes them in a [FrontEnd].
// The Batch service, whose streams carry many calls, goes to the [Observer]'s Meter and Log itself.
//
//   - observe.go has the interceptors.
//   - web.go logs the refusals and the administrative calls on the HTTP port.
//   - call.go follows one call from its request to its end.
package observe

import (
	"context"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/shardd/shardd/internal/frontend/auth"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/monitor/activity"
)

// FrontEnd is how a gRPC service has its calls counted and logged.
type FrontEnd struct {
	Service *grpc.ServiceDesc
	// Describe says what a request of the service asks for.
	Describe func(request proto.Message) Request
}

// Request is what the observer needs to know of a request.
type Request struct {
	Kind Kind
	// Key is one of the keys that the request names, or the start of its range.
	Key []byte
	// Deleted is the ranges that the request deletes.
	Deleted []meta.Range
	// Summary, unless empty, is what the audit log says in place of an administrative request that may be very long.
	Summary string
	// Unfinished, unless nil, picks out the responses that only tell the caller to ask again.
	Unfinished func(response proto.Message) bool
}

// Kind says how a call is counted and logged. Its refusal is logged whatever its kind.
type Kind int

const (
	// Ignored is for a probe.
	Ignored Kind = iota
	// Data reads or writes keys. It is counted, and logged if it is slow.
	Data
	// Watch is counted, but not timed.
	Watch
	// Change is an administrative call, which is logged with its whole request. So that request must hold no key's value.
	Change
	// Inspection is an administrative call that changes nothing.
	Inspection
)

// Observer is a node's way to count and log calls.
type Observer struct {
	Meter *activity.Meter
	Log   *activity.Log
	// methods is by the full name of each method that a front end describes.
	methods map[string]*method
}

// method is a method that a front end describes.
type method struct {
	describe func(proto.Message) Request
	// streams says that the method has any number of responses.
	streams bool
}

// New makes an observer for the calls of some front ends.
func New(meter *activity.Meter, log *activity.Log, frontEnds ...FrontEnd) *Observer {
	o := &Observer{Meter: meter, Log: log, methods: map[string]*method{}}
	for _, frontEnd := range frontEnds {
		prefix := "/" + frontEnd.Service.ServiceName + "/"
		for _, unary := range frontEnd.Service.Methods {
			o.methods[prefix+unary.MethodName] = &method{describe: frontEnd.Describe}
		}
		for _, stream := range frontEnd.Service.Streams {
			o.methods[prefix+stream.StreamName] = &method{describe: frontEnd.Describe, streams: true}
		}
	}
	return o
}

// ServerOptions put the observer in front of all services of a gRPC server. They must come before any other interceptor.
func (o *Observer) ServerOptions() []grpc.ServerOption {
	return []grpc.ServerOption{grpc.ChainUnaryInterceptor(o.interceptUnary), grpc.ChainStreamInterceptor(o.interceptStream)}
}

// Wrap returns a service that also shows the observer those unary methods which it serves as streams. gRPC gives such
// calls to no interceptor.
func (o *Observer) Wrap(service *grpc.ServiceDesc) *grpc.ServiceDesc {
	wrapped := *service
	wrapped.Streams = slices.Clone(service.Streams)
	for i, desc := range service.Streams {
		if desc.ClientStreams || desc.ServerStreams {
			continue
		}
		info := &grpc.StreamServerInfo{FullMethod: "/" + service.ServiceName + "/" + desc.StreamName}
		wrapped.Streams[i].Handler = func(server any, stream grpc.ServerStream) error {
			return o.interceptStream(server, stream, info, desc.Handler)
		}
	}
	return &wrapped
}

func (o *Observer) interceptUnary(ctx context.Context, request any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	m := o.methods[info.FullMethod]
	if m == nil {
		response, err := handle(ctx, request)
		o.LogRefusal(ctx, info.FullMethod, err)
		return response, err
	}
	c := o.begin(ctx, info.FullMethod, m)
	c.received(request.(proto.Message))
	response, err := handle(ctx, request)
	if err == nil {
		c.responding(response.(proto.Message))
	}
	c.end(ctx, err)
	return response, err
}

func (o *Observer) interceptStream(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
	m := o.methods[info.FullMethod]
	if m == nil {
		err := handle(service, stream)
		o.LogRefusal(stream.Context(), info.FullMethod, err)
		return err
	}
	observed := &observedStream{ServerStream: stream, call: o.begin(stream.Context(), info.FullMethod, m)}
	err := handle(service, observed)
	observed.call.end(stream.Context(), err)
	return err
}

// LogRefusal logs the error with which a call has ended, if that is a refusal of access. The end of a relayed stream is left
// to the node that relays it, which passes the error on.
func (o *Observer) LogRefusal(ctx context.Context, method string, err error) {
	if isRefusal(err) && !auth.IsRelayed(ctx) {
		o.Log.Refused(auth.CallerOf(ctx), shortName(method), auth.ReasonOf(err))
	}
}

func isRefusal(err error) bool {
	code := status.Code(err)
	return code == codes.PermissionDenied || code == codes.Unauthenticated
}
