package gossip

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/memberlist"
	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/shardd/shardd/internal/cluster/peer"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/rpc"
	"github.com/shardd/shardd/internal/test/short"
	"github.com/shardd/shardd/internal/wire"
)

// testNode is a member that does nothing but gossip, on loopback.
type testNode struct {
	*Gossip
	// deafTo is the nodes whose calls fail here.
	deafTo atomic.Pointer[[]uint32]
}

type peerService struct {
	wire.UnimplementedPeerServer
	tunnel *Tunnel
}

func (s peerService) GossipPacket(ctx context.Context, packet *wire.GossipBytes) (*wire.Nothing, error) {
	return s.tunnel.GossipPacket(ctx, packet)
}

func (s peerService) GossipStream(stream wire.Peer_GossipStreamServer) error {
	return s.tunnel.GossipStream(stream)
}

// hasty makes a short partition a long one: a node that is silent is soon dead, and at once forgotten.
func hasty() *memberlist.Config {
	cfg := memberlist.DefaultLANConfig()
	cfg.ProbeInterval, cfg.ProbeTimeout, cfg.GossipInterval = 50*time.Millisecond, 25*time.Millisecond, 20*time.Millisecond
	cfg.SuspicionMult, cfg.AwarenessMaxMultiplier, cfg.GossipToTheDeadTime = 1, 1, time.Nanosecond
	return cfg
}

// startNodes gives them no seeds, so that they have only the record to go by.
func startNodes(t *testing.T, count int) (nodes []*testNode, record *wire.Cluster) {
	record = &wire.Cluster{Id: "ours"}
	var listeners []net.Listener
	for i := range count {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		listeners = append(listeners, listener)
		record.Members = append(record.Members, &wire.Member{Id: uint32(i + 1), StoreId: fmt.Sprint("store", i+1), Address: listener.Addr().String()})
	}
	for i, member := range record.Members {
		book := peer.NewAddressBook(&wire.NodeInfo{StoreId: member.StoreId, Address: member.Address})
		book.BecomeMember(meta.NodeID(member.Id), record)
		nodes = append(nodes, startNode(t, book, listeners[i]))
	}
	return nodes, record
}

func startNode(t *testing.T, book *peer.AddressBook, listener net.Listener) *testNode {
	handshaker, address := peer.NewHandshaker(book, peer.NewCopyDetector(nil), zap.NewNop()), listener.Addr().String()
	pool := peer.NewPool(handshaker, nil, address, address)
	pool.VerifyNotCopy(context.Background())
	n := &testNode{Gossip: start(t.Context(), book, pool, nil, zap.NewNop(), hasty())}
	n.ignore()
	cut := []grpc.ServerOption{
		grpc.ChainUnaryInterceptor(func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
			if err := n.hear(ctx); err != nil {
				return nil, err
			}
			return handle(ctx, request)
		}),
		grpc.ChainStreamInterceptor(func(service any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
			if err := n.hear(stream.Context()); err != nil {
				return err
			}
			return handle(service, stream)
		}),
	}
	server := grpc.NewServer(slices.Concat(rpc.ServerOptions(), cut, handshaker.ServerOptions())...)
	wire.RegisterPeerServer(server, peerService{tunnel: n.Tunnel})
	go server.Serve(listener) //nolint:errcheck // It ends only when stopped.
	t.Cleanup(func() {
		n.Wait()
		server.Stop()
		pool.Close()
	})
	return n
}

func (n *testNode) ignore(ids ...uint32) { n.deafTo.Store(&ids) }

func (n *testNode) hear(ctx context.Context) error {
	if slices.Contains(*n.deafTo.Load(), peer.Caller(ctx).Node) {
		return errors.New("partitioned")
	}
	return nil
}

// awaitMembers waits until each of the nodes takes so many for alive, itself included.
func awaitMembers(t *testing.T, want int, nodes ...*testNode) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(5 * time.Millisecond) {
		if !slices.ContainsFunc(nodes, func(n *testNode) bool { return n.list.NumMembers() != want }) {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until each node has %d members", want)
		}
	}
}

func TestGossipHealsAfterBothSidesHaveGivenUp(t *testing.T) {
	short.Skip(t)
	nodes, _ := startNodes(t, 4)
	for range 2 {
		awaitMembers(t, 4, nodes...)
		for i := range 2 {
			nodes[i].ignore(3, 4)
			nodes[i+2].ignore(1, 2)
		}
		awaitMembers(t, 2, nodes...)
		for _, n := range nodes {
			n.ignore()
		}
	}
	awaitMembers(t, 4, nodes...)
}

func TestARetiredNodeIsDroppedAndTold(t *testing.T) {
	nodes, record := startNodes(t, 3)
	awaitMembers(t, 3, nodes...)
	gone := record.Members[2]
	retired := &wire.Cluster{Id: record.Id, Revision: 1, Members: []*wire.Member{
		record.Members[0], record.Members[1], {Id: gone.Id, StoreId: gone.StoreId, Address: gone.Address, State: wire.Member_RETIRED},
	}}
	for _, n := range nodes[:2] {
		n.book.SetRecord(retired)
	}
	awaitMembers(t, 2, nodes[:2]...)
	awaitMembers(t, 1, nodes[2])
	if nodes[2].meet(record.Members[0].Address) || !nodes[2].book.View().RetiredStore(gone.StoreId) {
		t.Error("the retired node was let in, or not told")
	}
	if view := nodes[0].book.View(); len(view.Others) != 1 || knownAddresses(view)[gone.Address] || !view.Vacated(gone.Address) {
		t.Errorf("the retired node is still sought: %+v", view)
	}
}
