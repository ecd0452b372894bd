package adminapi

import (
	"context"
	"fmt"
	"sync"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/cluster/peer"
	"github.com/shardd/shardd/internal/wire"
)

// Compact has all members compact at once, and passes their progress reports on. Each member's last report says how its
// compaction ended.
func (s *Service) Compact(_ *api.CompactRequest, stream api.Admin_CompactServer) error {
	if _, err := s.Bootstrap.RequireConn(); err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(stream.Context())
	defer cancel(nil)
	var mu sync.Mutex
	var asking sync.WaitGroup
	view := s.Book.View()
	for _, id := range view.Serving() {
		pass := func(report *api.Compaction) {
			mu.Lock()
			defer mu.Unlock()
			report.Node = uint32(id)
			if err := stream.Send(report); err != nil {
				cancel(err)
			}
		}
		asking.Go(func() {
			if !followCompaction(ctx, s.Pool.Peer(view.Target(id, peer.Bulk)), pass) {
				pass(&api.Compaction{Failure: fmt.Sprintf("it does not answer at %s; start it", view.Address(id))})
			}
		})
	}
	asking.Wait()
	return context.Cause(ctx)
}

// followCompaction has one node compact, and passes on its reports. It returns false if the node never said how that
// ended.
func followCompaction(ctx context.Context, client wire.PeerClient, pass func(*api.Compaction)) (ended bool) {
	open := func(ctx context.Context) (wire.Peer_CompactClient, error) {
		return client.Compact(ctx, &api.CompactRequest{})
	}
	_ = peer.Receive(ctx, compactionSilence, compactionSilence, open, func(report *api.Compaction) {
		ended = report.Done || report.Failure != ""
		pass(report)
	})
	return ended
}
