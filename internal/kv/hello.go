package kv

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/certs"
	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/rpc"
)

const (
	// helloTimeout is how long a node that is connected has to answer, on top of the time that connecting took.
	helloTimeout = time.Second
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
	c.workers.Go(c.rediscover)
	return c, nil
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
	var joining greeting
	for !c.joined.Load() {
		g, err := c.reach(ctx)
		if err != nil && ctx.Err() != nil && joining.hello != nil {
			return c.errJoining(ctx, joining)
		}
		if err != nil {
			return err
		}
		g.close()
		if g.hello.Phase == api.HelloResponse_UNINITIALISED {
			return ErrNotInitialised
		}
		if g.hello.Phase != api.HelloResponse_JOINING {
			continue
		}
		c.lost.Raise() // A member at another endpoint may be slower than memberGrace.
		if joining = g; !flow.Sleep(ctx, helloPause) {
			return c.errJoining(ctx, joining)
		}
	}
	return nil
}

func (c *Conn) errJoining(ctx context.Context, g greeting) error {
	return fmt.Errorf("%w: the node at %s %s (%w); check its --join addresses and its log",
		ErrUnavailable, g.address, g.hello.NotJoined, c.cause(ctx))
}

// cause is why a context from bound has ended.
func (c *Conn) cause(ctx context.Context) error {
	if c.life.Err() != nil {
		return ErrClosed
	}
	return ctx.Err()
}

// rediscover asks the endpoints for the list of nodes whenever one cannot be reached, as a new client would: every node
// that this one knows may have been replaced. It hears all of them out, since the quickest may be cut off from the rest.
func (c *Conn) rediscover() {
	var rounds sync.WaitGroup
	defer rounds.Wait()
	for number := 0; ; number++ {
		select {
		case <-c.lost:
		case <-c.life.Done():
			return
		}
		rounds.Go(func() {
			ctx, cancel := context.WithTimeout(c.life, roundTimeout(number))
			defer cancel()
			for g := range c.greetEach(ctx, c.dialer.anyAddresses("")) {
				g.close()
			}
		})
		flow.Sleep(c.life, roundInterval)
	}
}

// reach finds a node that answers: an endpoint if possible, or else another node. The caller closes the greeting.
func (c *Conn) reach(ctx context.Context) (greeting, error) {
	var widened atomic.Bool
	round := func(ctx context.Context) roll {
		if widened.Swap(true) {
			return c.greetAll(ctx, c.dialer.anyAddresses(""))
		}
		return c.greetAll(ctx, c.dialer.endpoints)
	}
	var failed roll
	for {
		r := inRounds(ctx, round)
		if r.best.hello != nil {
			return r.best, nil
		}
		if r.refusal != nil {
			kind := ErrPermission
			if errors.Is(r.refusal, rpc.ErrProtocol) {
				kind = ErrUnavailable
			}
			return greeting{}, fmt.Errorf("%w: %w", kind, r.refusal)
		}
		if ctx.Err() == nil || failed.failures == nil { // A round that was cut short says less than the one before.
			failed = r
		}
		if !flow.Sleep(ctx, helloPause) {
			return greeting{}, failed.explain(c.cause(ctx))
		}
	}
}
