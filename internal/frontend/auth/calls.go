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

// User is who has made one call.
type User struct {
	Name string
	// Key is that of their certificate.
	Key  meta.Fingerprint
	gate *Gate
	// session is the last that a stream's writes have named, and ownSession what stands for it.
	session, ownSession []byte
}

type userKey struct{}

// UserOf is nil on a node without certificates, and for a node's calls to itself.
func UserOf(ctx context.Context) *User {
	user, _ := ctx.Value(userKey{}).(*User)
	return user
}

// IsNode reports whether a caller may be believed if it says that it is a node. Without certificates, anyone is.
func (u *User) IsNode() bool { return u == nil || u.Name == meta.NodeUser }

func (u *User) barred() bool { return u.gate.book.View().Record.Bars(u.Key) }

// rights is none for a barred certificate, whose connection may be another node's or not yet closed.
func (u *User) rights() rights {
	if u.barred() {
		return rights{user: u.Name}
	}
	return u.gate.rightsOf(u.Name)
}

// ServerOptions put TLS and the gate before all of a gRPC server. A server has only one tap, so this one goes on to next.
func (g *Gate) ServerOptions(next tap.ServerInHandle) []grpc.ServerOption {
	if g.certs == nil {
		return []grpc.ServerOption{grpc.InTapHandle(next)}
	}
	both := func(ctx context.Context, call *tap.Info) (context.Context, error) {
		ctx, err := g.admit(ctx, call)
		if err != nil {
			return ctx, err
		}
		return next(ctx, call)
	}
	return []grpc.ServerOption{
		g.certs.ServerOption(), grpc.InTapHandle(both), grpc.ChainUnaryInterceptor(guardUnary), grpc.ChainStreamInterceptor(guardStream),
	}
}

// Interceptor is for unary methods that are served in such a way that the server's own do not see them. It may be nil.
func (g *Gate) Interceptor() grpc.UnaryServerInterceptor {
	if g.certs == nil {
		return nil
	}
	return guardUnary
}

// admit runs before any of a call's messages is read.
func (g *Gate) admit(ctx context.Context, call *tap.Info) (context.Context, error) {
	caller := certs.Caller{Err: errors.New("the connection has had no handshake")}
	if from, ok := grpcpeer.FromContext(ctx); ok {
		if known, ok := from.AuthInfo.(certs.Caller); ok {
			caller = known
		}
	}
	if caller.Err != nil {
		return ctx, status.Error(codes.Unauthenticated, caller.Err.Error())
	}
	user := &User{Name: caller.User, Key: caller.Key, gate: g}
	if relayed := call.Header.Get(rpc.UserKey); user.IsNode() && len(relayed) > 0 {
		user.Name, user.Key = relayed[0], meta.Fingerprint(strings.Join(call.Header.Get(rpc.FingerprintKey), ""))
	}
	return context.WithValue(ctx, userKey{}, user), user.mayCall(call.FullMethodName, nil)
}

func guardUnary(ctx context.Context, request any, call *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	if err := UserOf(ctx).receive(ctx, call.FullMethod, request); err != nil {
		return nil, err
	}
	return handle(ctx, request)
}

func (u *User) receive(ctx context.Context, method string, request any) error {
	u.ownRequestID(request)
	return u.mayCallNow(ctx, method, request)
}

func guardStream(service any, stream grpc.ServerStream, call *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
	if methods[call.FullMethod] != grantees {
		if err := UserOf(stream.Context()).mayCallNow(stream.Context(), call.FullMethod, nil); err != nil {
			return err
		}
		return handle(service, stream)
	}
	ctx, end := context.WithCancelCause(stream.Context())
	guarded := &guardedStream{ServerStream: stream, ctx: ctx, end: end, user: UserOf(ctx), method: call.FullMethod}
	defer guarded.watching.Wait()
	defer end(nil)
	err := handle(service, guarded)
	if revoked := context.Cause(ctx); err != nil && status.Code(revoked) == codes.PermissionDenied {
		return revoked
	}
	return err
}

// guardedStream is a scan or a watch, which ends when its user loses the right. An admin's stream is left to finish:
// it may be changing something, and a denial would say that it had not.
type guardedStream struct {
	grpc.ServerStream
	ctx      context.Context
	end      context.CancelCauseFunc
	user     *User
	method   string
	request  any
	watching sync.WaitGroup
}

func (s *guardedStream) Context() context.Context { return s.ctx }

func (s *guardedStream) RecvMsg(request any) error {
	if err := s.ServerStream.RecvMsg(request); err != nil {
		return err
	}
	err := s.user.receive(s.ctx, s.method, request)
	if err == nil {
		s.request = request
		s.watching.Go(s.endWhenRevoked)
	}
	return err
}

func (s *guardedStream) SendMsg(response any) error {
	if err := s.user.mayCallNow(s.ctx, s.method, s.request); err != nil {
		return err
	}
	return s.ServerStream.SendMsg(response)
}

func (s *guardedStream) endWhenRevoked() {
	for {
		view := s.user.gate.book.View()
		if err := s.user.mayCall(s.method, s.request); err != nil {
			s.end(err)
		}
		select {
		case <-view.Outdated:
		case <-s.ctx.Done():
			return
		}
	}
}
