package kv

import (
	"cmp"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"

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

	mu        sync.Mutex
	clusterID string
	// addresses has the host:port of each known node. A retired node has an empty one, which never changes again.
	addresses map[meta.NodeID]string
}

func newDialer(endpoints []string, home Home) *dialer {
	return &dialer{
		endpoints: endpoints, home: home, names: rpc.NewNames(),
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
