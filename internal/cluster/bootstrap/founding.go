package bootstrap

import (
	"cmp"
	"crypto/rand"
	"net"
	"net/netip"
	"slices"
	"strconv"

	"github.com/shardd/shardd/internal/cluster/config"
	"github.com/shardd/shardd/internal/cluster/peer"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

// newFounding makes a record that lists all the nodes, and chooses the founders, which get the replicas of the first
// shards. There must be at least as many nodes as replicas.
func newFounding(nodes []*wire.NodeInfo, replicas int) *wire.Founding {
	cluster := &wire.Cluster{Id: rand.Text(), Settings: config.DefaultSettings()}
	cluster.Settings.Replicas = uint32(replicas)
	for i, info := range slices.SortedFunc(slices.Values(nodes), byAddress) {
		cluster.Members = append(cluster.Members, peer.Member(meta.NodeID(i+1), info))
	}
	cluster.RaiseVersion()
	return &wire.Founding{Cluster: cluster, Founders: chooseFounders(cluster.Members, replicas)}
}

// byAddress orders nodes as a person would: IP addresses and ports by number, names by spelling.
func byAddress(a, b *wire.NodeInfo) int {
	split := func(address string) (netip.Addr, string, int) {
		host, digits, _ := net.SplitHostPort(address)
		ip, _ := netip.ParseAddr(host)
		port, _ := strconv.Atoi(digits)
		return ip, host, port
	}
	ipA, hostA, portA := split(a.Address)
	ipB, hostB, portB := split(b.Address)
	return cmp.Or(ipA.Compare(ipB), cmp.Compare(hostA, hostB), cmp.Compare(portA, portB))
}

// chooseFounders spreads the founders over the zones: each is the lowest id in the zones that have the fewest so far.
func chooseFounders(members []*wire.Member, replicas int) []uint32 {
	var founders []uint32
	left, inZone := slices.Clone(members), map[string]int{}
	for range replicas {
		next := slices.MinFunc(left, func(a, b *wire.Member) int { return cmp.Compare(inZone[a.Zone], inZone[b.Zone]) })
		left = slices.DeleteFunc(left, func(m *wire.Member) bool { return m == next })
		inZone[next.Zone]++
		founders = append(founders, next.Id)
	}
	slices.Sort(founders)
	return founders
}

// membersInOrder gives the order in which every init visits a record's members. Since it is the same for all records,
// a record is only ever stopped by one that has got further, so two cannot block each other.
func membersInOrder(founding *wire.Founding) []*wire.Member {
	return slices.SortedFunc(slices.Values(founding.Cluster.Members), func(a, b *wire.Member) int { return cmp.Compare(a.StoreId, b.StoreId) })
}
