package config

import (
	"context"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/shardd/shardd/internal/certs"
	"github.com/shardd/shardd/internal/cluster/peer"
	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node/loop"
	"github.com/shardd/shardd/internal/rpc"
	"github.com/shardd/shardd/internal/wire"
)

const (
	// broadcastTimeout is how long a silent node holds up a change of grants.
	broadcastTimeout = 2 * time.Second
	// leaseMargin allows for another node's clock running slower than this one's.
	leaseMargin = leaseTime / 20
)

// Delivery is how far a broadcast of the record has got.
type Delivery struct {
	// Unconfirmed is the members that did not confirm that they have synced it, in order.
	Unconfirmed []meta.NodeID
	// settled is when so many members had confirmed that no older copy can renew a lease (see wire.Cluster.Settles), or
	// zero.
	settled time.Time
}

// Broadcast hands the view's record to every member, this node included, and waits a short time for each to sync it.
func Broadcast(ctx context.Context, view *peer.View, pool *peer.Pool) (delivery Delivery) {
	ctx, cancel := rpc.WithTimeoutAtMost(ctx, broadcastTimeout)
	defer cancel()
	var calls sync.WaitGroup
	var mu sync.Mutex
	var confirmed []meta.NodeID
	for _, id := range recordedMembers(view) {
		calls.Go(func() {
			_, err := pool.Peer(view.Target(id, peer.Bulk)).Adopt(ctx, view.Record)
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				delivery.Unconfirmed = append(delivery.Unconfirmed, id)
				return
			}
			confirmed = append(confirmed, id)
			if delivery.settled.IsZero() && view.Record.Settles(confirmed) {
				delivery.settled = time.Now()
			}
		})
	}
	calls.Wait()
	slices.Sort(delivery.Unconfirmed)
	return delivery
}

// AwaitLeases waits until no member can hold a [Lease] on an older record. It reports false if one still may, because too
// few members have confirmed, or because ctx leaves too little time.
func (d Delivery) AwaitLeases(ctx context.Context) bool {
	if len(d.Unconfirmed) == 0 {
		return true
	}
	wait := time.Until(d.settled.Add(leaseTime + leaseMargin))
	return !d.settled.IsZero() && wait <= rpc.CallTimeout(ctx, wait) && flow.Sleep(ctx, wait)
}

// recordedMembers lists the members that are not retired, without those that are known only from their handshakes.
func recordedMembers(view *peer.View) (ids []meta.NodeID) {
	for _, member := range view.Members {
		if member.State != wire.Member_RETIRED && MemberOf(view.Record, member.StoreId) != nil {
			ids = append(ids, meta.NodeID(member.Id))
		}
	}
	return ids
}

// Receiver answers another node's [Broadcast], and the comparisons by which it renews its [Lease].
type Receiver struct {
	Book  *peer.AddressBook
	Inbox *loop.Inbox
	Certs *certs.Dir
}

// Adopt implements that call of wire.PeerServer. It returns once the record is synced.
func (r Receiver) Adopt(ctx context.Context, record *wire.Cluster) (*wire.Nothing, error) {
	if view := r.Book.View(); !view.IsMember() || record.Id != view.Self.ClusterId || record.Settings.GetFailureTimeoutMs() == 0 {
		return nil, status.Error(codes.FailedPrecondition, "that is not a record of this node's cluster")
	}
	r.Book.SetRecord(record)
	return &wire.Nothing{}, r.Inbox.Adopt(ctx, record)
}

// Compare implements that call of wire.PeerServer. It answers with this node's record if that is newer than the caller's.
func (r Receiver) Compare(_ context.Context, request *wire.CompareRequest) (*wire.Comparison, error) {
	answer := &wire.Comparison{Fingerprint: string(r.Certs.Fingerprint())}
	if own := r.Book.View().Record; own.GetRevision() > request.Revision {
		answer.Record = own
	}
	return answer, nil
}
