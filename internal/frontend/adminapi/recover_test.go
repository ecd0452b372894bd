package adminapi

import (
	"context"
	"io"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/shardd/shardd/internal/test/expect"
	"github.com/shardd/shardd/internal/wire"
)

// pagedPeer answers Inventory with some pages.
type pagedPeer struct {
	wire.PeerClient
	grpc.ClientStream
	pages []*wire.Holdings
}

func (p *pagedPeer) Inventory(context.Context, *wire.Nothing, ...grpc.CallOption) (wire.Peer_InventoryClient, error) {
	return p, nil
}

func (p *pagedPeer) Recv() (*wire.Holdings, error) {
	if len(p.pages) == 0 {
		return nil, io.EOF
	}
	page := p.pages[0]
	p.pages = p.pages[1:]
	return page, nil
}

// Without RollCall the planner would count on the votes of replicas in doubt, and without Coordinating it would judge a
// transaction that may yet commit.
func TestThePlannerGetsAllOfANodesState(t *testing.T) {
	state := &wire.Holdings{Cluster: &wire.Cluster{Revision: 7}, Busy: true, RollCall: true, Coordinating: true}
	for shard := range uint64(pageItems + 1) {
		state.Tombstones = append(state.Tombstones, &wire.Tombstone{Shard: shard, Below: 1})
	}
	pages := pagesOfState(proto.CloneOf(state))
	expect.Equal(t, "pages", len(pages), 3)

	got, err := receiveHoldings(t.Context(), &pagedPeer{pages: pages})
	expect.NoError(t, err)
	expect.Equal(t, "RollCall", got.RollCall, true)
	expect.Equal(t, "Coordinating", got.Coordinating, true)
	expect.Equal(t, "the whole state has arrived", proto.Equal(got, state), true)
}
