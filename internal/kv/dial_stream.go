package kv

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/bits"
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
	// directTimeout is how long a node's own address gets before relays are tried as well.
	directTimeout = 250 * time.Millisecond
	// relaysPerName is how many addresses of one name are asked to relay in a round.
	relaysPerName = 3
)

// stream is an open Stream to a node.
type stream struct {
	Stream
	// first is the frame with which the node began the stream.
	first *api.ReplyFrame
	// relayed says that the stream goes through another node.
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

// dialResult has a stream, or else perhaps the refusal that kept the stream from opening.
type dialResult struct {
	stream  *stream
	refusal error
}

func (r dialResult) final() bool { return r.stream != nil || r.refusal != nil }
func (r dialResult) close()      { r.stream.close() }

// dialRace runs dials side by side, and keeps the first stream that opens.
type dialRace struct {
	// ctx is for the dials, and ends when one has won.
	ctx     context.Context
	cancel  context.CancelFunc
	results chan dialResult

	entered, ended int
	winner         *stream
	refusals       []error
}

func newDialRace(ctx context.Context) *dialRace {
	r := &dialRace{results: make(chan dialResult)}
	r.ctx, r.cancel = context.WithCancel(ctx)
	return r
}

// enter starts a dial.
func (r *dialRace) enter(try func(context.Context) dialResult) {
	r.entered++
	go func() { r.results <- try(r.ctx) }()
}

// take records the result of a dial. A stream that comes after the winner is closed.
func (r *dialRace) take(result dialResult) {
	r.ended++
	switch {
	case result.refusal != nil:
		r.refusals = append(r.refusals, result.refusal)
	case result.stream != nil && r.winner == nil:
		r.winner = result.stream
		r.cancel()
	default:
		result.close()
	}
}

// finish waits for every dial. Without a winner, it returns a refusal if at least enoughRefusals dials met one.
func (r *dialRace) finish(enoughRefusals int) dialResult {
	defer r.cancel()
	for r.ended < r.entered {
		r.take(<-r.results)
	}
	if r.winner == nil && len(r.refusals) >= enoughRefusals {
		return dialResult{refusal: r.refusals[0]}
	}
	return dialResult{stream: r.winner}
}

// open tries, until ctx ends, to open a stream to a node. The stream lasts no longer than life. Whenever the node's own
// address fails or is slow, open calls unreachable, so that no call waits meanwhile, and tries relays as well.
// The result is a refusal if most of the nodes tried refuse this client, or this client does not accept their certificates.
func (d *dialer) open(ctx, life context.Context, node meta.NodeID, unreachable func()) dialResult {
	return dialInRounds(ctx, func(ctx context.Context) dialResult {
		address, retired := d.address(node)
		if retired {
			return dialResult{}
		}
		r := newDialRace(ctx)
		r.enter(func(ctx context.Context) dialResult { return d.connect(ctx, life, node, address, false) })
		select {
		case result := <-r.results:
			r.take(result)
		case <-time.After(directTimeout):
		}
		if r.ctx.Err() == nil {
			unreachable()
		}
		if r.ctx.Err() == nil && node != d.home.Node {
			for _, relay := range d.anyAddresses(address) {
				r.enter(func(ctx context.Context) dialResult { return d.connect(ctx, life, node, relay, true) })
			}
		}
		return r.finish(r.entered/2 + 1)
	})
}

// connect races the IP addresses that a host:port stands for, for as long as ctx lasts.
func (d *dialer) connect(ctx, life context.Context, node meta.NodeID, address string, relayed bool) dialResult {
	if node == d.home.Node {
		return d.connectTo(ctx, life, node, address, relayed)
	}
	resolved := d.names.Resolve(ctx, address).Addresses
	if relayed {
		rand.Shuffle(len(resolved), func(i, j int) { resolved[i], resolved[j] = resolved[j], resolved[i] })
		resolved = resolved[:min(len(resolved), relaysPerName)]
	}
	r := newDialRace(ctx)
	for _, ipAndPort := range resolved {
		r.enter(func(ctx context.Context) dialResult { return d.connectTo(ctx, life, node, ipAndPort, relayed) })
	}
	return r.finish(1)
}

// connectTo opens a stream at one ip:port, or in process to the home node, and waits for its first frame until ctx ends.
func (d *dialer) connectTo(ctx, life context.Context, node meta.NodeID, address string, relayed bool) (result dialResult) {
	s := &stream{relayed: relayed}
	s.ctx, s.end = context.WithCancel(life)
	stopTimeout := context.AfterFunc(ctx, s.end)
	var err error
	if node == d.home.Node {
		s.Stream, err = d.home.Open(s.ctx)
	} else {
		err = d.openRemote(s, node, address)
	}
	if err == nil {
		s.first, err = s.Recv()
	}
	inTime := stopTimeout()
	if inTime && err == nil {
		return dialResult{stream: s}
	}
	if s.socket != nil {
		if cause := s.socket.refusal(err); cause != nil {
			result.refusal = errRefused(address, cause)
		}
	}
	s.close()
	return result
}

func errRefused(address string, cause error) error { return fmt.Errorf("at %s, %w", address, cause) }

var errNotThere = errors.New("the node is not at that address")

// openRemote starts a stream over the network, and checks that the right node of the right cluster has answered.
// It uses a new ClientConn each time, which has no backoff left from earlier failures.
func (d *dialer) openRemote(s *stream, node meta.NodeID, address string) (err error) {
	s.socket, err = d.dial(address)
	if err != nil {
		return err
	}
	clusterID := d.cluster()
	headers := metadata.Pairs(rpc.ClusterIDKey, clusterID, rpc.NodeKey, decimal(node), rpc.ProtocolKey, rpc.StatedProtocol())
	if s.relayed {
		headers.Set(rpc.RelayKey, "1")
	}
	if d.home.Node != 0 {
		headers.Set(rpc.CallerNodeKey, decimal(d.home.Node))
	}
	if d.home.ForCoordinator {
		headers.Set(rpc.CoordinatorKey, "1")
	}
	var exchange api.Batch_ExchangeClient
	// Exchange returns once the connection stands, so a relay's wait for a dead node holds up no other dial.
	err = d.pending.run(s.ctx, address, s.relayed, func() (err error) {
		exchange, err = api.NewBatchClient(s.socket).Exchange(metadata.NewOutgoingContext(s.ctx, headers))
		return err
	})
	if err != nil {
		return err
	}
	s.Stream = exchange
	header, _ := exchange.Header()
	if header == nil {
		_, err = exchange.Recv()
		return cmp.Or(err, errNotThere)
	}
	// A relay answers under its own id, and itself checks the id of the node that it relays to.
	rightNode := s.relayed || slices.Contains(header.Get(rpc.NodeKey), decimal(node))
	if !rightNode || !slices.Contains(header.Get(rpc.ClusterIDKey), clusterID) {
		return errNotThere
	}
	return nil
}

func decimal(node meta.NodeID) string { return strconv.FormatUint(uint64(node), 10) }

const (
	// roundInterval is how often a new round of dials begins while earlier rounds are still waiting.
	roundInterval = time.Second
	// maxDoublings is how often a round's timeout may be doubled.
	maxDoublings = 4
	longestRound = roundInterval << maxDoublings
)

// roundTimeout is the time that a round gets: 16, 1, 2, 1, 4, 1, 2, 1, 8 seconds and so on. The long rounds let a slow
// path succeed. The short ones soon replace a dial that a passing fault has left hanging. About three rounds run at once.
func roundTimeout(number int) time.Duration {
	return roundInterval << min(bits.TrailingZeros(uint(number)), maxDoublings)
}

// roundOutcome is how a round has ended. A round dials all the addresses that are worth trying, once.
type roundOutcome interface {
	// final says that no other round is needed.
	final() bool
	// close releases the connection, if there is one.
	close()
}

// dialInRounds runs overlapping rounds, like hedged requests, until one has a final outcome, none is left running, or
// longestRound has passed. It returns once all the rounds have ended. Without a final outcome, it prefers the outcome of
// a round that was not cut short.
func dialInRounds[T roundOutcome](ctx context.Context, round func(context.Context) T) T {
	ctx, cancel := context.WithTimeout(ctx, longestRound)
	defer cancel()
	outcomes := make(chan T)
	started, ended := 0, 0
	start := func() {
		timeout := roundTimeout(started)
		started++
		go func() {
			ctx, cancel := context.WithTimeout(ctx, timeout)
			defer cancel()
			outcomes <- round(ctx)
		}()
	}
	ticker := time.NewTicker(roundInterval)
	defer ticker.Stop()

	var best T
	start()
	for ended < started {
		select {
		case <-ticker.C:
			if ctx.Err() == nil {
				start()
			}
		case o := <-outcomes:
			ended++
			if ended == 1 || !best.final() && (o.final() || ctx.Err() == nil) {
				best = o
			} else {
				o.close()
			}
			if best.final() {
				cancel()
			}
		}
	}
	return best
}
