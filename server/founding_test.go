package server_test

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"go.uber.org/zap"

	"github.com/shardd/shardd/internal/cluster/peer"
	"github.com/shardd/shardd/internal/rpc"
	"github.com/shardd/shardd/internal/wire"
)

// peerOf calls a node as another, empty node would, so that a test can play an init that stops half way.
func (r *rig) peerOf(n *node) wire.PeerClient {
	book := peer.NewAddressBook(&wire.NodeInfo{StoreId: "test", ClusterName: r.name, Address: n.Addr(), Protocol: rpc.Protocol()})
	pool := peer.NewPool(peer.NewHandshaker(book, peer.NewCopyDetector(nil), zap.NewNop()), nil, "", "")
	pool.VerifyNotCopy(r.ctx)
	r.Cleanup(pool.Close)
	return pool.Peer(peer.Target{Address: n.Addr()})
}

// founding makes a record in which all the nodes are founders.
func (r *rig) founding(nodes []*node) *wire.Founding {
	r.Helper()
	founding := &wire.Founding{Cluster: &wire.Cluster{Id: "half-done", Settings: &wire.Settings{Replicas: 3, FailureTimeoutMs: 400}}}
	for i, n := range nodes {
		greeting, err := r.peerOf(n).Greet(r.ctx, &wire.Nothing{})
		r.must(err)
		founding.Cluster.Members = append(founding.Cluster.Members, &wire.Member{Id: uint32(i + 1), StoreId: greeting.Self.StoreId, Address: n.Addr()})
		founding.Founders = append(founding.Founders, uint32(i+1))
	}
	return founding
}

func TestLaterInitFinishesAnInterruptedOne(t *testing.T) {
	r := newRig(t)
	nodes := r.nodes(3)
	founding := r.founding(nodes)
	first := slices.MinFunc(founding.Cluster.Members, func(a, b *wire.Member) int { return strings.Compare(a.StoreId, b.StoreId) })
	holder := nodes[first.Id-1]
	_, err := r.peerOf(holder).Offer(r.ctx, founding)
	r.must(err)

	r.must(holder.Close())
	cfg := r.config(nodes[first.Id%3], nodes[(first.Id+1)%3])
	cfg.Data = holder.cfg.Data
	holder = r.start(cfg)
	if response := r.askInit(holder, 3); !response.Created || response.ClusterId != founding.Cluster.Id {
		t.Fatalf("init gave %v, want it to create the cluster of the held record", response)
	}
	r.awaitHealthy(holder, 3)
}

func TestFoundersThatMissedActivationStartWithTheirReplicas(t *testing.T) {
	r := newRig(t)
	nodes := r.nodes(3)
	founding := r.founding(nodes)
	for _, n := range nodes {
		_, err := r.peerOf(n).Offer(r.ctx, founding)
		r.must(err)
	}
	_, err := r.peerOf(nodes[0]).Activate(r.ctx, founding)
	r.must(err)
	r.put(nodes[0], "a", "1")
	r.awaitHealthy(nodes[0], 3)
}

func TestInitsWithDifferentFoundersMakeOneCluster(t *testing.T) {
	r := newRig(t)
	nodes := r.nodes(2)
	both := slices.SortedFunc(slices.Values(nodes), func(a, b *node) int {
		return netip.MustParseAddrPort(a.Addr()).Compare(netip.MustParseAddrPort(b.Addr()))
	})
	// An init that sees both nodes picks the lower address as its founder. The other init saw only the higher.
	other := r.founding(both[1:])
	other.Cluster.Settings.Replicas = 1
	_, err := r.peerOf(both[1]).Offer(r.ctx, other)
	r.must(err)
	if response := r.askInit(nodes[1], 1); response.ClusterId != other.Cluster.Id {
		t.Fatalf("init gave %v, want the cluster of the held record", response)
	}
	r.awaitMember(both[0])
	r.awaitHealthy(both[1], 2)
}
