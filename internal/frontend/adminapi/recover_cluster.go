package adminapi

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/cluster/config"
	"github.com/shardd/shardd/internal/cluster/peer"
	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/placement/recovery"
	"github.com/shardd/shardd/router"
)

// traceTimeout is how long a node may take over a stretch of its versions, behind its other jobs.
const traceTimeout = time.Minute

// Run prepares one try at a recovery, which ends when ctx does.
func (r *Recovery) Run(ctx context.Context) *recovery.Run {
	return &recovery.Run{Cluster: cluster{Recovery: r, ctx: ctx}}
}

// cluster implements recovery.Cluster, which knows nothing of contexts.
type cluster struct {
	*Recovery
	ctx context.Context
}

func (c cluster) Inventory() (*recovery.Inventory, error) { return c.takeInventory(c.ctx) }

func (c cluster) Trace(node meta.NodeID, request *wire.TraceRequest, take func(*wire.Traces)) error {
	open := func(ctx context.Context) (wire.Peer_TraceClient, error) { return c.peer(node).Trace(ctx, request) }
	return peer.Receive(c.ctx, traceTimeout, traceTimeout, open, take)
}

func (c cluster) Order(node meta.NodeID, orders []*wire.RecoveryOrder) error {
	for page := range slices.Chunk(orders, pageItems) {
		if _, err := c.peer(node).Rescue(c.ctx, &wire.RecoveryOrders{Orders: page}); err != nil {
			return fmt.Errorf("%v did not take its orders", node)
		}
	}
	return nil
}

func (c cluster) WriteOff(nodes []meta.NodeID) error {
	_, err := config.Update(c.ctx, c.Conn, config.WriteOff(nodes))
	return err
}

func (c cluster) NewShardIDs(count int) (last meta.ShardID, err error) {
	counted, err := c.Conn.WriteSystem(c.ctx, meta.ShardCounterKey, kv.Change{Kind: api.Write_ADD, Delta: int64(count)})
	return meta.ShardID(counted.GetSum()), err
}

func (c cluster) Write(key string, kind api.Write_Kind, revision meta.Revision) (*api.Result, error) {
	return c.Conn.RecoveryStep(c.ctx, key, kv.Change{Kind: kind, Bulk: &api.Bulk{RollbackTo: int64(revision)}})
}

func (c cluster) Resolve(outcome *api.Attempt) (*api.Result, error) {
	return c.Conn.RecoveryStep(c.ctx, string(outcome.Prepared[0].Start), router.Resolution(outcome))
}
