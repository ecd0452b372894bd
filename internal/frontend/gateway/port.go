package gateway

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log"
	"math"
	"net"
	"net/http"
	"sync"
	"syscall"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/shardd/shardd/internal/certs"
)

const (
	// prefaceStart begins every connection of HTTP/2, and no request of HTTP/1 that is served here.
	prefaceStart = "PR"
	// pipeWindow is what a pipe buffers of each stream, and pipeBuffer what it moves at once.
	pipeWindow = 64 << 10
	pipeBuffer = 4 << 10
)

// Config is what a Gateway needs of its node.
type Config struct {
	// Security makes the handshake of each connection to the port.
	Security credentials.TransportCredentials
	// Pages serves the paths that are not etcd's JSON API.
	Pages http.Handler
	// Refused is told of each request from a caller without a valid certificate.
	Refused func(r *http.Request, caller certs.Caller)
	// HeaderTimeout is how long a caller has to send the headers of a request.
	HeaderTimeout time.Duration
	ErrorLog      *log.Logger
}

// Gateway takes the HTTP/1 connections from a gRPC server's port.
type Gateway struct {
	cfg  Config
	json *jsonAPI
	http *http.Server
	// visitors hands connections to the HTTP server, and pipes to the gRPC server.
	visitors, pipes *handoff
}

// New makes a gateway. The gRPC server must be given its ServerOption, and then be passed to Serve.
func New(cfg Config) *Gateway {
	g := &Gateway{cfg: cfg, json: newJSONAPI(visitorsPipe{}), visitors: newHandoff(), pipes: newHandoff()}
	routes := http.NewServeMux()
	routes.Handle("/v3/", g.json)
	routes.Handle("/v3beta/", g.json)
	routes.Handle("/", cfg.Pages)
	g.http = &http.Server{
		Handler: g.authenticate(routes), ReadHeaderTimeout: cfg.HeaderTimeout, MaxHeaderBytes: smallBytes, ErrorLog: cfg.ErrorLog,
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, visitorKey{}, conn)
		},
	}
	return g
}

// ServerOption secures a gRPC server's connections, and diverts those that speak HTTP/1.
func (g *Gateway) ServerOption() grpc.ServerOption {
	return grpc.Creds(sorter{TransportCredentials: g.cfg.Security, gateway: g})
}

// Serve returns once the gateway has been closed.
func (g *Gateway) Serve(server *grpc.Server) {
	var piping sync.WaitGroup
	piping.Go(func() { _ = server.Serve(g.pipes) })
	_ = g.http.Serve(g.visitors)
	piping.Wait()
}

// Close ends the HTTP connections. It must come before the gRPC server is stopped, which waits for them.
func (g *Gateway) Close() {
	_, _, _ = g.visitors.Close(), g.pipes.Close(), g.http.Close()
}

// authenticate refuses a caller without a valid certificate, before any of its body is read.
func (g *Gateway) authenticate(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if caller, _ := visitorOf(r.Context()).identity.(certs.Caller); caller.Err != nil {
			g.cfg.Refused(r, caller)
			g.json.refuse(w, r, status.Error(codes.Unauthenticated, caller.Err.Error()))
			return
		}
		next.ServeHTTP(w, r)
	})
}

// sorter is the credentials of the port. The handshake is where gRPC lets a connection be taken from it.
type sorter struct {
	credentials.TransportCredentials
	gateway *Gateway
}

func (s sorter) Clone() credentials.TransportCredentials { return s }

// ServerHandshake returns at once for a gRPC connection. It stays with any other until that is closed, because gRPC resets
// a connection's deadlines afterwards.
func (s sorter) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	if end, piped := raw.(*pipeEnd); piped {
		return end, end.visitor.identity, nil
	}
	secured, identity, err := s.TransportCredentials.ServerHandshake(raw)
	if err != nil {
		return nil, nil, err
	}
	conn, start, err := peek(secured)
	if err != nil {
		_ = secured.Close()
		return nil, nil, err
	}
	if string(start) == prefaceStart {
		return conn, identity, nil
	}
	_ = conn.SetDeadline(time.Time{})
	s.gateway.host(conn, identity)
	return nil, nil, credentials.ErrConnDispatched
}

