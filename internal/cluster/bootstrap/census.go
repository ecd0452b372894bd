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

// greetTimeout is how long a name has to resolve, and a node to answer, before a census does without it.
const greetTimeout = 2 * time.Second

// discovery finds the nodes that answer now. It also greets every node that they have heard of, so it need not wait
// for gossip to settle.
type discovery struct {
	pool     *peer.Pool
	self     *wire.NodeInfo
	greeting sync.WaitGroup

	mu sync.Mutex
	// seeds has what each seed stands for, which may be many nodes.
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

func discover(ctx context.Context, pool *peer.Pool, self *wire.NodeInfo, seeds []string) *discovery {
	c := &discovery{pool: pool, self: self, seeds: map[string]rpc.Resolution{}, outcomes: map[string]outcome{}, nodes: map[string]*wire.NodeInfo{}}
	for _, seed := range append([]string{self.Address}, seeds...) {
		c.greeting.Go(func() { c.greetSeed(ctx, seed) })
	}
	c.greeting.Wait()
	return c
}

func (c *discovery) greetSeed(ctx context.Context, seed string) {
	lookup, cancel := context.WithTimeout(ctx, greetTimeout)
	defer cancel()
	resolved := c.pool.Resolve(lookup, seed)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.seeds[seed] = resolved
	for _, address := range resolved.Addresses {
		c.greet(ctx, address)
	}
}

// greet tries an address once, in the background. The caller holds mu.
func (c *discovery) greet(ctx context.Context, address string) {
	if _, tried := c.outcomes[address]; tried {
		return
	}
	c.outcomes[address] = outcome{}
	c.greeting.Go(func() {
		call, cancel := context.WithTimeout(ctx, greetTimeout)
		defer cancel()
		greeting, err := c.pool.Peer(peer.Target{Address: address}).Greet(call, &wire.Nothing{})
		c.mu.Lock()
		defer c.mu.Unlock()
		if err != nil {
			c.outcomes[address] = outcome{err: err}
			return
		}
		c.outcomes[address] = outcome{storeID: greeting.Self.StoreId}
		c.nodes[greeting.Self.StoreId] = greeting.Self
		for _, card := range greeting.Others {
			c.greet(ctx, card.Address)
		}
	})
}

// clusterID is the id of a cluster that a node which answered belongs to, or empty.
func (c *discovery) clusterID() string {
	for _, card := range c.nodes {
		if card.ClusterId != "" {
			return card.ClusterId
		}
	}
	return ""
}

// silent lists the seeds that have not answered, each with the reason if more is known than that.
func (c *discovery) silent(seeds []string) (silent []string) {
	for _, seed := range seeds {
		if resolved := c.seeds[seed]; !c.answered(resolved.Addresses) {
			silent = append(silent, seed+c.reason(resolved))
		}
	}
	return silent
}

// answered reports whether a seed's addresses have shown what there is to find: another node, or nothing but this one.
// While this node alone answers and other addresses are silent, a cluster may be behind those. Addresses of the other
// IP version do not count, since a name such as localhost has one of each for the same host.
func (c *discovery) answered(addresses []string) bool {
	own := ""
	for _, address := range addresses {
		switch c.outcomes[address].storeID {
		case "":
		case c.self.StoreId:
			own = address
		default:
			return true
		}
	}
	isIPv6 := func(address string) bool { return strings.HasPrefix(address, "[") }
	return own != "" && !slices.ContainsFunc(addresses, func(address string) bool {
		return c.outcomes[address].err != nil && isIPv6(address) == isIPv6(own)
	})
}

func (c *discovery) reason(seed rpc.Resolution) string {
	if seed.Err != nil {
		return " [" + seed.Err.Error() + "]"
	}
	reason := ""
	for _, address := range seed.Addresses {
		switch o := c.outcomes[address]; {
		case errors.Is(o.err, peer.ErrStranger):
			return " (" + o.err.Error() + ")"
		case o.storeID == c.self.StoreId:
			reason = " (where the node has found only itself)"
		}
	}
	return reason
}

// locate is where a member of a record is now: it may have moved since the record was made.
func (c *discovery) locate(member *wire.Member) string {
	if card := c.nodes[member.StoreId]; card != nil {
		return card.Address
	}
	return member.Address
}
