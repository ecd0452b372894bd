package testcluster

import (
	"context"
	"io"
	"net"
	"slices"
	"sync"
	"time"
)

const chunkBytes = 64 << 10

// Network is a proxy before each node, at the address that the node advertises, so links can be cut without privileges.
// A cut link holds its bytes until it is healed, as TCP does when packets are lost.
type Network struct {
	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
	delay   time.Duration

	mu     sync.Mutex
	cut    map[link]bool
	healed chan struct{}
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
	n := &Network{delay: delay, cut: map[link]bool{}, healed: make(chan struct{})}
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

// Forward passes the connections to one address on to another.
func (n *Network) Forward(front, back string) error {
	listener, err := net.Listen("tcp", front)
	if err != nil {
		return err
	}
	context.AfterFunc(n.ctx, func() { listener.Close() })
	n.running.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			n.running.Go(func() { n.relay(conn, party(front), back) })
		}
	})
	return nil
}

func (n *Network) relay(near net.Conn, callee party, back string) {
	defer near.Close()
	far, err := net.Dial("tcp", back)
	if err != nil {
		return
	}
	ctx, hangUp := context.WithCancel(n.ctx)
	context.AfterFunc(ctx, func() {
		near.Close()
		far.Close()
	})
	var who caller
	pump := func(to io.Writer, from io.Reader, way func() link) {
		defer hangUp()
		buffer := make([]byte, chunkBytes)
		for {
			count, err := from.Read(buffer)
			n.await(way()) // Not even the end of a connection crosses a cut.
			if _, unsent := to.Write(buffer[:count]); err != nil || unsent != nil {
				return
			}
		}
	}
	n.running.Go(func() { pump(near, n.delayed(ctx, far), func() link { return link{callee, who.party()} }) })
	pump(far, who.identify(n.delayed(ctx, near), far), func() link { return link{who.party(), callee} })
}

// Close ends every connection.
func (n *Network) Close() {
	n.stop()
	n.running.Wait()
}
