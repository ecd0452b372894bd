package kv

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/metadata"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/rpc"
)

const (
	// directPatience is how long a node's own address gets before relays are tried as well.
	directPatience = 250 * time.Millisecond
	// relaysPerName is how many addresses of one name are asked to relay in a round.
	relaysPerName = 3
)

// stream is a Stream that has given its first frame.
type stream struct {
	Stream
	first   *api.ReplyFrame
	relayed bool
	// end makes ctx end, and Send and Recv fail.
	ctx    context.Context
	end    context.CancelFunc
	socket *socket // nil within the process
	// unanswered counts the requests that have had no reply.
	unanswered atomic.Int64
}

// close releases a stream, if there is one.
func (s *stream) close() {
	if s == nil {
		return
	}
	s.end()
	if s.socket != nil {
		s.socket.Close()
	}
}

// attempt is a stream, or else nil and perhaps the refusal that kept it from opening.
type attempt struct {
	stream  *stream
	refusal error
}

func (a attempt) final() bool { return a.stream != nil || a.refusal != nil }
func (a attempt) close()      { a.stream.close() }

// race runs attempts side by side, and keeps the first stream that opens.
type race struct {
	// ctx is for the attempts, and ends when one has won.
	ctx      context.Context
	cancel   context.CancelFunc
	attempts chan attempt

	entered, ended int
	winner         *stream
	refusals       []error
}

func newRace(ctx context.Context) *race {
	r := &race{attempts: make(chan attempt)}
	r.ctx, r.cancel = context.WithCancel(ctx)
	return r
}

func (r *race) enter(try func(context.Context) attempt) {
	r.entered++
	go func() { r.attempts <- try(r.ctx) }()
}

func (r *race) take(a attempt) {
	r.ended++
	switch {
	case a.refusal != nil:
		r.refusals = append(r.refusals, a.refusal)
	case a.stream != nil && r.winner == nil:
		r.winner = a.stream
		r.cancel()
	default:
		a.close()
	}
}

// finish waits for every attempt. Without a winner, it gives a refusal if at least so many attempts met one.
func (r *race) finish(enoughRefusals int) attempt {
	defer r.cancel()
	for r.ended < r.entered {
		r.take(<-r.attempts)
	}
	if r.winner == nil && len(r.refusals) >= enoughRefusals {
		return attempt{refusal: r.refusals[0]}
	}
	return attempt{stream: r.winner}
}

// open tries for a stream to a node, which lasts no longer than life. Whenever the node's own address fails or is slow,
// it calls unreachable, so that no call waits for the relays that it then tries. A refusal is for when most of
// the nodes that it tried will not have this end, or this end does not accept their certificates.
func (d *dialer) open(ctx, life context.Context, node meta.NodeID, unreachable func()) attempt {
	return inRounds(ctx, func(ctx context.Context) attempt {
		if d.retired(node) {
			return attempt{}
		}
		address, r := d.address(node), newRace(ctx)
		r.enter(func(ctx context.Context) attempt { return d.connect(ctx, life, node, address, false) })
		select {
		case a := <-r.attempts:
			r.take(a)
		case <-time.After(directPatience):
		}
		if r.ctx.Err() == nil {
			unreachable()
		}
		if r.ctx.Err() == nil && node != d.home.Node {
			for _, relay := range d.anyAddresses(address) {
				r.enter(func(ctx context.Context) attempt { return d.connect(ctx, life, node, relay, true) })
			}
		}
		return r.finish(r.entered/2 + 1)
	})
}

// connect tries the addresses that a host:port stands for, for as long as ctx lasts.
func (d *dialer) connect(ctx, life context.Context, node meta.NodeID, address string, relayed bool) attempt {
	if node == d.home.Node {
		return d.connectTo(ctx, life, node, address, relayed)
	}
	resolved := d.names.Resolve(ctx, address).Addresses
	if relayed {
		rand.Shuffle(len(resolved), func(i, j int) { resolved[i], resolved[j] = resolved[j], resolved[i] })
		resolved = resolved[:min(len(resolved), relaysPerName)]
	}
	r := newRace(ctx)
	for _, ipAndPort := range resolved {
		r.enter(func(ctx context.Context) attempt { return d.connectTo(ctx, life, node, ipAndPort, relayed) })
	}
	return r.finish(1)
}

// connectTo makes one attempt, for as long as ctx lasts.
func (d *dialer) connectTo(ctx, life context.Context, node meta.NodeID, address string, relayed bool) (a attempt) {
	s := &stream{relayed: relayed}
	s.ctx, s.end = context.WithCancel(life)
	inTime := context.AfterFunc(ctx, s.end)
	var err error
	if node == d.home.Node {
		s.Stream, err = d.home.Open(s.ctx)
	} else {
		err = d.openRemote(s, node, address)
	}
	if err == nil {
		s.first, err = s.Recv()
	}
	if inTime() && err == nil {
		return attempt{stream: s}
	}
	if s.socket != nil {
		if cause := s.socket.refusal(err); cause != nil {
			a.refusal = errRefused(address, cause)
		}
	}
	s.close()
	return a
}

func errRefused(address string, cause error) error { return fmt.Errorf("at %s, %w", address, cause) }

var errNotThere = errors.New("the node is not at that address")

// openRemote uses a new ClientConn each time, which has no backoff left from earlier failures.
func (d *dialer) openRemote(s *stream, node meta.NodeID, address string) (err error) {
	if s.socket, err = d.dial(address); err != nil {
		return err
	}
	clusterID := d.cluster()
	meant := metadata.Pairs(rpc.ClusterIDKey, clusterID, rpc.NodeKey, decimal(node), rpc.ProtocolKey, rpc.StatedProtocol())
	if s.relayed {
		meant.Set(rpc.RelayKey, "1")
	}
	if d.home.Node != 0 {
		meant.Set(rpc.CallerNodeKey, decimal(d.home.Node))
	}
	if d.home.ForCoordinator {
		meant.Set(rpc.ErrandsKey, "1")
	}
	exchange, err := api.NewBatchClient(s.socket).Exchange(metadata.NewOutgoingContext(s.ctx, meant))
	if err != nil {
		return err
	}
	s.Stream = exchange
	header, _ := exchange.Header()
	if header == nil {
		_, err = exchange.Recv()
		return cmp.Or(err, errNotThere)
	}
	// A relay answers under its own name, and checks the node's itself.
	if !slices.Contains(header.Get(rpc.ClusterIDKey), clusterID) || !s.relayed && !slices.Contains(header.Get(rpc.NodeKey), decimal(node)) {
		return errNotThere
	}
	return nil
}

func decimal(node meta.NodeID) string { return strconv.FormatUint(uint64(node), 10) }
