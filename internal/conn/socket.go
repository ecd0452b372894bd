package conn

import (
	"errors"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/shardd/shardd/internal/rpc"
)

// socket is a connection that can tell a fault of certificates or versions, which no wait cures, from a node that is down.
type socket struct {
	*grpc.ClientConn
	distrust atomic.Pointer[error]
}

func (d *dialer) dial(address string) (*socket, error) {
	s := &socket{}
	var err error
	if s.ClientConn, err = rpc.Dial(address, d.certs.DialOption(func(cause error) { s.distrust.Store(&cause) })); err != nil {
		return nil, err
	}
	return s, nil
}

// refusal says why one end does not accept the other, if that is why a call has failed.
func (s *socket) refusal(failure error) error {
	if cause := s.distrust.Load(); cause != nil && failure != nil {
		return *cause
	}
	if status.Code(failure) == codes.Unauthenticated {
		return errors.New(status.Convert(failure).Message())
	}
	return rpc.ProtocolRefusal(failure)
}
