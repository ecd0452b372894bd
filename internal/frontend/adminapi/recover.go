package adminapi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/shardd/shardd/internal/cluster/liveness"
	"github.com/shardd/shardd/internal/cluster/peer"
	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/placement/recovery"
)

const (
	// inventoryTimeout is how long a node may take over one page of its holdings.
	inventoryTimeout = 5 * time.Second
	// maxMisses is how many inventories may fail to reach a node that is alive, which may only just have started.
	maxMisses = 2
	// inventoryPause separates two inventories.
	inventoryPause = 100 * time.Millisecond
)

// Recovery is the member that runs an unsafe recovery: it does the I/O for what package recovery decides.
type Recovery struct {
	Book *peer.AddressBook
	Pool *peer.Pool
	// Conn is the node's own connection.
	Conn *kv.Conn
}

func (r *Recovery) peer(id meta.NodeID) wire.PeerClient {
	return r.Pool.Peer(peer.Target{Address: r.Book.View().Address(id), Node: id, Purpose: peer.Bulk})
}

// takeInventory asks every member what it holds. It asks again if the answers show a newer cluster record, which may list more
// members.
func (r *Recovery) takeInventory(ctx context.Context) (*recovery.Inventory, error) {
	for misses := 0; flow.Sleep(ctx, inventoryPause); {
		view := r.Book.View()
		live := r.askMembers(ctx, view)
		if ctx.Err() != nil {
			break
		}
		if !slices.ContainsFunc(live, func(n recovery.Node) bool { return n.ID == meta.NodeID(view.Self.Node) }) {
			return nil, errors.New("the node that was asked cannot reach its own port")
		}
		if err := r.checkRestAreDown(ctx, view, live); err != nil {
			misses++
			if misses == maxMisses {
				return nil, err
			}
			continue
		}
		inventory := recovery.NewInventory(live)
		r.Book.SetRecord(inventory.Record())
		if inventory.Record().Revision <= view.Record.Revision {
			return inventory, nil
		}
	}
	return nil, ctx.Err()
}

// checkRestAreDown goes by heartbeats. Writing a node off cannot be undone, and a failed call is no proof that it is gone.
func (r *Recovery) checkRestAreDown(ctx context.Context, view *peer.View, live []recovery.Node) error {
	var listeners, missing []meta.NodeID
	for _, n := range live {
		listeners = append(listeners, n.ID)
	}
	for _, member := range view.Members {
		if id := meta.NodeID(member.Id); member.State != wire.Member_RETIRED && !slices.Contains(listeners, id) {
			missing = append(missing, id)
		}
	}
	heard, err := liveness.Heard(ctx, r.Pool, view, listeners, missing)
	if len(heard) > 0 {
		return fmt.Errorf("%v is alive, for its heartbeats arrive, but could not be asked at %s; "+
			"check that names resolve, and that new connections get through", heard[0], view.Address(heard[0]))
	}
	return err
}

// askMembers returns the holdings of the members that answer, in order of id.
func (r *Recovery) askMembers(ctx context.Context, view *peer.View) (live []recovery.Node) {
	var asking sync.WaitGroup
	var mu sync.Mutex
	for _, member := range view.Members {
		if id := meta.NodeID(member.Id); member.State != wire.Member_RETIRED {
			asking.Go(func() {
				if holdings, err := receiveHoldings(ctx, r.peer(id)); err == nil {
					mu.Lock()
					defer mu.Unlock()
					live = append(live, recovery.Node{ID: id, Holdings: holdings})
				}
			})
		}
	}
	asking.Wait()
	slices.SortFunc(live, func(a, b recovery.Node) int { return cmp.Compare(a.ID, b.ID) })
	return live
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
			whole.Replicas, whole.Tombstones = append(whole.Replicas, page.Replicas...), append(whole.Tombstones, page.Tombstones...)
		}
	})
	if err == nil && whole == nil {
		err = io.ErrUnexpectedEOF
	}
	return whole, err
}
