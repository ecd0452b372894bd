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

// socket is a connection that can tell a node that refuses it, for its certificate, its version or lack of room, from one
// that is down.
type socket struct {
	*grpc.ClientConn
	watchdog *rpc.Watchdog
	distrust atomic.Pointer[error]
}

// dial takes an ip:port.
func (d *dialer) dial(address string) (*socket, error) {
	s := &socket{watchdog: rpc.NewWatchdog()}
	security := d.certs.DialOption(func(cause error) { s.distrust.Store(&cause) })
	var err error
	if s.ClientConn, err = rpc.Dial(address, security, s.watchdog.DialOption(dialTCP), rpc.ConnectTimeout(longestRound)); err != nil {
		return nil, err
	}
	return s, nil
}

func dialTCP(ctx context.Context, address string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "tcp", address)
}

// refusal says why one end does not accept the other, if that is why a call has failed.
func (s *socket) refusal(failure error) error {
	if cause := s.distrust.Load(); cause != nil && failure != nil {
		return *cause
	}
	if status.Code(failure) == codes.Unauthenticated {
		return errors.New(status.Convert(failure).Message())
	}
	return cmp.Or(rpc.ProtocolRefusal(failure), rpc.FullRefusal(failure))
}
