package certs

import (
	"context"
	"errors"
	"net"
	"net/http"
	"sync"
)

var errNoCerts = errors.New("the node runs without --certs")

// ServeWeb serves both HTTP and HTTPS on one port, so that probes and scrapers need no certificate and admins can show one.
func (d *Dir) ServeWeb(server *http.Server, listener net.Listener) error {
	if d == nil {
		return server.Serve(listener)
	}
	server.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
		return context.WithValue(ctx, webConnKey{}, conn)
	}
	return server.Serve(webListener{Listener: listener, dir: d})
}

// WebCaller is who has sent a request to ServeWeb.
func WebCaller(r *http.Request) Caller {
	conn, ok := r.Context().Value(webConnKey{}).(*webConn)
	if !ok {
		return Caller{Err: errNoCerts}
	}
	accepted, _ := conn.accepted() // A request has been read from it.
	return (&verifier{dir: conn.dir, conn: accepted}).caller()
}

type webConnKey struct{}

// webListener makes each connection a webConn.
type webListener struct {
	net.Listener
	dir *Dir
}

func (l webListener) Accept() (net.Conn, error) {
	raw, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &webConn{Conn: raw, dir: l.dir, accepted: sync.OnceValues(func() (net.Conn, error) { return l.dir.accept(raw, "http/1.1") })}, nil
}

// webConn leaves its handshake to the first read, which has a deadline and holds up no other connection.
type webConn struct {
	net.Conn
	dir      *Dir
	accepted func() (net.Conn, error)
}

func (c *webConn) Read(into []byte) (int, error) {
	conn, err := c.accepted()
	if err != nil {
		return 0, err
	}
	return conn.Read(into)
}

func (c *webConn) Write(data []byte) (int, error) {
	conn, err := c.accepted()
	if err != nil {
		return 0, err
	}
	return conn.Write(data)
}
