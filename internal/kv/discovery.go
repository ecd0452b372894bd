package kv

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/rpc"
)

// handshakePause separates the rounds of handshakes while no answer will do.
const handshakePause = 50 * time.Millisecond

// discovery finds nodes that answer. From their handshakes it learns the cluster's id and the addresses of the members,
// which it passes on to the dialer and the dispatcher.
type discovery struct {
	life   *lifetime
	dialer *dialer
	driver *driver

	// joined says that the cluster's id is known. Until then, callers take turns to ask for it, by holding joinTurn.
	joined   atomic.Bool
	joinTurn chan struct{}
	// stale is raised when a node cannot be reached, which suggests that the list of nodes is out of date.
	stale flow.Signal
}

// ready returns once a call can be made: ctx has not ended, and some member of the cluster has answered a handshake.
func (d *discovery) ready(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return fmt.Errorf("%w: nothing was sent (%w)", ErrUnavailable, err)
	}
	if d.joined.Load() {
		return nil
	}
	return d.awaitCluster(ctx)
}

// awaitCluster returns once a member has answered. It waits for nodes that are joining, but not for init.
func (d *discovery) awaitCluster(caller context.Context) error {
	ctx, cancel := d.life.bind(caller)
	defer cancel()
	select {
	case d.joinTurn <- struct{}{}:
		defer func() { <-d.joinTurn }()
	case <-ctx.Done():
		return fmt.Errorf("%w: no member of the cluster has answered (%w)", ErrUnavailable, d.life.cause(ctx))
	}
	var joining handshake
	for !d.joined.Load() {
		h, err := d.findNode(ctx)
		if err != nil && ctx.Err() != nil && joining.hello != nil {
			return errJoining(joining, d.life.cause(ctx))
		}
		if err != nil {
			return err
		}
		h.close()
		if h.hello.Phase == api.HelloResponse_UNINITIALISED {
			return ErrNotInitialised
		}
		if h.hello.Phase == api.HelloResponse_JOINING {
			joining = h
			d.stale.Raise() // A member at another endpoint may be slower than memberGrace.
			if !flow.Sleep(ctx, handshakePause) {
				return errJoining(joining, d.life.cause(ctx))
			}
		}
	}
	return nil
}

func errJoining(h handshake, cause error) error {
	return fmt.Errorf("%w: the node at %s %s (%w); check its --join addresses and its log",
		ErrUnavailable, h.address, h.hello.NotJoined, cause)
}

// refreshNodes runs until Close. Whenever a node cannot be reached, it asks the endpoints for the list of nodes, as a new
// client would, because every node that this client knows may have been replaced. It waits for all the answers, since
// the quickest node may be cut off from the rest.
func (d *discovery) refreshNodes() {
	var rounds sync.WaitGroup
	defer rounds.Wait()
	for number := 0; ; number++ {
		select {
		case <-d.stale:
		case <-d.life.ctx.Done():
			return
		}
		rounds.Go(func() {
			ctx, cancel := context.WithTimeout(d.life.ctx, roundTimeout(number))
			defer cancel()
			for h := range d.handshakeEach(ctx, d.dialer.anyAddresses("")) {
				h.close()
			}
		})
		flow.Sleep(d.life.ctx, roundInterval)
	}
}

// findNode finds a node that answers: an endpoint if possible, or else another node. The caller closes the handshake.
func (d *discovery) findNode(ctx context.Context) (handshake, error) {
	var triedEndpoints atomic.Bool
	round := func(ctx context.Context) handshakeRound {
		if triedEndpoints.Swap(true) {
			return d.handshakeBest(ctx, d.dialer.anyAddresses(""))
		}
		return d.handshakeBest(ctx, d.dialer.endpoints)
	}
	var failed handshakeRound
	for {
		r := dialInRounds(ctx, round)
		switch {
		case r.best.hello != nil:
			return r.best, nil
		case errors.Is(r.refusal, rpc.ErrProtocol):
			return handshake{}, fmt.Errorf("%w: %w", ErrUnavailable, r.refusal)
		case r.refusal != nil:
			return handshake{}, fmt.Errorf("%w: %w", ErrPermission, r.refusal)
		case ctx.Err() == nil || failed.failures == nil: // A round that was cut short says less than the one before.
			failed = r
		}
		if !flow.Sleep(ctx, handshakePause) {
			return handshake{}, failed.explain(d.life.cause(ctx))
		}
	}
}

// memberGrace is how long the other addresses get to answer, once a node that is not a member has answered.
const memberGrace = 100 * time.Millisecond

var errNotMember = errors.New("not a member of this cluster")

// handshake is the outcome of calling Hello at an address: the answer and the connection that it came on, or an error.
type handshake struct {
	address string
	socket  *socket
	hello   *api.HelloResponse
	err     error
	// refused says that the two ends do not accept each other, for their certificates, their versions or lack of room.
	refused bool
	// took is how long connecting and the Hello took together.
	took time.Duration
}

func (h handshake) close() {
	if h.socket != nil {
		h.socket.Close()
	}
}