// peek gives the first bytes of a connection, and a connection from which they have yet to be read. It does not wrap a bare
// TCP connection, since gRPC spares only those a read buffer while they are idle.
func peek(conn net.Conn) (whole net.Conn, start []byte, err error) {
	start = make([]byte, len(prefaceStart))
	tcp, bare := conn.(*net.TCPConn)
	if !bare {
		_, err = io.ReadFull(conn, start)
		return &rewound{Conn: conn, reader: io.MultiReader(bytes.NewReader(start), conn)}, start, err
	}
	socket, err := tcp.SyscallConn()
	if err != nil {
		return nil, nil, err
	}
	var n int
	var failure error
	err = socket.Read(func(fd uintptr) (done bool) {
		for failure = syscall.EINTR; errors.Is(failure, syscall.EINTR); {
			n, _, failure = syscall.Recvfrom(int(fd), start, syscall.MSG_PEEK)
		}
		return !errors.Is(failure, syscall.EAGAIN) && (n <= 0 || n == len(start))
	})
	if err == nil && n <= 0 {
		err = io.EOF
	}
	return conn, start, err
}

// rewound is a connection whose first bytes have been read and put back.
type rewound struct {
	net.Conn
	reader io.Reader
}

func (r *rewound) Read(into []byte) (int, error) { return r.reader.Read(into) }

// visitor is an HTTP connection.
type visitor struct {
	net.Conn
	identity credentials.AuthInfo
	// pipe carries its calls to the gRPC server. It connects at the first call.
	pipe   *grpc.ClientConn
	closed context.CancelFunc
}

type visitorKey struct{}

func visitorOf(ctx context.Context) *visitor { return ctx.Value(visitorKey{}).(*visitor) }

func (v *visitor) Close() error {
	defer v.closed()
	return v.Conn.Close()
}

// host has the HTTP server serve a connection, and returns once that is closed.
func (g *Gateway) host(conn net.Conn, identity credentials.AuthInfo) {
	open, closed := context.WithCancel(context.Background())
	v := &visitor{Conn: conn, identity: identity, closed: closed}
	defer v.Close()
	var err error
	v.pipe, err = grpc.NewClient("passthrough:///gateway",
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithDisableRetry(),
		grpc.WithStaticStreamWindowSize(pipeWindow), grpc.WithReadBufferSize(pipeBuffer), grpc.WithWriteBufferSize(pipeBuffer),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)),
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) {
			near, far := net.Pipe()
			return near, g.pipes.give(&pipeEnd{Conn: far, visitor: v})
		}))
	if err != nil {
		panic(err) // The target and the options are constant.
	}
	defer v.pipe.Close()
	if g.visitors.give(v) == nil {
		<-open.Done()
	}
}

// pipeEnd is the gRPC server's end of a visitor's pipe.
type pipeEnd struct {
	net.Conn
	visitor *visitor
}

// RemoteAddr is the very value that the visitor has, by which the port's listener finds the connection to admit.
func (p *pipeEnd) RemoteAddr() net.Addr { return p.visitor.RemoteAddr() }

// visitorsPipe sends each call over the pipe of the visitor in its context.
type visitorsPipe struct{}

func (visitorsPipe) Invoke(ctx context.Context, method string, request, response any, options ...grpc.CallOption) error {
	return visitorOf(ctx).pipe.Invoke(ctx, method, request, response, options...)
}

func (visitorsPipe) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, options ...grpc.CallOption) (grpc.ClientStream, error) {
	return visitorOf(ctx).pipe.NewStream(ctx, desc, method, options...)
}

// handoff is a listener for connections that exist already.
type handoff struct {
	conns chan net.Conn
	open  context.Context
	close context.CancelFunc
}

func newHandoff() *handoff {
	open, closed := context.WithCancel(context.Background())
	return &handoff{conns: make(chan net.Conn), open: open, close: closed}
}

// give waits until a connection has been accepted, or the listener closed.
func (h *handoff) give(conn net.Conn) error {
	select {
	case h.conns <- conn:
		return nil
	case <-h.open.Done():
		return net.ErrClosed
	}
}

func (h *handoff) Accept() (net.Conn, error) {
	select {
	case conn := <-h.conns:
		return conn, nil
	case <-h.open.Done():
		return nil, net.ErrClosed
	}
}

func (h *handoff) Close() error {
	h.close()
	return nil
}

func (h *handoff) Addr() net.Addr { return &net.UnixAddr{Net: "pipe", Name: "gateway"} }
