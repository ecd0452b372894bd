package bootstrap

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/shardd/shardd/internal/cluster/peer"
	"github.com/shardd/shardd/internal/rpc"
	"github.com/shardd/shardd/internal/wire"
)

// greetTimeout is how long a name has to resolve, and a node to answer, before a discovery does without it.
const greetTimeout = 2 * time.Second

// discovery finds the nodes that answer now, starting from the seeds. It also greets every node that those have heard of,
// so init need not wait for gossip to settle.
type discovery struct {
	pool     *peer.Pool
	self     *wire.NodeInfo
	greeting sync.WaitGroup

	mu sync.Mutex
	// seeds has the addresses that each seed resolves to, which may be those of many nodes.
	seeds map[string]rpc.Resolution
	// outcomes has an entry for each address tried.
	outcomes map[string]outcome
	nodes    map[string]*wire.NodeInfo // by store id
}

// outcome is the store of this cluster that answered at an address, or else why none did.
type outcome struct {
	storeID string
	err     error
}

// discover greets this node, the seeds and all that they lead to, and returns once every greeting has ended.
func discover(ctx context.Context, pool *peer.Pool, self *wire.NodeInfo, seeds []string) *discovery {
	d := &discovery{pool: pool, self: self, seeds: map[string]rpc.Resolution{}, outcomes: map[string]outcome{}, nodes: map[string]*wire.NodeInfo{}}
	for _, seed := range append([]string{self.Address}, seeds...) {
		d.greeting.Go(func() { d.greetSeed(ctx, seed) })
	}
	d.greeting.Wait()
	return d
}

// greetSeed resolves a seed and greets each of its addresses.
func (d *discovery) greetSeed(ctx context.Context, seed string) {
	lookup, cancel := context.WithTimeout(ctx, greetTimeout)
	defer cancel()
	resolved := d.pool.Resolve(lookup, seed)
	d.mu.Lock()
	defer d.mu.Unlock()
	d.seeds[seed] = resolved
	for _, address := range resolved.Addresses {
		d.greet(ctx, address)
	}
}

// greet tries an address once, in the background. The caller holds mu.
func (d *discovery) greet(ctx context.Context, address string) {
	if _, tried := d.outcomes[address]; tried {
		return
	}
	d.outcomes[address] = outcome{}
	d.greeting.Go(func() {
		call, cancel := context.WithTimeout(ctx, greetTimeout)
		defer cancel()
		greeting, err := d.pool.Peer(peer.Target{Address: address}).Greet(call, &wire.Nothing{})
		d.mu.Lock()
		defer d.mu.Unlock()
		if err != nil {
			d.outcomes[address] = outcome{err: err}
			return
		}
		d.outcomes[address] = outcome{storeID: greeting.Self.StoreId}
		d.nodes[greeting.Self.StoreId] = greeting.Self
		for _, info := range greeting.Others {
			d.greet(ctx, info.Address)
		}
	})
}

// clusterID is the id of a cluster that a node which answered belongs to, or empty.
func (d *discovery) clusterID() string {
	for _, info := range d.nodes {
		if info.ClusterId != "" {
			return info.ClusterId
		}
	}
	return ""
}

// silent lists the seeds that have not answered, each with the reason if more is known than that.
func (d *discovery) silent(seeds []string) (silent []string) {
	for _, seed := range seeds {
		if resolved := d.seeds[seed]; !d.answered(resolved.Addresses) {
			silent = append(silent, seed+d.reason(resolved))
		}
	}
	return silent
}

// answered reports whether a seed's addresses have shown all that there is to find: another node, or nothing but this one.
// While this node alone answers and other addresses are silent, a cluster may be behind those. Addresses of the other IP
// version do not count, since a name such as localhost has one of each for the same host.
func (d *discovery) answered(addresses []string) bool {
	own := ""
	for _, address := range addresses {
		switch d.outcomes[address].storeID {
		case "":
		case d.self.StoreId:
			own = address
		default:
			return true
		}
	}
	isIPv6 := func(address string) bool { return strings.HasPrefix(address, "[") }
	return own != "" && !slices.ContainsFunc(addresses, func(address string) bool {
		return d.outcomes[address].err != nil && isIPv6(address) == isIPv6(own)
	})
}

// reason says what is known of why a seed has not answered, as text to follow the seed's name.
func (d *discovery) reason(seed rpc.Resolution) string {
	if seed.Err != nil {
		return " [" + seed.Err.Error() + "]"
	}
	reason := ""
	for _, address := range seed.Addresses {
		switch o := d.outcomes[address]; {
		case errors.Is(o.err, peer.ErrStranger):
			return " (" + o.err.Error() + ")"
		case o.storeID == d.self.StoreId:
			reason = " (where the node has found only itself)"
		}
	}
	return reason
}

// locate gives the present address of a record's member, which may have moved since the record was made.
func (d *discovery) locate(member *wire.Member) string {
	if info := d.nodes[member.StoreId]; info != nil {
		return info.Address
	}
	return member.Address
}