// handshakeRound is the outcome of handshakes with several addresses at once.
type handshakeRound struct {
	// best is the answer of the node that is closest to being a member, if any node has answered.
	best     handshake
	failures []handshake
	// refusal is a fault of certificates or versions that is reason enough to give up.
	refusal error
}

func (r handshakeRound) final() bool { return r.best.hello != nil || r.refusal != nil }
func (r handshakeRound) close()      { r.best.close() }

// explain says why no node has answered. Names that do not resolve are listed apart, since their nodes may well be running.
func (r handshakeRound) explain(cause error) error {
	var lookups, dials []string
	for _, h := range r.failures {
		if _, unresolved := errors.AsType[*rpc.LookupError](h.err); unresolved {
			lookups = append(lookups, h.err.Error())
		} else {
			dials = append(dials, fmt.Sprintf("%s [%v]", h.address, h.err))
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

// handshakeBest tries all the addresses at once. It returns at the first answer from a member, or memberGrace after the
// answer of any other node.
func (d *discovery) handshakeBest(ctx context.Context, addresses []string) (r handshakeRound) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	refusals := map[string]error{}
	for h := range d.handshakeEach(ctx, addresses) {
		switch {
		case h.err != nil:
			r.failures = append(r.failures, h)
			if h.refused {
				refusals[h.address] = errRefused(h.address, h.err)
			}
		case h.hello.Phase == api.HelloResponse_MEMBER && r.best.hello.GetPhase() != h.hello.Phase:
			r.best, h = h, r.best // The one that is displaced is closed below.
			cancel()
		case r.best.hello == nil || h.hello.Phase > r.best.hello.Phase:
			r.best, h = h, r.best
			time.AfterFunc(memberGrace, cancel)
		}
		h.close()
	}
	// Once this client's certificate and version have been accepted, only a refusal by most addresses makes it give up.
	if len(refusals) > 0 && (!d.joined.Load() || 2*len(refusals) > len(addresses)) {
		r.refusal = refusals[slices.Min(slices.Collect(maps.Keys(refusals)))]
	}
	return r
}

// handshakeEach tries every IP address that each host:port stands for, all at once. The caller must receive and close
// every handshake.
func (d *discovery) handshakeEach(ctx context.Context, addresses []string) <-chan handshake {
	handshakes := make(chan handshake)
	var pending sync.WaitGroup
	for _, address := range addresses {
		pending.Go(func() {
			resolved := d.dialer.names.Resolve(ctx, address)
			for _, ipAndPort := range resolved.Addresses {
				pending.Go(func() { handshakes <- d.handshakeAt(ctx, address, ipAndPort) })
			}
			if resolved.Err != nil {
				handshakes <- handshake{address: address, err: resolved.Err}
			}
		})
	}
	go func() {
		pending.Wait()
		close(handshakes)
	}()
	return handshakes
}

// handshakeAt calls Hello at one of the IP addresses of an address, and puts any failure in a few words for the user.
func (d *discovery) handshakeAt(ctx context.Context, address, ipAndPort string) handshake {
	h, began := handshake{address: address}, time.Now()
	h.socket, h.err = d.dialer.dial(ipAndPort)
	if h.err != nil {
		return h
	}
	ctx = metadata.AppendToOutgoingContext(ctx, rpc.ProtocolKey, rpc.StatedProtocol())
	hello, err := api.NewAdminClient(h.socket).Hello(ctx, &api.HelloRequest{})
	switch code, refusal := status.Code(err), h.socket.refusal(err); {
	case refusal != nil:
		h.err = refusal
		h.refused = true
	case code == codes.DeadlineExceeded || code == codes.Canceled:
		h.err = errors.New("silent")
	case code == codes.Unavailable && answersHTTP(err):
		h.err = errors.New("an HTTP port; a node's own is by default 100 lower")
	case code == codes.Unavailable:
		h.err = errors.New(rootCause(err))
	case err != nil:
		h.err = errors.New("not a shardd node")
	default:
		h.err = d.accept(hello)
	}
	if h.err == nil {
		h.hello = hello
		h.took = time.Since(began)
	}
	return h
}

// answersHTTP recognises a web server, with or without TLS, by the text of the error. gRPC and TLS give no other sign.
func answersHTTP(err error) bool {
	return strings.Contains(err.Error(), "HTTP/1.1 header") || strings.Contains(err.Error(), "no application protocol")
}

// accept learns the list of nodes from an answer to Hello. The first member to answer decides which cluster is meant,
// and from then on the answer of any node outside that cluster is an error.
func (d *discovery) accept(hello *api.HelloResponse) error {
	if hello.Phase != api.HelloResponse_MEMBER {
		if d.joined.Load() {
			return errNotMember
		}
		return nil
	}
	if d.dialer.adopt(hello.ClusterId) != hello.ClusterId {
		return errNotMember
	}
	d.dialer.learn(hello.Nodes)
	d.driver.lock()
	defer d.driver.unlock()
	d.driver.dispatcher.LearnNodes(hello.Nodes)
	d.joined.Store(true)
	return nil
}
