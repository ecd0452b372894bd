package adminapi

import (
	"context"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/cluster/peer"
	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/node"
	"github.com/shardd/shardd/internal/node/loop"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/store/pebbledb"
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

const (
	// compactionReportPause is the time between two progress reports of a node.
	compactionReportPause = 250 * time.Millisecond
	// compactionSilence is how long a node may send no report before it is given up.
	compactionSilence = 10 * time.Second
	// gcPollPause is the time between two counts of the replicas that are still in MVCC GC.
	gcPollPause = 50 * time.Millisecond
	// surplusPatience is how long a node waits for the next replica to drop its surplus history. One that is cut off from its
	// leader never would.
	surplusPatience = 10 * time.Second
)

// Compactor compacts its own node for any member that asks.
type Compactor struct {
	Inbox  *loop.Inbox
	Engine *pebbledb.Engine
}

// Compact implements that call of wire.PeerServer. It streams progress reports until the compaction ends.
func (c *Compactor) Compact(_ *api.CompactRequest, stream wire.Peer_CompactServer) error {
	if peer.IntendedNode(stream.Context()) == 0 {
		return status.Error(codes.FailedPrecondition, "only a member can compact")
	}
	var working sync.WaitGroup
	defer working.Wait()
	ctx, cancel := context.WithCancel(stream.Context())
	defer cancel()

	var latest atomic.Pointer[api.Compaction]
	before, ended := c.Engine.Used(), make(chan error, 1)
	report := func() *api.Compaction {
		progress := latest.Load()
		return &api.Compaction{Cleaning: progress.GetCleaning(), Share: progress.GetShare(), BeforeBytes: before, UsedBytes: c.Engine.Used()}
	}
	working.Go(func() { ended <- c.compact(ctx, latest.Store) })
	for {
		if err := stream.Send(report()); err != nil {
			return err
		}
		select {
		case err := <-ended:
			return stream.Send(withOutcome(report(), err))
		case <-time.After(compactionReportPause):
		}
	}
}

// dropSurplus has the leaders of the node's shards give up all history beyond the history setting, and waits for that.
func (c *Compactor) dropSurplus(ctx context.Context, setProgress func(*api.Compaction)) error {
	began, err := loop.Ask(ctx, c.Inbox, (*node.Node).Time)
	if err != nil {
		return err
	}
	for fewest, fewerAt := math.MaxInt, time.Now(); time.Since(fewerAt) < surplusPatience; flow.Sleep(ctx, gcPollPause) {
		left, err := loop.Ask(ctx, c.Inbox, func(n *node.Node) int { return n.GC().DropSurplus(began) })
		if err != nil || left == 0 {
			return err
		}
		setProgress(&api.Compaction{Cleaning: uint32(left)})
		if left < fewest {
			fewest, fewerAt = left, time.Now()
		}
	}
	return nil
}

// Run compacts the node for a caller that wants no reports.
func (c *Compactor) Run(ctx context.Context) error { return c.compact(ctx, func(*api.Compaction) {}) }

// compact drops the surplus history, has every replica run MVCC GC, waits for that, and then compacts the engine.
func (c *Compactor) compact(ctx context.Context, setProgress func(*api.Compaction)) error {
	if err := c.dropSurplus(ctx, setProgress); err != nil {
		return err
	}
	if err := loop.Do(ctx, c.Inbox, func(n *node.Node) { n.GC().ForceGC() }); err != nil {
		return err
	}
	for {
		cleaning, err := loop.Ask(ctx, c.Inbox, func(n *node.Node) int { return n.GC().ReplicasInGC() })
		if err != nil {
			return err
		}
		setProgress(&api.Compaction{Cleaning: uint32(cleaning)})
		if cleaning == 0 {
			return c.Engine.Compact(ctx, func(share float64) { setProgress(&api.Compaction{Share: share}) })
		}
		flow.Sleep(ctx, gcPollPause)
	}
}

// withOutcome makes a report the last one, by adding how the compaction ended.
func withOutcome(report *api.Compaction, err error) *api.Compaction {
	switch {
	case err == nil:
		report.Done, report.Share = true, 1
	case pebbledb.IsNoSpace(err):
		report.Failure, report.NoSpace = "its disk has no room to rewrite a file; free some space there", true
	default:
		report.Failure = err.Error()
	}
	return report
}
