package adminapi

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/cluster/config"
	"github.com/shardd/shardd/internal/cluster/liveness"
	"github.com/shardd/shardd/internal/cluster/peer"
	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/placement/recovery"
	"github.com/shardd/shardd/router"
)

const (
	// inventoryTimeout is how long a node may take over one page of its holdings.
	inventoryTimeout = 5 * time.Second
	// maxMisses is how many inventories may fail to reach a node that is alive, which may only just have started.
	maxMisses = 2
	// inventoryPause separates two inventories.
	inventoryPause = 100 * time.Millisecond
	// traceTimeout is how long a node may take over one batch of its versions, which waits behind its other jobs.
	traceTimeout = time.Minute
)

// recoveryCluster does the I/O for one run of an unsafe recovery, on the member that the operator has called.
type recoveryCluster struct {
	// ctx ends the run. It is kept here because package recovery, which the simulator also drives, knows no contexts.
	ctx  context.Context
	book *peer.AddressBook
	pool *peer.Pool
	// conn is the member's own connection to the cluster.
	conn *kv.Conn
}

func (c recoveryCluster) peer(id meta.NodeID) wire.PeerClient {
	return c.pool.Peer(c.book.View().Target(id, peer.Bulk))
}

// Inventory implements recovery.Cluster. It asks again if the answers show a newer cluster record, which may list more members.
func (c recoveryCluster) Inventory() (*recovery.Inventory, error) {
	for misses := 0; flow.Sleep(c.ctx, inventoryPause); {
		view := c.book.View()
		live, answered, missing := c.askMembers(view.Serving())
		if c.ctx.Err() != nil {
			break
		}
		if !slices.Contains(answered, meta.NodeID(view.Self.Node)) {
			return nil, errors.New("the node that was asked cannot reach its own port")
		}
		if err := c.checkDown(view, answered, missing); err != nil {
			misses++
			if misses == maxMisses {
				return nil, err
			}
			continue
		}
		inventory := recovery.NewInventory(live)
		c.book.SetRecord(inventory.Record())
		if inventory.Record().Revision <= view.Record.Revision {
			return inventory, nil
		}
	}
	return nil, c.ctx.Err()
}

// checkDown fails if any of the listeners still gets heartbeats from a missing node. Writing a node off cannot be undone, and
// a failed call is no proof that the node is gone.
func (c recoveryCluster) checkDown(view *peer.View, listeners, missing []meta.NodeID) error {
	heard, err := liveness.Heard(c.ctx, c.pool, view, listeners, missing)
	if len(heard) > 0 {
		return fmt.Errorf("%v is alive, for its heartbeats arrive, but could not be asked at %s; "+
			"check that names resolve, and that new connections get through", heard[0], view.Address(heard[0]))
	}
	return err
}

// askMembers asks some members at once for their holdings. It returns the holdings in order of id, and also the ids of the
// members that have answered and of those that have not.
func (c recoveryCluster) askMembers(members []meta.NodeID) (live []recovery.Node, answered, missing []meta.NodeID) {
	slices.Sort(members)
	holdings, errs := make([]*wire.Holdings, len(members)), make([]error, len(members))
	var asking sync.WaitGroup
	for i, id := range members {
		asking.Go(func() { holdings[i], errs[i] = receiveHoldings(c.ctx, c.peer(id)) })
	}
	asking.Wait()
	for i, id := range members {
		if errs[i] != nil {
			missing = append(missing, id)
			continue
		}
		live = append(live, recovery.Node{ID: id, Holdings: holdings[i]})
		answered = append(answered, id)
	}
	return live, answered, missing
}

// receiveHoldings joins a node's pages, of which only the first has more than replicas and tombstones.
func receiveHoldings(ctx context.Context, client wire.PeerClient) (whole *wire.Holdings, err error) {
	open := func(ctx context.Context) (wire.Peer_InventoryClient, error) {
		return client.Inventory(ctx, &wire.Nothing{})
	}
	err = peer.Receive(ctx, inventoryTimeout, inventoryTimeout, open, func(page *wire.Holdings) {
		if whole == nil {
			whole = page
		} else {
			whole.Replicas = append(whole.Replicas, page.Replicas...)
			whole.Tombstones = append(whole.Tombstones, page.Tombstones...)
		}
	})
	if err == nil && whole == nil {
		err = io.ErrUnexpectedEOF
	}
	return whole, err
}

// Trace implements recovery.Cluster.
func (c recoveryCluster) Trace(node meta.NodeID, request *wire.TraceRequest, take func(*wire.Traces)) error {
	open := func(ctx context.Context) (wire.Peer_TraceClient, error) { return c.peer(node).Trace(ctx, request) }
	return peer.Receive(c.ctx, traceTimeout, traceTimeout, open, take)
}

// Order implements recovery.Cluster.
func (c recoveryCluster) Order(node meta.NodeID, orders []*wire.RecoveryOrder) error {
	for page := range slices.Chunk(orders, pageItems) {
		if _, err := c.peer(node).Recover(c.ctx, &wire.RecoveryOrders{Orders: page}); err != nil {
			return fmt.Errorf("%v did not take its orders", node)
		}
	}
	return nil
}

// WriteOff implements recovery.Cluster.
func (c recoveryCluster) WriteOff(nodes []meta.NodeID) error {
	_, err := config.Update(c.ctx, c.conn, config.WriteOff(nodes))
	return err
}

// NewShardIDs implements recovery.Cluster.
func (c recoveryCluster) NewShardIDs(count int) (last meta.ShardID, err error) {
	counted, err := c.conn.WriteSystem(c.ctx, meta.ShardCounterKey, kv.Change{Kind: api.Write_ADD, Delta: int64(count)})
	return meta.ShardID(counted.GetSum()), err
}

// Write implements recovery.Cluster.
func (c recoveryCluster) Write(key string, kind api.Write_Kind, revision meta.Revision) (*api.Result, error) {
	return c.conn.RecoveryStep(c.ctx, key, kv.Change{Kind: kind, Bulk: &api.Bulk{RollbackTo: int64(revision)}})
}

// Resolve implements recovery.Cluster.
func (c recoveryCluster) Resolve(outcome *api.Attempt) (*api.Result, error) {
	return c.conn.RecoveryStep(c.ctx, string(outcome.Prepared[0].Start), router.Resolution(outcome))
}
