package kv

import (
	"cmp"
	"context"
	"errors"
	"net"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/shardd/shardd/internal/rpc"
)

// socket is a gRPC connection that can tell a node that is down from a node that refuses the client, for its
// certificate, its version or lack of room.
type socket struct {
	*grpc.ClientConn
	watchdog *rpc.Watchdog
	// distrust is why the TLS handshake failed, if a certificate was at fault.
	distrust atomic.Pointer[error]
}

// dial makes a socket to an ip:port. The socket connects at its first call.
func (d *dialer) dial(address string) (*socket, error) {
	s := &socket{watchdog: rpc.NewWatchdog()}
	security := d.home.Certs.DialOption(func(cause error) { s.distrust.Store(&cause) })
	var err error
	s.ClientConn, err = rpc.Dial(address, security, s.watchdog.DialOption(dialTCP), rpc.ConnectTimeout(longestRound))
	if err != nil {
		return nil, err
	}
	return s, nil
}

func dialTCP(ctx context.Context, address string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "tcp", address)
}

// refusal returns why one end does not accept the other, if a call has failed for such a reason, and otherwise nil.
func (s *socket) refusal(failure error) error {
	if cause := s.distrust.Load(); cause != nil && failure != nil {
		return *cause
	}
	if status.Code(failure) == codes.Unauthenticated {
		return errors.New(status.Convert(failure).Message())
	}
	return cmp.Or(rpc.ProtocolRefusal(failure), rpc.FullRefusal(failure))
}
