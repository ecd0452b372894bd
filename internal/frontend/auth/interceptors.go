package auth

import (
	"context"
	"errors"
	"strings"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	grpcpeer "google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/tap"

	"github.com/shardd/shardd/internal/certs"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/rpc"
)

// User is the authenticated caller of one call.
type User struct {
	Name string
	// Key is the fingerprint of the user's certificate.
	Key  meta.Fingerprint
	gate *Gate
}

// User gives the holder of a certificate that has been verified.
func (g *Gate) User(name string, key meta.Fingerprint) *User {
	return &User{Name: name, Key: key, gate: g}
}

type userKey struct{}

// UserOf gives the caller of a gRPC call. It is nil on a node without certificates, and for a node's calls to itself.
func UserOf(ctx context.Context) *User {
	user, _ := ctx.Value(userKey{}).(*User)
	return user
}

// IsNode reports whether a caller may be believed if it says that it is a node. Without certificates, anyone is.
func (u *User) IsNode() bool { return u == nil || u.Name == meta.NodeUser }

func (u *User) barred() bool { return u.gate.book.View().Record.Bars(u.Key) }

// Rights gives what the user may do now. A barred certificate has no rights, which matters while its connection is still
// open, and when another node relays its stream.
func (u *User) Rights() Rights {
	if u.barred() {
		return Rights{user: u.Name}
	}
	return u.gate.rightsOf(u.Name)
}

// ServerOptions put the gate in front of all services of a gRPC server, which must have the credentials of the node's
// certificates. A server can have only one tap, so the gate's tap goes on to next. No interceptor sees a call that the tap
// turns away, so refused is told of those.
func (g *Gate) ServerOptions(next tap.ServerInHandle, refused func(ctx context.Context, method string, err error)) []grpc.ServerOption {
	if g.certs == nil {
		return []grpc.ServerOption{grpc.InTapHandle(next)}
	}
	both := func(ctx context.Context, call *tap.Info) (context.Context, error) {
		ctx, err := g.authenticate(ctx, call)
		if err != nil {
			refused(ctx, call.FullMethodName, err)
			return ctx, err
		}
		return next(ctx, call)
	}
	return []grpc.ServerOption{
		grpc.InTapHandle(both), grpc.ChainUnaryInterceptor(authorizeUnary), grpc.ChainStreamInterceptor(authorizeStream),
	}
}

// Interceptor authorizes the unary methods that are served as streams, which the server's unary interceptors do not see.
// It is nil on a node without certificates.
func (g *Gate) Interceptor() grpc.UnaryServerInterceptor {
	if g.certs == nil {
		return nil
	}
	return authorizeUnary
}

// authenticate puts a call's User in its context, and refuses a method that the user may never call. It runs before any of
// the call's messages is read. A node that relays a stream names the user on whose behalf it calls.
func (g *Gate) authenticate(ctx context.Context, call *tap.Info) (context.Context, error) {
	caller := certs.Caller{Err: errors.New("the connection has had no handshake")}
	if from, ok := grpcpeer.FromContext(ctx); ok {
		if known, ok := from.AuthInfo.(certs.Caller); ok {
			caller = known
		}
	}
	if caller.Err != nil {
		return ctx, status.Error(codes.Unauthenticated, caller.Err.Error())
	}
	user := g.User(caller.User, caller.Key)
	if relayed := call.Header.Get(rpc.UserKey); user.IsNode() && len(relayed) > 0 {
		user = g.User(relayed[0], meta.Fingerprint(strings.Join(call.Header.Get(rpc.FingerprintKey), "")))
	}
	return context.WithValue(ctx, userKey{}, user), user.mayCall(g.ruleFor(call.FullMethodName), nil)
}

func authorizeUnary(ctx context.Context, request any, call *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	user := UserOf(ctx)
	if err := user.receive(ctx, user.gate.ruleFor(call.FullMethod), request); err != nil {
		return nil, err
	}
	return handle(ctx, request)
}

// receive authorizes a request that has just been read. It also prefixes the request's id with the user's name, so that
// a user who guesses another's id can neither be given that write's result nor forestall the write.
func (u *User) receive(ctx context.Context, rule rule, request any) error {
	if rule.frontEnd != nil {
		if id := rule.frontEnd.RequestID(request); id != nil && *id != "" {
			*id = u.Name + "\x00" + *id
		}
	}
	return u.mayCallNow(ctx, rule, request)
}

// authorizeStream checks most streams once, at their start. A front end's stream is checked for as long as it runs.
func authorizeStream(service any, stream grpc.ServerStream, call *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
	user := UserOf(stream.Context())
	rule := user.gate.ruleFor(call.FullMethod)
	if rule.audience != grantees {
		if err := user.mayCallNow(stream.Context(), rule, nil); err != nil {
			return err
		}
		return handle(service, stream)
	}
	if call.IsClientStream {
		return handle(service, &conversation{ServerStream: stream, user: user, rule: rule})
	}
	ctx, end := context.WithCancelCause(stream.Context())
	revocable := &revocableStream{ServerStream: stream, ctx: ctx, end: end, user: user, rule: rule}
	defer revocable.watching.Wait()
	defer end(nil)
	err := handle(service, revocable)
	if revoked := context.Cause(ctx); err != nil && status.Code(revoked) == codes.PermissionDenied {
		return revoked
	}
	return err
}

// conversation is a stream of many requests, each of which is authorized as it comes. Only its handler knows which
// responses belong to which request, so the handler asks [Require] before it sends any key.
type conversation struct {
	grpc.ServerStream
	user *User
	rule rule
}

func (c *conversation) RecvMsg(request any) error {
	if err := c.ServerStream.RecvMsg(request); err != nil {
		return err
	}
	return c.user.receive(c.Context(), c.rule, request)
}

// Require is for the handler of a front end's call that needs rights which its request does not show, or that needs them
// again later. It gives need the caller's present rights, and returns nil or a gRPC status.
func Require(ctx context.Context, need func(Rights) error) error {
	user := UserOf(ctx)
	if user == nil {
		return nil
	}
	method, _ := grpc.Method(ctx)
	rule := user.gate.ruleFor(method)
	if err := user.mayCallNow(ctx, rule, nil); err != nil {
		return err
	}
	return rule.refuse(need(user.Rights()))
}

// revocableStream is a scan or a watch, which ends when its user loses the right. An admin's stream is instead left to
// finish: it may be changing something, and a denial would tell the caller that nothing had changed.
type revocableStream struct {
	grpc.ServerStream
	ctx      context.Context
	end      context.CancelCauseFunc
	user     *User
	rule     rule
	request  any
	watching sync.WaitGroup
}

func (s *revocableStream) Context() context.Context { return s.ctx }

func (s *revocableStream) RecvMsg(request any) error {
	if err := s.ServerStream.RecvMsg(request); err != nil {
		return err
	}
	err := s.user.receive(s.ctx, s.rule, request)
	if err == nil {
		s.request = request
		s.watching.Go(s.endWhenRevoked)
	}
	return err
}

func (s *revocableStream) SendMsg(response any) error {
	if err := s.user.mayCallNow(s.ctx, s.rule, s.request); err != nil {
		return err
	}
	return s.ServerStream.SendMsg(response)
}

// endWhenRevoked authorizes the request anew at each change of the record, so that an idle stream ends too.
func (s *revocableStream) endWhenRevoked() {
	for range s.user.gate.book.Views(s.ctx) {
		if err := s.user.mayCall(s.rule, s.request); err != nil {
			s.end(err)
		}
	}
}
