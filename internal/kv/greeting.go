package kv

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/rpc"
)

// memberGrace is how long the other addresses get once a node that is no member has answered.
const memberGrace = 100 * time.Millisecond

// greeting is the outcome of a Hello: the answer and the connection that it came on, or an error.
type greeting struct {
	address string
	socket  *socket
	hello   *api.HelloResponse
	err     error
	// refused says that err is a fault of certificates or versions.
	refused bool
	// took is how long connecting and the Hello took together.
	took time.Duration
}

func (g greeting) close() {
	if g.socket != nil {
		g.socket.Close()
	}
}

// roll is the outcome of greeting several addresses at once.
type roll struct {
	// best is the answer of the node that is furthest into membership, if any has answered.
	best     greeting
	failures []greeting
	// refusal is a fault of certificates or versions that is reason enough to give up.
	refusal error
}

func (r roll) final() bool { return r.best.hello != nil || r.refusal != nil }
func (r roll) close()      { r.best.close() }

// explain says why no node has answered. Of a name that does not resolve, nobody can tell whether its node runs.
func (r roll) explain(cause error) error {
	var lookups, dials []string
	for _, g := range r.failures {
		if _, unresolved := errors.AsType[*rpc.LookupError](g.err); unresolved {
			lookups = append(lookups, g.err.Error())
		} else {
			dials = append(dials, fmt.Sprintf("%s [%v]", g.address, g.err))
		}
	}
	list := func(items []string) string {
		return strings.Join(slices.Compact(slices.Sorted(slices.Values(items))), ", ")
	}
	const checkNames = "check the names in the endpoints, and the name servers"
	switch {
	case len(lookups) == 0:
		return fmt.Errorf("%w: no node answered at %s (%w); start one, as with shardd dev, or correct the endpoints",
			ErrUnavailable, list(dials), cause)
	case len(dials) == 0:
		return fmt.Errorf("%w: %s, so no node could be asked (%w); %s", ErrUnavailable, list(lookups), cause, checkNames)
	default:
		return fmt.Errorf("%w: %s, and no node answered at %s (%w); %s", ErrUnavailable, list(lookups), list(dials), cause, checkNames)
	}
}

// greetAll returns at the first answer from a member, or soon after that of any other node.
func (c *Conn) greetAll(ctx context.Context, addresses []string) (r roll) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	refusals := map[string]error{}
	for g := range c.greetEach(ctx, addresses) {
		switch {
		case g.err != nil:
			r.failures = append(r.failures, g)
			if g.refused {
				refusals[g.address] = errRefused(g.address, g.err)
			}
		case g.hello.Phase == api.HelloResponse_MEMBER && r.best.hello.GetPhase() != g.hello.Phase:
			r.best, g = g, r.best
			cancel()
		case r.best.hello == nil || g.hello.Phase > r.best.hello.Phase:
			r.best, g = g, r.best
			time.AfterFunc(memberGrace, cancel)
		}
		g.close()
	}
	// Certificates and versions that have worked are not given up on for one node's sake.
	if len(refusals) > 0 && (!c.joined.Load() || 2*len(refusals) > len(addresses)) {
		r.refusal = refusals[slices.Min(slices.Collect(maps.Keys(refusals)))]
	}
	return r
}

// greetEach greets every address that each host:port stands for, all at once. The caller takes and closes every greeting.
func (c *Conn) greetEach(ctx context.Context, addresses []string) <-chan greeting {
	greetings := make(chan greeting)
	var pending sync.WaitGroup
	for _, address := range addresses {
		pending.Go(func() {
			resolved := c.dialer.names.Resolve(ctx, address)
			for _, ipAndPort := range resolved.Addresses {
				pending.Go(func() { greetings <- c.greetAt(ctx, address, ipAndPort) })
			}
			if resolved.Err != nil {
				greetings <- greeting{address: address, err: resolved.Err}
			}
		})
	}
	go func() {
		pending.Wait()
		close(greetings)
	}()
	return greetings
}

func (c *Conn) greetAt(ctx context.Context, address, ipAndPort string) greeting {
	g, began := greeting{address: address}, time.Now()
	if g.socket, g.err = c.dialer.dial(ipAndPort); g.err != nil {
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
		g.hello, g.took = hello, time.Since(began)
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
