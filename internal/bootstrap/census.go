package bootstrap

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/shardd/shardd/internal/peer"
	"github.com/shardd/shardd/internal/wire"
)

// greetTimeout is how long a node has to answer before a census does without it.
const greetTimeout = time.Second

// census finds the nodes that answer now. It also greets every node that they have heard of, so it need not wait
// for gossip to settle.
type census struct {
	pool     *peer.Pool
	greeting sync.WaitGroup

	mu sync.Mutex
	// outcomes has an entry for each address tried, which is nil if a node of this cluster answered there.
	outcomes map[string]error
	nodes    map[string]*wire.Card // by store id
}

func takeCensus(ctx context.Context, pool *peer.Pool, addresses []string) *census {
	c := &census{pool: pool, outcomes: map[string]error{}, nodes: map[string]*wire.Card{}}
	c.mu.Lock()
	for _, address := range addresses {
		c.greet(ctx, address)
	}
	c.mu.Unlock()
	c.greeting.Wait()
	return c
}

// greet tries an address once, in the background. The caller holds mu.
func (c *census) greet(ctx context.Context, address string) {
	if _, tried := c.outcomes[address]; tried {
		return
	}
	c.outcomes[address] = nil
	c.greeting.Go(func() {
		call, cancel := context.WithTimeout(ctx, greetTimeout)
		defer cancel()
		greeting, err := c.pool.Peer(peer.Target{Address: address}).Greet(call, &wire.Nothing{})
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.outcomes[address] = err; err != nil {
			return
		}
		c.nodes[greeting.Self.StoreId] = greeting.Self
		for _, card := range greeting.Others {
			c.greet(ctx, card.Address)
		}
	})
}

// clusterID is the id of a cluster that a node which answered belongs to, or empty.
func (c *census) clusterID() string {
	for _, card := range c.nodes {
		if card.ClusterId != "" {
			return card.ClusterId
		}
	}
	return ""
}

// silent lists those of the addresses at which no node of this cluster answered, with the reason if another node did.
func (c *census) silent(addresses []string) (silent []string) {
	for _, address := range addresses {
		if err := c.outcomes[address]; errors.Is(err, peer.ErrStranger) {
			silent = append(silent, address+" ("+err.Error()+")")
		} else if err != nil {
			silent = append(silent, address)
		}
	}
	return silent
}

// locate is where a member of a record is now: it may have moved since the record was made.
func (c *census) locate(member *wire.Member) string {
	if card := c.nodes[member.StoreId]; card != nil {
		return card.Address
	}
	return member.Address
}
