package conn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"time"

	"google.golang.org/grpc/metadata"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/certs"
	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/rpc"
)

const (
	// directPatience is how long a node's own address gets before relays are tried as well.
	directPatience = 250 * time.Millisecond
	dialTimeout    = 2 * time.Second
	// maxDirectPause is the longest that a relayed stream goes without a look for the direct way.
	maxDirectPause = 30 * time.Second
	// spareNodes is how many nodes, beside the endpoints, are tried when any node will do.
	spareNodes = 3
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

// dialer knows where the nodes are, and opens streams to them.
type dialer struct {
	endpoints []string
	home      Home
	certs     *certs.Dir

	mu        sync.Mutex
	clusterID string
	// addresses holds an empty one for a retired node, for good.
	addresses map[meta.NodeID]string
}

func newDialer(endpoints []string, home Home, dir *certs.Dir) *dialer {
	return &dialer{endpoints: endpoints, home: home, certs: dir, clusterID: home.ClusterID, addresses: map[meta.NodeID]string{}}
}

// adopt settles which cluster is meant, and reports whether it is this one.
func (d *dialer) adopt(clusterID string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.clusterID == "" {
		d.clusterID = clusterID
	}
	return d.clusterID == clusterID
}

// cluster is empty until a member has answered.
func (d *dialer) cluster() string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.clusterID
}

func (d *dialer) learn(nodes []*api.NodeAddress) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, node := range nodes {
		if id := meta.NodeID(node.Id); !d.retiredLocked(id) {
			d.addresses[id] = node.Address
		}
	}
}

func (d *dialer) retired(node meta.NodeID) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.retiredLocked(node)
}

func (d *dialer) retiredLocked(node meta.NodeID) bool {
	address, known := d.addresses[node]
	return known && address == ""
}

func (d *dialer) address(node meta.NodeID) string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.addresses[node]
}

// anyAddresses lists the endpoints and a few nodes chosen at random, without one address.
func (d *dialer) anyAddresses(except string) []string {
	d.mu.Lock()
	spare := slices.Collect(maps.Values(d.addresses))
	d.mu.Unlock()
	unwanted := func(address string) bool { return address == except || address == "" }
	spare = slices.DeleteFunc(spare, func(address string) bool { return unwanted(address) || slices.Contains(d.endpoints, address) })
	rand.Shuffle(len(spare), func(i, j int) { spare[i], spare[j] = spare[j], spare[i] })
	return slices.DeleteFunc(slices.Concat(d.endpoints, spare[:min(len(spare), spareNodes)]), unwanted)
}

// attempt is a stream, or else nil and perhaps the fault of certificates or versions that kept it from opening.
type attempt struct {
	stream  *stream
	refusal error
}

// open returns a stream to a node, which lasts no longer than life, or nil. If the node's own address fails or is slow,
// it calls unreachable, so that no call waits for the relays that it then tries. The error is for when most of
// the nodes that it tried do not accept this end's certificate or protocol, or this end their certificates.
func (d *dialer) open(life context.Context, node meta.NodeID, unreachable func()) (*stream, error) {
	if d.retired(node) {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(life, dialTimeout)
	defer cancel()
	attempts := make(chan attempt)
	tried, pending := 0, 0
	try := func(address string, relayed bool) {
		tried, pending = tried+1, pending+1
		go func() { attempts <- d.connect(ctx, life, node, address, relayed) }()
	}
	var refusals []error
	take := func(a attempt) *stream {
		if pending--; a.refusal != nil {
			refusals = append(refusals, a.refusal)
		}
		return a.stream
	}

	address := d.address(node)
	try(address, false)
	select {
	case a := <-attempts:
		if s := take(a); s != nil {
			return s, nil
		}
	case <-time.After(directPatience):
	}
	unreachable()
	if node != d.home.Node {
		for _, relay := range d.anyAddresses(address) {
			try(relay, true)
		}
	}

	var winner *stream
	for pending > 0 {
		if s := take(<-attempts); winner == nil && s != nil {
			winner = s
			cancel()
		} else {
			s.close()
		}
	}
	if winner == nil && 2*len(refusals) > tried {
		return nil, refusals[0]
	}
	return winner, nil
}

// awaitDirect returns once a node can be reached at its own address, or ctx ends.
func (d *dialer) awaitDirect(ctx context.Context, node meta.NodeID) {
	for pause := directPatience; flow.Sleep(ctx, pause); pause = min(2*pause, maxDirectPause) {
		brief, cancel := context.WithTimeout(ctx, directPatience)
		s := d.connect(brief, ctx, node, d.address(node), false).stream
		cancel()
		if s != nil {
			s.close()
			return
		}
	}
}

// connect makes one attempt, for as long as ctx lasts.
func (d *dialer) connect(ctx, life context.Context, node meta.NodeID, address string, relayed bool) (a attempt) {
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
	if address == "" {
		return errNotThere
	}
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
	if d.home.Errands {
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
