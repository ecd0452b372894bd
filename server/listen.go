package server

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"syscall"
	"time"

	"github.com/shardd/shardd/internal/frontend/admission"
)

// probeTimeout bounds a connection to one of this machine's own ports.
const probeTimeout = time.Second

// PortTakenError says that a node cannot have its port. It is an ErrConfig if another program listens there.
type PortTakenError struct {
	Address string
	// Flag is the setting that chose the address.
	Flag string
	// Lingering says that nothing listens there. A connection holds the port, as in TIME-WAIT, so a later try may succeed.
	Lingering bool
}

func (e *PortTakenError) Error() string {
	if e.Lingering {
		return fmt.Sprintf("%s is in use, probably by a connection that is open or has just closed; "+
			"try again in a minute, or choose another port with %s", e.Address, e.Flag)
	}
	return fmt.Sprintf("%s is in use; stop the program that listens there, or choose another port with %s", e.Address, e.Flag)
}

// Unwrap gives ErrConfig, unless the port may come free by itself.
func (e *PortTakenError) Unwrap() error {
	if e.Lingering {
		return nil
	}
	return ErrConfig
}

// listeners are a node's two ports.
type listeners struct{ grpc, http *admission.Listener }

// listen binds both ports, and limits the connections on each.
func listen(cfg Config) (listeners, error) {
	address, err := cfg.listenAddress()
	if err != nil {
		return listeners{}, err
	}
	main, err := bind("--listen", address.String())
	if err != nil {
		return listeners{}, err
	}
	web, err := bind("--http", cfg.httpAddress(*address))
	if err != nil {
		_ = main.Close()
		return listeners{}, err
	}
	files := cfg.fileBudget()
	return listeners{grpc: admission.Limit(main, files.GRPC, cfg.Logger), http: admission.Limit(web, files.HTTP, cfg.Logger)}, nil
}

// bind listens on an address. Its errors tell what to do, and name the flag that chose the address.
func bind(flag, address string) (net.Listener, error) {
	listener, err := net.Listen("tcp", address)
	switch {
	case err == nil:
		return listener, nil
	case errors.Is(err, syscall.EADDRINUSE):
		return nil, &PortTakenError{Address: address, Flag: flag, Lingering: !hasListener(address)}
	case errors.Is(err, fs.ErrPermission):
		return nil, refuse("%w; choose another address with %s", err, flag)
	default:
		return nil, errNotUp(flag, err)
	}
}

// hasListener reports whether something accepts connections at an address that this node could not bind.
func hasListener(address string) bool {
	conn, err := net.DialTimeout("tcp", address, probeTimeout)
	if err == nil {
		_ = conn.Close()
	}
	return err == nil
}

// errNotUp is the error for a name that does not resolve, or an address that the machine does not have. At boot either may
// cure itself, so this is not an ErrConfig.
func errNotUp(flag string, cause error) error {
	return fmt.Errorf("%w; try again once the network is up, or choose another address with %s", cause, flag)
}

func (l listeners) close() {
	_ = l.grpc.Close()
	_ = l.http.Close()
}
