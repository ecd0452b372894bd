package certs

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/meta"
)

const (
	// handshakeRecord is the first byte that a TLS client sends.
	handshakeRecord = 0x16
	// reviewEvery is how often a connection's certificate is judged again, and how long one that is refused stays open.
	reviewEvery = 5 * time.Second
)

var (
	errPlainCaller = errors.New("the node requires TLS, and the caller does not use it; give the caller a certificate, as with --certs")
	errAnonymous   = errors.New("the caller has shown no certificate, and the node requires one")
)

// Caller is who is at the other end of a connection to a node.
type Caller struct {
	User string
	Key  meta.Fingerprint
	// Err is set instead of User and Key if there is no valid certificate. Such a connection is kept only to tell the
	// caller why: a failed handshake cannot carry a cause, and often shows as no more than a broken pipe.
	Err error
	// Claimed is the name in the certificate, valid or not. It is only for logs.
	Claimed string
}

// AuthType implements credentials.AuthInfo.
func (Caller) AuthType() string { return "tls" }

// ServerCredentials give each of a gRPC server's connections a Caller as its AuthInfo. The server must heed its Err. A nil
// Dir gives those of a node without TLS.
//
// A caller that offers both HTTP/2 and HTTP/1.1, as no gRPC library does but most others do, gets the latter while
// prefersWeb says so.
func (d *Dir) ServerCredentials(prefersWeb func() bool) credentials.TransportCredentials {
	if d == nil {
		return insecure.NewCredentials()
	}
	return serving{TransportCredentials: credentials.NewTLS(nil), dir: d, prefersWeb: prefersWeb}
}

// serving is the gRPC credentials of the end that accepts.
type serving struct {
	credentials.TransportCredentials
	dir        *Dir
	prefersWeb func() bool
}

func (s serving) Clone() credentials.TransportCredentials { return s }

// ServerHandshake accepts any caller, and tells in its Caller whether the certificate is valid. A goroutine closes the
// connection once a valid certificate no longer is, or soon after an invalid one has been refused.
func (s serving) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	from := raw.RemoteAddr().String()
	protocols := []string{"h2", "http/1.1"}
	if s.prefersWeb() {
		slices.Reverse(protocols)
	}
	conn, err := s.dir.accept(raw, protocols...)
	if alert, ok := errors.AsType[*net.OpError](err); ok && alert.Op == "remote error" {
		s.dir.log.warn("a caller does not accept this node's certificate", err, "from", from)
	}
	if err != nil {
		return nil, nil, err
	}
	v := &verifier{dir: s.dir, conn: conn}
	caller := v.caller()
	open, closed := context.WithCancel(context.Background())
	go func() {
		defer raw.Close()
		if caller.Err != nil {
			flow.Sleep(open, reviewEvery) // Its calls are refused meanwhile, and logged.
		} else if refusal := s.dir.review(open, caller.Key, func() error { return v.caller().Err }); refusal != nil {
			s.dir.log.warn("closing a caller's connection", refusal, "user", caller.User, "from", from)
		}
	}()
	return reviewed{rawCloser: rawCloser{Conn: conn, raw: raw}, closed: closed}, caller, nil
}

// reviewed is a connection whose Close also ends the goroutine that reviews its certificate.
type reviewed struct {
	rawCloser
	closed context.CancelFunc
}

func (r reviewed) Close() error {
	r.closed()
	return r.rawCloser.Close()
}

// accept makes a TLS handshake if the caller begins one, and then gives a *tls.Conn. Otherwise it gives a plain
// connection.
func (d *Dir) accept(raw net.Conn, protocols ...string) (net.Conn, error) {
	first := make([]byte, 1)
	if _, err := io.ReadFull(raw, first); err != nil {
		return nil, err
	}
	whole := peeked{Conn: raw, reader: io.MultiReader(bytes.NewReader(first), raw)}
	if first[0] != handshakeRecord {
		return whole, nil
	}
	config := d.keyring(0).config(protocols...)
	config.ClientAuth = tls.RequestClientCert
	secured := tls.Server(whole, config)
	return secured, secured.Handshake()
}

// peeked is a connection whose first byte has been read and put back.
type peeked struct {
	net.Conn
	reader io.Reader
}

func (p peeked) Read(into []byte) (int, error) { return p.reader.Read(into) }

// verifier checks one connection's certificate. It keeps its verdict until the certificate expires or the files change.
type verifier struct {
	dir  *Dir
	conn net.Conn

	// verdict was reached with ring, and holds until until.
	verdict Caller
	ring    *keyring
	until   time.Time
}

// caller tells who is at the other end now, bars included.
func (v *verifier) caller() Caller {
	secured, ok := v.conn.(*tls.Conn)
	if !ok {
		return Caller{Err: errPlainCaller}
	}
	if ring := v.dir.keyring(staleAfter); ring != v.ring || time.Now().After(v.until) {
		v.ring = ring
		v.verify(secured.ConnectionState().PeerCertificates)
	}
	if err := v.dir.checkBar(v.verdict.User, v.verdict.Key); err != nil {
		return Caller{Err: err, Claimed: v.verdict.Claimed}
	}
	return v.verdict
}

func (v *verifier) verify(chain []*x509.Certificate) {
	v.verdict = Caller{Err: errAnonymous}
	if len(chain) == 0 {
		return
	}
	user := chain[0].Subject.CommonName
	v.verdict.Claimed = user
	v.until, v.verdict.Err = v.ring.verifyCaller(fmt.Sprintf("the certificate of %.64q", user), chain)
	if v.verdict.Err == nil {
		v.verdict.User, v.verdict.Key = user, fingerprintOf(chain[0])
	}
}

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
