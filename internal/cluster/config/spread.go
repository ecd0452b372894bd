package config

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/shardd/shardd/internal/cluster/peer"
	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/rpc"
	"github.com/shardd/shardd/internal/wire"
)

const (
	// broadcastTimeout is how long a silent node holds up a change of grants.
	broadcastTimeout = 2 * time.Second
	// leaseMargin allows for another node's clock running slower than this one's.
	leaseMargin = leaseTime / 20
)

// Delivery is how far a record has spread.
type Delivery struct {
	// Unconfirmed is the members that did not confirm that they have synced it, in order.
	Unconfirmed []meta.NodeID
	// settled is when enough had, or zero.
	settled time.Time
}

// Broadcast hands the view's record to every member, this node included.
func Broadcast(ctx context.Context, view *peer.View, pool *peer.Pool) (reach Delivery) {
	ctx, cancel := withSpreadTimeout(ctx)
	defer cancel()
	var calls sync.WaitGroup
	var mu sync.Mutex
	var confirmed []meta.NodeID
	for _, member := range recordedMembers(view) {
		calls.Go(func() {
			_, err := pool.Peer(targetOf(member, peer.Bulk)).Adopt(ctx, view.Record)
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				reach.Unconfirmed = append(reach.Unconfirmed, meta.NodeID(member.Id))
				return
			}
			confirmed = append(confirmed, meta.NodeID(member.Id))
			if reach.settled.IsZero() && view.Record.Settles(confirmed) {
				reach.settled = time.Now()
			}
		})
	}
	calls.Wait()
	slices.Sort(reach.Unconfirmed)
	return reach
}

// AwaitLeases waits until no member can hold a [Lease] on an older record. It reports false if there may be one still,
// because too few members have confirmed, or because ctx leaves too little time.
func (r Delivery) AwaitLeases(ctx context.Context) bool {
	if len(r.Unconfirmed) == 0 {
		return true
	}
	wait := time.Until(r.settled.Add(leaseTime + leaseMargin))
	return !r.settled.IsZero() && wait <= rpc.Patience(ctx, wait) && flow.Sleep(ctx, wait)
}

func withSpreadTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, min(broadcastTimeout, rpc.Patience(ctx, broadcastTimeout)))
}

// recordedMembers lists the members of the view's record that are not retired, at their newest addresses.
func recordedMembers(view *peer.View) []*wire.Member {
	return slices.DeleteFunc(slices.Clone(view.Members), func(member *wire.Member) bool {
		return member.State == wire.Member_RETIRED || MemberOf(view.Record, member.StoreId) == nil
	})
}

func targetOf(member *wire.Member, purpose peer.Purpose) peer.Target {
	return peer.Target{Address: member.Address, Node: meta.NodeID(member.Id), Purpose: purpose}
}
