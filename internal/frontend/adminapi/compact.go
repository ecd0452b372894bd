package adminapi

import (
	"context"
	"sync"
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
	// A node says how far it has got at every reportPause, and is given up after silenceLimit without a word.
	reportPause  = 250 * time.Millisecond
	silenceLimit = 10 * time.Second
	tidyPause    = 50 * time.Millisecond
)

// Compactor compacts its own node for any member that asks.
type Compactor struct {
	Inbox  *loop.Inbox
	Engine *pebbledb.Engine
}

// Compact implements that call of wire.PeerServer.
func (c *Compactor) Compact(_ *api.CompactRequest, stream wire.Peer_CompactServer) error {
	if peer.Meant(stream.Context()) == 0 {
		return status.Error(codes.FailedPrecondition, "only a member can compact")
	}
	var working sync.WaitGroup
	defer working.Wait()
	ctx, cancel := context.WithCancel(stream.Context())
	defer cancel()

	job, ended := &compaction{Compactor: c, before: c.Engine.Used()}, make(chan error, 1)
	working.Go(func() { ended <- job.run(ctx) })
	for {
		if err := stream.Send(job.report()); err != nil {
			return err
		}
		select {
		case err := <-ended:
			return stream.Send(job.lastReport(err))
		case <-time.After(reportPause):
		}
	}
}

// compaction is one node's, while it runs.
type compaction struct {
	*Compactor
	before int64

	mu       sync.Mutex
	cleaning int
	share    float64
}

func (c *compaction) run(ctx context.Context) error {
	if err := loop.Do(ctx, c.Inbox, (*node.Node).ForceGC); err != nil {
		return err
	}
	for {
		cleaning, err := loop.Ask(ctx, c.Inbox, (*node.Node).ReplicasInGC)
		if err != nil {
			return err
		}
		if c.set(cleaning, 0); cleaning == 0 {
			return c.Engine.Compact(ctx, func(share float64) { c.set(0, share) })
		}
		flow.Sleep(ctx, tidyPause)
	}
}

func (c *compaction) set(cleaning int, share float64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.cleaning, c.share = cleaning, share
}

func (c *compaction) report() *api.Compaction {
	used := c.Engine.Used()
	c.mu.Lock()
	defer c.mu.Unlock()
	return &api.Compaction{Cleaning: uint32(c.cleaning), Share: c.share, BeforeBytes: c.before, UsedBytes: used}
}

func (c *compaction) lastReport(err error) *api.Compaction {
	report := c.report()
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
