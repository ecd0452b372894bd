// Package gossip spreads each node's NodeInfo with memberlist, so that one address is enough to find a whole cluster. What
// it learns goes into the address book, and decides nothing else.
//
// A memberlist name here is "store id@host:port", and every dial goes by the name. So host names are resolved at each
// dial, and a node that comes back on another address is a new name rather than a conflict.
//
// seed.go tries the --join addresses, delegate.go receives memberlist's events, and tunnel.go carries memberlist's traffic
// over the Peer service.
package gossip

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/memberlist"
	"go.uber.org/zap"

	"github.com/shardd/shardd/internal/cluster/peer"
	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/wire"
)

// absentPause is the time between two tries of a node that is missing. memberlist itself gives up on such a node.
const absentPause = time.Second

// Gossip is one node's part in the gossip.
type Gossip struct {
	*Tunnel
	book     *peer.AddressBook
	delegate *delegate
	list     *memberlist.Memberlist
	log      *zap.Logger
	running  sync.WaitGroup
	seeds    []*seed
}

// Start gossips until ctx ends, beginning with the addresses in seeds.
func Start(ctx context.Context, book *peer.AddressBook, pool *peer.Pool, seeds []string, log *zap.Logger) *Gossip {
	cfg := memberlist.DefaultLANConfig()
	// Failures are the heartbeats' business, so gossip can afford to wake an idle node less often.
	cfg.ProbeInterval, cfg.GossipInterval = 3*time.Second, 500*time.Millisecond
	return start(ctx, book, pool, seeds, log, cfg)
}

// start is Start with memberlist's timing taken from cfg.
func start(ctx context.Context, book *peer.AddressBook, pool *peer.Pool, seeds []string, log *zap.Logger, cfg *memberlist.Config) *Gossip {
	g := &Gossip{Tunnel: newTunnel(ctx, book, pool), book: book, delegate: &delegate{book: book, alive: map[string]bool{}}, log: log}
	view := book.View()
	cfg.Name = name(view.Self.StoreId, view.Self.Address)
	cfg.Transport, cfg.RequireNodeNames = g.Tunnel, true
	cfg.Delegate, cfg.Events, cfg.Alive = g.delegate, g.delegate, g.delegate
	// The packets are tiny, and the compressor's tables would be most of an idle node's garbage.
	cfg.EnableCompression = false
	// What memberlist calls an error is a peer that is down or refused, which is logged where that is known.
	cfg.Logger, _ = zap.NewStdLogAt(log, zap.DebugLevel)

	var err error
	g.list, err = memberlist.Create(cfg)
	if err != nil {
		// With a transport that binds nothing, only a mistake in the settings above can fail.
		panic(fmt.Sprintf("memberlist refused its settings: %v", err))
	}
	for _, address := range seeds {
		s := &seed{address: address, book: book, pool: pool, meet: g.meet, log: log}
		g.seeds = append(g.seeds, s)
		g.running.Go(func() { s.follow(ctx) })
	}
	g.running.Go(func() { g.seekAbsent(ctx) })
	g.running.Go(func() { g.announceMembership(ctx) })
	return g
}

// Alone says what the node has found at its seeds, in words that follow "the node", if it has heard of no other node.
// It is empty otherwise, and for a node without seeds.
func (g *Gossip) Alone() string {
	if len(g.seeds) == 0 || len(g.book.View().Others) > 0 {
		return ""
	}
	var findings []string
	for _, s := range g.seeds {
		findings = append(findings, s.String())
	}
	return "was told to --join " + strings.Join(findings, ", ") + ", and has found only itself"
}

// SeedsTried reports whether every seed has been tried once. If the seeds know of a cluster, so does the node by then.
func (g *Gossip) SeedsTried() bool {
	return !slices.ContainsFunc(g.seeds, func(s *seed) bool { return !s.tried.Load() })
}

// Wait returns once the gossip has stopped, after its context has ended.
func (g *Gossip) Wait() {
	_ = g.list.Shutdown()
	g.running.Wait()
	g.calls.Wait()
}

// name is a node's name in memberlist. storeIn and addressIn take it apart.
func name(storeID, address string) string { return storeID + "@" + address }

func storeIn(name string) string {
	storeID, _, _ := strings.Cut(name, "@")
	return storeID
}

func addressIn(name string) string {
	_, address, _ := strings.Cut(name, "@")
	return address
}

// meet exchanges state with whichever node is at an address, and reports whether one answered. It never calls the address
// of a retired node, so a node that takes over such an address has to make the first call.
func (g *Gossip) meet(address string) bool {
	if g.book.View().Vacated(address) {
		return false
	}
	met, _ := g.list.Join([]string{name("", address) + "/" + placeholder.String()})
	return met > 0
}

// seekAbsent keeps trying the members that memberlist takes for dead, until ctx ends. That heals long partitions, and
// finds the cluster after a restart without seeds.
func (g *Gossip) seekAbsent(ctx context.Context) {
	for {
		var round sync.WaitGroup
		for address := range knownAddresses(g.book.View()) {
			if !g.delegate.covers(address) {
				round.Go(func() { g.meet(address) })
			}
		}
		round.Wait()
		if !flow.Sleep(ctx, absentPause) {
			return
		}
	}
}

// knownAddresses gives the members' present addresses, and the recorded ones that they have left, this node's included. If
// two nodes have swapped addresses, each finds the other nowhere else.
func knownAddresses(view *peer.View) map[string]bool {
	addresses := map[string]bool{}
	for _, member := range slices.Concat(view.Members, view.Record.GetMembers()) {
		if member.State != wire.Member_RETIRED {
			addresses[member.Address] = true
		}
	}
	return addresses
}

// announceMembership spreads the node's new NodeInfo once it has become a member.
func (g *Gossip) announceMembership(ctx context.Context) {
	for view := range g.book.Views(ctx) {
		if view.IsMember() {
			_ = g.list.UpdateNode(time.Nanosecond) // The timeout only ends the wait; the broadcast goes on.
			return
		}
	}
}
