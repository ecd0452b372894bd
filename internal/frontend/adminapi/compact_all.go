package adminapi

import (
	"context"
	"fmt"
	"sync"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/cluster/peer"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

// CompactAll has all members compact at once. It passes on their reports, of which each member's last says how it ended.
func CompactAll(ctx context.Context, members []*wire.Member, pool *peer.Pool, send func(*api.Compaction) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var mu sync.Mutex
	var asking sync.WaitGroup
	for _, member := range members {
		if member.State == wire.Member_RETIRED {
			continue
		}
		client := pool.Peer(peer.Target{Address: member.Address, Node: meta.NodeID(member.Id), Purpose: peer.Bulk})
		pass := func(report *api.Compaction) {
			mu.Lock()
			defer mu.Unlock()
			report.Node = member.Id
			if err := send(report); err != nil {
				cancel(err)
			}
		}
		asking.Go(func() {
			if !follow(ctx, client, pass) {
				pass(&api.Compaction{Failure: fmt.Sprintf("it does not answer at %s; start it", member.Address)})
			}
		})
	}
	asking.Wait()
	return context.Cause(ctx)
}

// follow reports whether the node has said how its compaction ended.
func follow(ctx context.Context, client wire.PeerClient, pass func(*api.Compaction)) (ended bool) {
	open := func(ctx context.Context) (wire.Peer_CompactClient, error) {
		return client.Compact(ctx, &api.CompactRequest{})
	}
	_ = peer.Receive(ctx, silenceLimit, silenceLimit, open, func(report *api.Compaction) {
		ended = report.Done || report.Failure != ""
		pass(report)
	})
	return ended
}
