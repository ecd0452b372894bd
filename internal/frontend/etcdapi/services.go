package etcdapi

import (
	"cmp"
	"context"
	"iter"
	"slices"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/shardd/shardd/internal/frontend/auth"
	"github.com/shardd/shardd/internal/frontend/forward"
	"github.com/shardd/shardd/internal/frontend/observe"
)

// services is all that the package serves.
var services = []service{
	kvService, watchService, leaseService, clusterService, maintenanceService, authService,
}

// service is one of etcd's gRPC services.
type service struct {
	desc *grpc.ServiceDesc
	// server makes the value that implements it.
	server func(*Front) any
	// authorize asks for the rights that a request needs, as auth.FrontEnd.Authorize. On a stream of many requests it sees
	// each, and a denial ends the stream. A handler asks auth.Require for any right that must not have that effect, and for
	// one that the request does not show.
	authorize func(rights auth.Rights, request any) error
	// describe says how a request is counted and logged. Those on a stream of many requests are of the kind observe.Watch,
	// since the time between them is no wait.
	describe func(request proto.Message) observe.Request
	// carryValues has the full names of the unary methods whose requests may be large.
	carryValues []string
	// declined says, by a method's short name, what to do instead of calling it. Any user is told that.
	declined map[string]string
}

// methods lists the full names of the service's methods.
func (s service) methods() (names []string) {
	prefix := "/" + s.desc.ServiceName + "/"
	for _, method := range s.desc.Methods {
		names = append(names, prefix+method.MethodName)
	}
	for _, stream := range s.desc.Streams {
		names = append(names, prefix+stream.StreamName)
	}
	return names
}

// Rights tells package auth which rights the calls need.
func Rights() (frontEnds []auth.FrontEnd) {
	for _, s := range services {
		frontEnds = append(frontEnds, auth.FrontEnd{
			Methods: s.methods(), Authorize: s.authorize, RequestID: func(any) *string { return nil },
			DenialText: rpctypes.ErrorDesc(rpctypes.ErrGRPCPermissionDenied),
		})
	}
	return frontEnds
}

// Observed tells package observe what the calls do.
func Observed() (frontEnds []observe.FrontEnd) {
	for _, s := range services {
		frontEnds = append(frontEnds, observe.FrontEnd{Service: s.desc, Describe: s.describe})
	}
	return frontEnds
}

// Services yields each service, with its unary calls behind a gate, and the value that implements it.
func (f *Front) Services(gate *forward.Gate) iter.Seq2[*grpc.ServiceDesc, any] {
	return func(yield func(*grpc.ServiceDesc, any) bool) {
		for _, s := range services {
			if !yield(gate.Before(f.decline(s), s.carryValues...), s.server(f)) {
				return
			}
		}
	}
}

// decline describes a service whose declined methods answer with their advice, and read no request.
func (f *Front) decline(s service) *grpc.ServiceDesc {
	desc := *s.desc
	desc.Methods, desc.Streams = slices.Clone(desc.Methods), slices.Clone(desc.Streams)
	refuse := func(advice string) error { return cmp.Or(f.checkKind(), unimplemented(advice)) }
	for i, method := range desc.Methods {
		if advice := s.declined[method.MethodName]; advice != "" {
			desc.Methods[i].Handler = func(any, context.Context, func(any) error, grpc.UnaryServerInterceptor) (any, error) {
				return nil, refuse(advice)
			}
		}
	}
	for i, stream := range desc.Streams {
		if advice := s.declined[stream.StreamName]; advice != "" {
			desc.Streams[i].Handler = func(any, grpc.ServerStream) error { return refuse(advice) }
		}
	}
	return &desc
}
