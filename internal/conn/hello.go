package conn

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/certs"
	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/rpc"
)

const (
	helloTimeout = time.Second
	// memberGrace is how long the other addresses get once a node that is no member has answered.
	memberGrace = 100 * time.Millisecond
	// helloPause separates the rounds of Hello while no answer will do.
	helloPause = 50 * time.Millisecond
)

// Dial connects to the cluster that the endpoints (host:port) belong to, trying until one answers or ctx ends.
// The cluster need not be initialised yet. Without a directory of certificates it uses no TLS.
func Dial(ctx context.Context, endpoints []string, certsDir string) (*Conn, error) {
	if len(endpoints) == 0 {
		return nil, fmt.Errorf("%w: no endpoints: give the host:port of at least one node", ErrInvalid)
	}
	for _, endpoint := range endpoints {
		_, port, _ := net.SplitHostPort(endpoint)
		if _, err := strconv.ParseUint(port, 10, 16); err != nil {
			return nil, fmt.Errorf("%w: endpoint %q is not host:port, such as 127.0.0.1:7400", ErrInvalid, endpoint)
		}
	}
	dir, err := certs.Open(certsDir)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	c := newConn(newDialer(slices.Clone(endpoints), Home{}, dir))
	g, err := c.reach(ctx)
	if err != nil {
		c.Close()
		return nil, err
	}
	g.close()
	return c, nil
}

// greeting is the outcome of a Hello: the answer and the connection that it came on, or an error.
type greeting struct {
	address string
	socket  *socket
	hello   *api.HelloResponse
	err     error
	// refused says that err is a fault of certificates or versions.
	refused bool
}

func (g greeting) close() {
	if g.socket != nil {
		g.socket.Close()
	}
}

// awaitCluster returns once a member has answered. It waits for nodes that are joining, but not for init.
func (c *Conn) awaitCluster(caller context.Context) error {
	ctx, cancel := c.bound(caller)
	defer cancel()
	select {
	case c.greeting <- struct{}{}:
		defer func() { <-c.greeting }()
	case <-ctx.Done():
		return fmt.Errorf("%w: no member of the cluster has answered (%w)", ErrUnavailable, c.cause(ctx))
	}
	for !c.joined.Load() {
		g, err := c.reach(ctx)
		if err != nil {
			return err
		}
		g.close()
		if g.hello.Phase == api.HelloResponse_UNINITIALISED {
			return ErrNotInitialised
		}
		if g.hello.Phase == api.HelloResponse_JOINING && !flow.Sleep(ctx, helloPause) {
			return fmt.Errorf("%w: the node at %s has not joined its cluster yet (%w); check its --join addresses and its log",
				ErrUnavailable, g.address, c.cause(ctx))
		}
	}
	return nil
}

// cause is why a context from bound has ended.
func (c *Conn) cause(ctx context.Context) error {
	if c.life.Err() != nil {
		return ErrClosed
	}
	return ctx.Err()
}

// reach finds a node that answers: an endpoint if possible, or else another node. The caller closes the greeting.
func (c *Conn) reach(ctx context.Context) (greeting, error) {
	var failures []string
	for addresses := c.dialer.endpoints; ; addresses = c.dialer.anyAddresses("") {
		g, failed, refusals := c.greetAll(ctx, addresses)
		if g.hello != nil {
			return g, nil
		}
		// Certificates and versions that have worked are not given up on for one node's sake.
		if len(refusals) > 0 && (!c.joined.Load() || 2*len(refusals) > len(addresses)) {
			kind := ErrPermission
			if errors.Is(refusals[0], rpc.ErrProtocol) {
				kind = ErrUnavailable
			}
			return greeting{}, fmt.Errorf("%w: %w", kind, refusals[0])
		}
		if ctx.Err() == nil || failures == nil { // A round that was cut short says less than the one before.
			failures = failed
		}
		if !flow.Sleep(ctx, helloPause) {
			return greeting{}, fmt.Errorf("%w: no node answered at %s (%w); start one, as with shardd dev, or correct the endpoints",
				ErrUnavailable, strings.Join(failures, ", "), c.cause(ctx))
		}
	}
}

// greetAll returns the answer of the node that is furthest into membership, and describes each failure.
func (c *Conn) greetAll(ctx context.Context, addresses []string) (best greeting, failures []string, refusals []error) {
	ctx, cancel := context.WithTimeout(ctx, helloTimeout)
	defer cancel()
	greetings := make(chan greeting)
	for _, address := range addresses {
		go func() { greetings <- c.greet(ctx, address) }()
	}
	for range addresses {
		g := <-greetings
		switch {
		case g.err != nil:
			failures = append(failures, fmt.Sprintf("%s [%v]", g.address, g.err))
			if g.refused {
				refusals = append(refusals, errRefused(g.address, g.err))
			}
		case g.hello.Phase == api.HelloResponse_MEMBER && best.hello.GetPhase() != g.hello.Phase:
			best, g = g, best
			cancel()
		case best.hello == nil || g.hello.Phase > best.hello.Phase:
			best, g = g, best
			defer time.AfterFunc(memberGrace, cancel).Stop()
		}
		g.close()
	}
	slices.Sort(failures)
	return best, failures, refusals
}

func (c *Conn) greet(ctx context.Context, address string) greeting {
	g := greeting{address: address}
	if g.socket, g.err = c.dialer.dial(address); g.err != nil {
		return g
	}
	ctx = metadata.AppendToOutgoingContext(ctx, rpc.ProtocolKey, rpc.StatedProtocol())
	hello, err := api.NewAdminClient(g.socket).Hello(ctx, &api.HelloRequest{})
	switch code, refusal := status.Code(err), g.socket.refusal(err); {
	case refusal != nil:
		g.err, g.refused = refusal, true
	case code == codes.DeadlineExceeded || code == codes.Canceled:
		g.err = errors.New("silent")
	case code == codes.Unavailable && answersHTTP(err):
		g.err = errors.New("an HTTP port; a node's own is by default 100 lower")
	case code == codes.Unavailable:
		g.err = errors.New(rootCause(err))
	case err != nil:
		g.err = errors.New("not a shardd node")
	case !c.accept(hello):
		g.err = errors.New("not a member of this cluster")
	default:
		g.hello = hello
	}
	return g
}

// answersHTTP knows a web server, without TLS or with it, by the words of gRPC and of TLS, which give no other sign.
func answersHTTP(err error) bool {
	return strings.Contains(err.Error(), "HTTP/1.1 header") || strings.Contains(err.Error(), "no application protocol")
}

// accept learns from a Hello. The first member to answer settles which cluster is meant; after that only its members count.
func (c *Conn) accept(hello *api.HelloResponse) bool {
	if hello.Phase != api.HelloResponse_MEMBER {
		return !c.joined.Load()
	}
	if !c.dialer.adopt(hello.ClusterId) {
		return false
	}
	c.dialer.learn(hello.Nodes)
	c.lock()
	defer c.unlock()
	c.dispatcher.LearnNodes(hello.Nodes)
	c.joined.Store(true)
	return true
}
