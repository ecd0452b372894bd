package kv

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/rpc"
)

// spareNodes is how many nodes, beside the endpoints, are tried when any node will do.
const spareNodes = 3

// dialer is the address book of a Conn, and opens its sockets and streams.
type dialer struct {
	endpoints []string
	home      Home
	names     *rpc.Names
	pending   pendingDials

	mu        sync.Mutex
	clusterID string
	// addresses has the host:port of each known node. A retired node has an empty one, which never changes again.
	addresses map[meta.NodeID]string
}

func newDialer(endpoints []string, home Home) *dialer {
	return &dialer{
		endpoints: endpoints, home: home, names: rpc.NewNames(), pending: pendingDials{at: map[string]*dialGroup{}},
		clusterID: home.ClusterID, addresses: map[meta.NodeID]string{},
	}
}

// adopt fixes the cluster's id, unless it is known already, and returns the id in force.
func (d *dialer) adopt(clusterID string) string {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.clusterID = cmp.Or(d.clusterID, clusterID)
	return d.clusterID
}

// cluster returns the cluster's id, which is empty until a member has answered.
func (d *dialer) cluster() string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.clusterID
}

// learn records the addresses that some node has sent.
func (d *dialer) learn(nodes []*api.NodeAddress) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, node := range nodes {
		if address, known := d.addresses[meta.NodeID(node.Id)]; !known || address != "" {
			d.addresses[meta.NodeID(node.Id)] = node.Address
		}
	}
}

// address returns a node's host:port, which is empty if the node is unknown or retired.
func (d *dialer) address(node meta.NodeID) (address string, retired bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	address, known := d.addresses[node]
	return address, known && address == ""
}

// allAddresses lists the endpoints and the address of every member.
func (d *dialer) allAddresses() []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	all := slices.AppendSeq(slices.Clone(d.endpoints), maps.Values(d.addresses))
	slices.Sort(all)
	return slices.DeleteFunc(slices.Compact(all), func(address string) bool { return address == "" })
}

// anyAddresses lists the endpoints and a few nodes chosen at random, leaving out except.
func (d *dialer) anyAddresses(except string) []string {
	d.mu.Lock()
	spare := slices.Collect(maps.Values(d.addresses))
	d.mu.Unlock()
	unwanted := func(address string) bool { return address == except || address == "" }
	spare = slices.DeleteFunc(spare, func(address string) bool { return unwanted(address) || slices.Contains(d.endpoints, address) })
	rand.Shuffle(len(spare), func(i, j int) { spare[i], spare[j] = spare[j], spare[i] })
	return slices.DeleteFunc(slices.Concat(d.endpoints, spare[:min(len(spare), spareNodes)]), unwanted)
}

// socket is a gRPC connection that can tell a node that is down from a node that refuses the client, for its
// certificate, its version or lack of room.
type socket struct {
	*grpc.ClientConn
	watchdog *rpc.Watchdog
	// distrust is why the TLS handshake failed, if a certificate was at fault.
	distrust atomic.Pointer[error]
}

// dial makes a socket to an ip:port. The socket connects at its first call.
func (d *dialer) dial(address string) (*socket, error) {
	s := &socket{watchdog: rpc.NewWatchdog()}
	security := d.home.Certs.DialOption(func(cause error) { s.distrust.Store(&cause) })
	var err error
	s.ClientConn, err = rpc.Dial(address, security, s.watchdog.DialOption(dialTCP), rpc.ConnectTimeout(longestRound))
	if err != nil {
		return nil, err
	}
	return s, nil
}

// refusal returns why one end does not accept the other, if a call has failed for such a reason, and otherwise nil.
func (s *socket) refusal(failure error) error {
	if cause := s.distrust.Load(); cause != nil && failure != nil {
		return *cause
	}
	if status.Code(failure) == codes.Unauthenticated {
		return errors.New(status.Convert(failure).Message())
	}
	return cmp.Or(rpc.ProtocolRefusal(failure), rpc.FullRefusal(failure))
}

func dialTCP(ctx context.Context, address string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "tcp", address)
}
