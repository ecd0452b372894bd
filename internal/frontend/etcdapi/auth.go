package etcdapi

import (
	"context"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/protobuf/proto"

	"github.com/shardd/shardd/internal/frontend/auth"
	"github.com/shardd/shardd/internal/frontend/observe"
	"github.com/shardd/shardd/internal/kv"
)

// authService has no rights to ask for, since it changes nothing and tells nothing. Its requests hold passwords, so they are
// not logged.
var authService = service{
	desc:      &pb.Auth_ServiceDesc,
	server:    func(f *Front) any { return &authServer{front: f} },
	authorize: func(auth.Rights, any) error { return nil },
	describe:  func(proto.Message) observe.Request { return observe.Request{Kind: observe.Ignored} },
	declined:  passwordMethods(),
}

// passwordMethods declines all but the two methods that authServer has.
func passwordMethods() map[string]string {
	declined := map[string]string{}
	for _, method := range pb.Auth_ServiceDesc.Methods {
		if name := method.MethodName; name != "Authenticate" && name != "AuthStatus" {
			declined[name] = "users have certificates from `shardctl certs`, and rights from `shardctl grant`"
		}
	}
	return declined
}

// authServer answers as an etcd whose authentication is off. shardd knows its users by their certificates.
type authServer struct {
	pb.UnimplementedAuthServer
	front *Front
}

// Authenticate gives the error on which etcd's clients go on without a token.
func (s *authServer) Authenticate(ctx context.Context, _ *pb.AuthenticateRequest) (*pb.AuthenticateResponse, error) {
	return once(ctx, s.front, func(context.Context, *kv.Conn) (*pb.AuthenticateResponse, error) {
		return nil, rpctypes.ErrGRPCAuthNotEnabled
	})
}

// AuthStatus says that passwords are off.
func (s *authServer) AuthStatus(ctx context.Context, _ *pb.AuthStatusRequest) (*pb.AuthStatusResponse, error) {
	return once(ctx, s.front, func(ctx context.Context, cluster *kv.Conn) (*pb.AuthStatusResponse, error) {
		header, err := s.front.freshHeader(ctx, cluster)
		return &pb.AuthStatusResponse{Header: header, AuthRevision: 1}, err
	})
}
