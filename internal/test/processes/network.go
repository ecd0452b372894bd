package processes

import (
	"context"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/shardd/shardd/internal/test/mocknet"
)

// Network is a proxy before each node, at the address that the node advertises, so links can be cut without privileges.
// A cut link holds its bytes until it is healed, as TCP does when packets are lost.
type Network struct {
	ctx   context.Context
	stop  context.CancelFunc
	delay time.Duration

	mu      sync.Mutex
	cut     map[link]bool
	healed  chan struct{}
	proxies map[party]*mocknet.Proxy
}

// party is an end of a connection: a node's address, a node's id, or the clients.
type party string

const clients party = "clients"

type link struct{ from, to party }

// parties has both names that a node goes by. A nil node is the clients.
func parties(n *Node) []party {
	if n == nil {
		return []party{clients}
	}
	return []party{party(n.Address), party(n.ID.String())}
}

// NewNetwork makes a network in which bytes take delay longer to arrive, each way.
func NewNetwork(delay time.Duration) *Network {
	n := &Network{delay: delay, cut: map[link]bool{}, healed: make(chan struct{}), proxies: map[party]*mocknet.Proxy{}}
	n.ctx, n.stop = context.WithCancel(context.Background())
	return n
}

// Cut holds what one node sends to another, whichever of them made the connection. Nil stands for all clients.
func (n *Network) Cut(from, to *Node) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, sender := range parties(from) {
		for _, receiver := range parties(to) {
			n.cut[link{sender, receiver}] = true
		}
	}
}

// Isolate cuts both ways between a node and the others, which may include it.
func (n *Network) Isolate(node *Node, others ...*Node) {
	for _, other := range slices.DeleteFunc(slices.Clone(others), func(other *Node) bool { return other == node }) {
		n.Cut(node, other)
		n.Cut(other, node)
	}
}

// Heal undoes every cut.
func (n *Network) Heal() {
	n.mu.Lock()
	defer n.mu.Unlock()
	clear(n.cut)
	close(n.healed)
	n.healed = make(chan struct{})
}

// await returns once a link is whole, or the network is closed.
func (n *Network) await(l link) {
	for n.ctx.Err() == nil {
		n.mu.Lock()
		cut, healed := n.cut[l], n.healed
		n.mu.Unlock()
		if !cut {
			return
		}
		select {
		case <-healed:
		case <-n.ctx.Done():
		}
	}
}

// Drop makes the connections that have been made to a node go silent for good, without closing. Later ones work.
func (n *Network) Drop(to *Node) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.proxies[party(to.Address)].Drop()
}

// Forward passes the connections to one address on to another.
func (n *Network) Forward(front, back string) error {
	callee := party(front)
	tap := func(back io.Writer) (requests, replies func(io.Reader) io.Reader) {
		var who caller
		requests = func(from io.Reader) io.Reader {
			return held{who.identify(from, back), func() { n.await(link{who.party(), callee}) }}
		}
		replies = func(from io.Reader) io.Reader {
			return held{from, func() { n.await(link{callee, who.party()}) }}
		}
		return requests, replies
	}
	proxy, err := mocknet.StartProxy(front, back, mocknet.Path{Delay: n.delay, Tap: tap})
	if err != nil {
		return err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.proxies[callee] = proxy
	return nil
}

// held gives what it reads only after await returns. Not even the end of a connection crosses a cut.
type held struct {
	io.Reader
	await func()
}

func (h held) Read(into []byte) (int, error) {
	defer h.await()
	return h.Reader.Read(into)
}

// Close ends every connection.
func (n *Network) Close() {
	n.stop()
	for _, proxy := range n.proxies {
		proxy.Close()
	}
}
