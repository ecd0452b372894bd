package powerloss

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/cluster/config"
	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node"
	"github.com/shardd/shardd/internal/node/loop"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/router"
)

// timeout only turns a hang into a failure.
const timeout = time.Minute

// cluster has a replica of every shard on every machine.
type cluster struct {
	*testing.T
	machines []*machine
	limits   node.Limits
	client   *caller
	writers  []*writer
	conns    atomic.Uint64
	// splitsAndMerges counts the splits and merges that were answered.
	splitsAndMerges int
}

// newCluster starts nodes that keep logBytes of a shard's log for a follower. One further behind gets a snapshot.
func newCluster(t *testing.T, size, logBytes int) *cluster {
	c := &cluster{T: t, limits: node.LimitsFor(64 << 20)}
	c.limits.LogBytes = logBytes
	c.limits.FlushBytes = 8 << 10
	c.limits.ChunkBytes = 32 << 10
	for i := range size {
		c.machines = append(c.machines, &machine{id: meta.NodeID(i + 1), disk: vfs.NewCrashableMem()})
	}
	c.client = c.newCaller(t.Context())
	c.writers = newWriters(c)
	t.Cleanup(func() {
		for _, m := range c.machines {
			p := m.process.Load()
			p.end(nil)
			<-p.gone.Done()
		}
	})
	c.restart(c.machines...)
	return c
}

func (c *cluster) ids() (ids []meta.NodeID) {
	for _, m := range c.machines {
		ids = append(ids, m.id)
	}
	return ids
}

func (c *cluster) record() *wire.Cluster {
	record := &wire.Cluster{Id: "test", Settings: config.DefaultSettings()}
	s := record.Settings
	s.Replicas = uint32(len(c.machines))
	s.Balance = false
	s.FailureTimeoutMs = 200
	s.HistoryMs = 1000
	s.HistoryMaxMs = new(int64(0))
	for _, id := range c.ids() {
		record.Members = append(record.Members, &wire.Member{Id: uint32(id)})
	}
	return record
}

// restart returns once the machines serve.
func (c *cluster) restart(machines ...*machine) {
	c.Helper()
	for _, m := range machines {
		c.start(m, nil)
	}
	for _, m := range machines {
		c.await("a node serves", func() bool {
			c.mustRun(m)
			return m.process.Load().up()
		})
	}
}

func (c *cluster) mustRun(machines ...*machine) {
	c.Helper()
	for _, m := range machines {
		if cause := context.Cause(m.process.Load().life); cause != nil {
			c.Fatalf("%v has stopped: %v", m.id, cause)
		}
	}
}

// stopped is why a node has stopped by itself, if it has.
func (m *machine) stopped() error {
	if cause := context.Cause(m.process.Load().life); !errors.Is(cause, context.Canceled) {
		return cause
	}
	return nil
}

func (c *cluster) await(what string, holds func() bool) {
	c.Helper()
	ctx, cancel := context.WithTimeout(c.Context(), timeout)
	defer cancel()
	for !holds() {
		if !flow.Sleep(ctx, 5*time.Millisecond) {
			c.Fatalf("gave up waiting until %s", what)
		}
	}
}

// handOver makes a node lead every shard, so that reads come from its disk.
func (c *cluster) handOver(to *machine) {
	c.Helper()
	c.await(to.id.String()+" leads", func() bool {
		c.mustRun(to)
		ctx, cancel := context.WithTimeout(c.Context(), time.Second)
		defer cancel()
		shards, err := loop.Ask(ctx, to.process.Load().inbox, func(n *node.Node) []*api.ShardStatus { return n.Shards("", len(boundaries)+1) })
		leads, covered := err == nil, meta.Range{}
		for _, status := range shards {
			shard := meta.DescriptorFrom(status.Route.Shard)
			leads = leads && shard.Range.Start == covered.End
			if meta.NodeID(status.Route.Leader) != to.id {
				leads = false
				_, _ = c.client.do(ctx, &router.Call{Op: &router.TransferOp{Shard: shard, To: to.id}}) // The next look tells.
			}
			covered = shard.Range
		}
		return leads && len(shards) > 0 && covered.End == ""
	})
}

// audit reads back all that has been acknowledged, from each of some machines.
func (c *cluster) audit(machines ...*machine) {
	c.Helper()
	for _, m := range machines {
		c.handOver(m)
		ctx, cancel := context.WithTimeout(c.Context(), timeout)
		err := c.readBack(ctx)
		cancel()
		if err != nil {
			c.mustRun(m)
			c.Fatalf("reading from %v: %v", m.id, err)
		}
	}
}
