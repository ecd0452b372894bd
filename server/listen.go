package server

import (
	"errors"
	"fmt"
	"net"
	"syscall"
)

// PortTakenError is the kind of ErrConfig that another address, or a later try, may cure.
type PortTakenError struct {
	Address string
	// Flag is the setting that chose the address.
	Flag string
}

func (e *PortTakenError) Error() string {
	return fmt.Sprintf("%s is in use; stop the program that listens there, or choose another port with %s", e.Address, e.Flag)
}

// Unwrap gives ErrConfig.
func (*PortTakenError) Unwrap() error { return ErrConfig }

// listeners are a node's two ports.
type listeners struct{ grpc, http net.Listener }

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
	return listeners{grpc: main, http: web}, nil
}

func bind(flag, address string) (net.Listener, error) {
	listener, err := net.Listen("tcp", address)
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, &PortTakenError{Address: address, Flag: flag}
	}
	if err != nil {
		return nil, refuse("%w; choose another address with %s", err, flag)
	}
	return listener, nil
}

func (l listeners) close() {
	_ = l.grpc.Close()
	_ = l.http.Close()
}
