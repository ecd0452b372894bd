package adminapi

import (
	"context"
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

const (
	// compactionReportPause is the time between two progress reports of a node.
	compactionReportPause = 250 * time.Millisecond
	// compactionSilence is how long a node may send no report before it is given up.
	compactionSilence = 10 * time.Second
	// gcPollPause is the time between two counts of the replicas that are still in MVCC GC.
	gcPollPause = 50 * time.Millisecond
)

// Compactor compacts its own node for any member that asks.
type Compactor struct {
	Inbox  *loop.Inbox
	Engine *pebbledb.Engine
}

// Compact implements that call of wire.PeerServer. It streams progress reports until the compaction ends.
func (c *Compactor) Compact(_ *api.CompactRequest, stream wire.Peer_CompactServer) error {
	if peer.Meant(stream.Context()) == 0 {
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

// compact has every replica run MVCC GC, waits for that, and then compacts the engine.
func (c *Compactor) compact(ctx context.Context, setProgress func(*api.Compaction)) error {
	if err := loop.Do(ctx, c.Inbox, (*node.Node).ForceGC); err != nil {
		return err
	}
	for {
		cleaning, err := loop.Ask(ctx, c.Inbox, (*node.Node).ReplicasInGC)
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
