package gossip

import (
	"bytes"
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/hashicorp/memberlist"

	"github.com/shardd/shardd/internal/cluster/peer"
	"github.com/shardd/shardd/internal/wire"
)

const (
	// maxCalls bounds the packets and streams on their way out, and maxPackets those that have come in.
	maxCalls   = 1024
	maxPackets = 256

	packetTimeout = 2 * time.Second
	chunkBytes    = 16 << 10
)

// placeholder is every node's address as far as memberlist knows. It wants an IP address, which is never dialled.
var placeholder = &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 1}

var (
	errNameless = errors.New("gossip is addressed by name")
	errNoRoom   = errors.New("too much gossip is in flight")
	errRetired  = errors.New("the node is retired")
)

// Tunnel is a memberlist transport that goes through the Peer service, so that a node needs only one port.
type Tunnel struct {
	ctx     context.Context
	book    *peer.AddressBook
	pool    *peer.Pool
	packets chan *memberlist.Packet
	streams chan net.Conn

	// mu guards inFlight, which counts the outgoing calls, and shut, which refuses new ones.
	mu       sync.Mutex
	inFlight int
	shut     bool
	calls    sync.WaitGroup
}

func newTunnel(ctx context.Context, book *peer.AddressBook, pool *peer.Pool) *Tunnel {
	return &Tunnel{ctx: ctx, book: book, pool: pool, packets: make(chan *memberlist.Packet, maxPackets), streams: make(chan net.Conn)}
}

// GossipPacket implements that call of wire.PeerServer. Like UDP, it drops a packet for which there is no room.
func (t *Tunnel) GossipPacket(_ context.Context, packet *wire.GossipBytes) (*wire.Nothing, error) {
	select {
	case t.packets <- &memberlist.Packet{Buf: packet.Data, From: placeholder, Timestamp: time.Now()}:
	default:
	}
	return &wire.Nothing{}, nil
}

// GossipStream implements that call of wire.PeerServer. It hands the stream to memberlist as a net.Conn.
func (t *Tunnel) GossipStream(stream wire.Peer_GossipStreamServer) error {
	near, far := net.Pipe()
	select {
	case t.streams <- far:
		bridge(near, stream)
		return nil
	case <-stream.Context().Done():
		return stream.Context().Err()
	}
}

// WriteToAddress sends a packet without waiting for it to arrive.
func (t *Tunnel) WriteToAddress(data []byte, to memberlist.Address) (time.Time, error) {
	if t.retired(to) {
		return time.Now(), nil // A lost probe has memberlist drop the node, and an error would not.
	}
	packet := &wire.GossipBytes{Data: bytes.Clone(data)}
	return time.Now(), t.call(to, packetTimeout, func(ctx context.Context, client wire.PeerClient) {
		_, _ = client.GossipPacket(ctx, packet)
	})
}

// DialAddressTimeout gives a connection that lasts at most for timeout. A failed dial shows in its first use.
func (t *Tunnel) DialAddressTimeout(to memberlist.Address, timeout time.Duration) (net.Conn, error) {
	if t.retired(to) {
		return nil, errRetired
	}
	near, far := net.Pipe()
	return far, t.call(to, timeout, func(ctx context.Context, client wire.PeerClient) {
		defer near.Close()
		if stream, err := client.GossipStream(ctx); err == nil {
			bridge(near, stream)
		}
	})
}

func (t *Tunnel) retired(to memberlist.Address) bool {
	return t.book.View().RetiredStore(storeIn(to.Name))
}

// call runs one call in the background.
func (t *Tunnel) call(to memberlist.Address, timeout time.Duration, run func(context.Context, wire.PeerClient)) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.shut {
		return net.ErrClosed
	}
	if t.inFlight == maxCalls {
		return errNoRoom
	}
	t.inFlight++
	t.calls.Go(func() {
		ctx, cancel := context.WithTimeout(t.ctx, timeout)
		defer cancel()
		run(ctx, t.pool.Peer(peer.Target{Address: addressIn(to.Name)}))
		t.mu.Lock()
		defer t.mu.Unlock()
		t.inFlight--
	})
	return nil
}

// byteStream is either end of a GossipStream.
type byteStream interface {
	Send(*wire.GossipBytes) error
	Recv() (*wire.GossipBytes, error)
}

// receiveInto copies a stream into a pipe. It closes the pipe when the stream ends, which stops bridge.
func receiveInto(pipe net.Conn, stream byteStream) {
	defer pipe.Close()
	for {
		chunk, err := stream.Recv()
		if err != nil {
			return
		}
		if _, err := pipe.Write(chunk.Data); err != nil {
			return
		}
	}
}

// bridge copies between a pipe and a stream, in both directions, until either fails.
func bridge(pipe net.Conn, stream byteStream) {
	go receiveInto(pipe, stream)
	buffer := make([]byte, chunkBytes)
	for {
		n, err := pipe.Read(buffer)
		if err != nil || stream.Send(&wire.GossipBytes{Data: bytes.Clone(buffer[:n])}) != nil {
			return
		}
	}
}

// Shutdown refuses further calls.
func (t *Tunnel) Shutdown() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.shut = true
	return nil
}

// PacketCh gives the packets that have come in.
func (t *Tunnel) PacketCh() <-chan *memberlist.Packet { return t.packets }

// StreamCh gives the streams that have come in.
func (t *Tunnel) StreamCh() <-chan net.Conn { return t.streams }

// FinalAdvertiseAddr gives the placeholder.
func (*Tunnel) FinalAdvertiseAddr(string, int) (net.IP, int, error) {
	return placeholder.IP, placeholder.Port, nil
}

// WriteTo is never called on a transport that takes names.
func (*Tunnel) WriteTo([]byte, string) (time.Time, error) { return time.Time{}, errNameless }

// DialTimeout is never called on a transport that takes names.
func (*Tunnel) DialTimeout(string, time.Duration) (net.Conn, error) { return nil, errNameless }
