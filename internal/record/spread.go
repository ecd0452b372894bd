package record

import (
	"context"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/peer"
	"github.com/shardd/shardd/internal/rpc"
	"github.com/shardd/shardd/internal/wire"
)

// spreadTimeout is how long a silent node holds up a change of grants.
const spreadTimeout = 2 * time.Second

// Spread hands the view's record to every other member, and lists those that did not confirm that they have it.
func Spread(ctx context.Context, view *peer.View, pool *peer.Pool) (unconfirmed []uint32) {
	ctx, cancel := context.WithTimeout(ctx, min(spreadTimeout, rpc.Patience(ctx, spreadTimeout)))
	defer cancel()
	var calls sync.WaitGroup
	unconfirmed = make([]uint32, len(view.Members))
	for i, member := range view.Members {
		if member.Id == view.Self.Node || member.State == wire.Member_RETIRED {
			continue
		}
		calls.Go(func() {
			target := peer.Target{Address: member.Address, Node: meta.NodeID(member.Id), Purpose: peer.Bulk}
			if _, err := pool.Peer(target).Adopt(ctx, view.Record); err != nil {
				unconfirmed[i] = member.Id
			}
		})
	}
	calls.Wait()
	return slices.DeleteFunc(unconfirmed, func(id uint32) bool { return id == 0 })
}

// Adopter is the other end of Spread.
type Adopter struct{ Book *peer.Book }

// Adopt implements that call of wire.PeerServer.
func (a Adopter) Adopt(_ context.Context, record *wire.Cluster) (*wire.Nothing, error) {
	if view := a.Book.View(); !view.IsMember() || record.Id != view.Self.ClusterId || record.Settings == nil {
		return nil, status.Error(codes.FailedPrecondition, "that is not a record of this node's cluster")
	}
	a.Book.SetRecord(record)
	return &wire.Nothing{}, nil
}
