package adminapi

import (
	"context"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/shardd/shardd/internal/cluster/peer"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node"
	"github.com/shardd/shardd/internal/node/loop"
	"github.com/shardd/shardd/internal/wire"
)

// pageItems keeps a message small even with the longest keys, and a visit to the loop short.
const pageItems = 512

var errNoMember = status.Error(codes.FailedPrecondition, "only a member can take part in a recovery")

// Holder answers the calls that an unsafe recovery makes to each member, whichever member runs the recovery.
type Holder struct{ Inbox *loop.Inbox }

// Inventory implements that call of wire.PeerServer. It sends the node's state, and then its tombstones and replicas in pages.
func (h Holder) Inventory(_ *wire.Nothing, stream wire.Peer_InventoryServer) error {
	ctx := stream.Context()
	if peer.IntendedNode(ctx) == 0 {
		return errNoMember
	}
	state, err := loop.Ask(ctx, h.Inbox, func(n *node.Node) *wire.Holdings { return n.Recovery().Inventory() })
	if err != nil {
		return err
	}
	for _, page := range pagesOfState(state) {
		if err := stream.Send(page); err != nil {
			return err
		}
	}
	for from := meta.SystemShard; ; {
		page, err := loop.Ask(ctx, h.Inbox, func(n *node.Node) []*wire.Holding { return n.Recovery().Replicas(from, pageItems) })
		if err != nil || len(page) == 0 {
			return err
		}
		if err := stream.Send(&wire.Holdings{Replicas: page}); err != nil {
			return err
		}
		from = meta.ShardID(page[len(page)-1].Shard) + 1
	}
}

// pagesOfState moves a node's tombstones to pages of their own. The first page is state itself, so it has every other field.
func pagesOfState(state *wire.Holdings) []*wire.Holdings {
	pages := []*wire.Holdings{state}
	for tombstones := range slices.Chunk(state.Tombstones, pageItems) {
		pages = append(pages, &wire.Holdings{Tombstones: tombstones})
	}
	state.Tombstones = nil
	return pages
}

// Recover implements that call of wire.PeerServer. It queues a recovery's orders, and does not wait for them to be carried out.
func (h Holder) Recover(ctx context.Context, request *wire.RecoveryOrders) (*wire.Nothing, error) {
	if peer.IntendedNode(ctx) == 0 {
		return nil, errNoMember
	}
	return &wire.Nothing{}, loop.Do(ctx, h.Inbox, func(n *node.Node) { n.Recovery().Recover(request.Orders) })
}
