// Package recovery carries out what package salvage decides, from whichever node an operator asks.
package recovery

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/conn"
	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/liveness"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/peer"
	"github.com/shardd/shardd/internal/record"
	"github.com/shardd/shardd/internal/salvage"
	"github.com/shardd/shardd/internal/wire"
)

const (
	// silence is how long a node may take over a page.
	silence = 5 * time.Second
	// maxMisses is how many times a look may fail to reach a node that is alive, which may only just have started.
	maxMisses = 2
	// lookPause separates two looks.
	lookPause = 100 * time.Millisecond
)

// Recovery runs on one member.
type Recovery struct {
	Book *peer.Book
	Pool *peer.Pool
	// Cluster is the node's own connection.
	Cluster *conn.Conn
	// Begun says that something may have been changed.
	Begun bool
}

// Plan changes nothing.
func (r *Recovery) Plan(ctx context.Context) (salvage.Plan, error) {
	first, err := r.look(ctx)
	if err != nil {
		return salvage.Plan{}, err
	}
	earlier := first.Plan()
	if len(earlier.Losses) == 0 {
		return earlier, nil
	}
	second, err := r.look(ctx)
	if err != nil {
		return salvage.Plan{}, err
	}
	return second.Plan().Confirm(earlier), nil
}

// Apply returns what it has done, once every key is in a shard that can elect a leader.
func (r *Recovery) Apply(ctx context.Context, expendable []meta.NodeID) (done salvage.Plan, err error) {
	losses := map[string]*api.Loss{}
	var earlier salvage.Step
	for {
		look, err := r.look(ctx)
		if err != nil {
			return done, err
		}
		next := look.Next()
		step := next.Confirm(earlier)
		if earlier = next; step.Done() {
			break
		}
		if i := slices.IndexFunc(step.WriteOff, func(id meta.NodeID) bool { return !slices.Contains(expendable, id) }); i >= 0 {
			return done, fmt.Errorf("%v is down too, and the plan did not write it off; start it, or look at the plan again", step.WriteOff[i])
		}
		if step.Wait {
			continue
		}
		if err := r.take(ctx, step); err != nil {
			return done, err
		}
		done.WriteOff, earlier = append(done.WriteOff, step.WriteOff...), salvage.Step{}
		for _, order := range step.Orders {
			for _, loss := range order.Losses {
				// An order that was void is given again, perhaps to another node.
				losses[fmt.Sprint(order.Cluster != nil, meta.RangeFrom(loss.Keys))] = loss
			}
		}
	}
	done.WriteOff, done.Losses = slices.Compact(slices.Sorted(slices.Values(done.WriteOff))), slices.Collect(maps.Values(losses))
	salvage.SortLosses(done.Losses)
	return done, nil
}

func (r *Recovery) take(ctx context.Context, step salvage.Step) error {
	r.Begun = true
	if len(step.Orders) == 0 {
		_, err := record.Update(ctx, r.Cluster, record.WriteOff(step.WriteOff))
		return err
	}
	if heirs := step.Unnamed(); len(heirs) > 0 {
		counted, err := r.Cluster.WriteSystem(ctx, meta.ShardCounterKey, conn.Change{Kind: api.Write_ADD, Delta: int64(len(heirs))})
		if err != nil {
			return err
		}
		for i, heir := range heirs {
			heir.Id = uint64(counted.Sum) - uint64(len(heirs)-1-i)
		}
	}
	byNode := map[meta.NodeID][]*wire.Rescue{}
	for _, order := range step.Orders {
		byNode[order.Node] = append(byNode[order.Node], order.Rescue)
	}
	for id, orders := range byNode {
		for page := range slices.Chunk(orders, pageItems) {
			if _, err := r.peer(id).Rescue(ctx, &wire.Rescues{Orders: page}); err != nil {
				return fmt.Errorf("%v did not take its orders", id)
			}
		}
	}
	return nil
}

func (r *Recovery) peer(id meta.NodeID) wire.PeerClient {
	return r.Pool.Peer(peer.Target{Address: r.Book.View().Address(id), Node: id, Purpose: peer.Bulk})
}

// look asks every member, including any that only the others know of.
func (r *Recovery) look(ctx context.Context) (*salvage.Look, error) {
	for misses := 0; flow.Sleep(ctx, lookPause); {
		view := r.Book.View()
		live := r.gather(ctx, view)
		if ctx.Err() != nil {
			break
		}
		if !slices.ContainsFunc(live, func(n salvage.Node) bool { return n.ID == meta.NodeID(view.Self.Node) }) {
			return nil, errors.New("the node that was asked cannot reach its own port")
		}
		if err := r.checkRestAreDown(ctx, view, live); err != nil {
			if misses++; misses == maxMisses {
				return nil, err
			}
			continue
		}
		look := salvage.NewLook(live)
		if r.Book.SetRecord(look.Record()); look.Record().Revision <= view.Record.Revision {
			return look, nil
		}
	}
	return nil, ctx.Err()
}

// checkRestAreDown goes by heartbeats. Writing a node off cannot be undone, and a failed call is no proof that it is gone.
func (r *Recovery) checkRestAreDown(ctx context.Context, view *peer.View, live []salvage.Node) error {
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

func (r *Recovery) gather(ctx context.Context, view *peer.View) (live []salvage.Node) {
	var asking sync.WaitGroup
	var mu sync.Mutex
	for _, member := range view.Members {
		if id := meta.NodeID(member.Id); member.State != wire.Member_RETIRED {
			asking.Go(func() {
				if holdings, err := inventory(ctx, r.peer(id)); err == nil {
					mu.Lock()
					defer mu.Unlock()
					live = append(live, salvage.Node{ID: id, Holdings: holdings})
				}
			})
		}
	}
	asking.Wait()
	slices.SortFunc(live, func(a, b salvage.Node) int { return cmp.Compare(a.ID, b.ID) })
	return live
}

// inventory joins a node's pages, of which only the first has more than replicas and tombstones.
func inventory(ctx context.Context, client wire.PeerClient) (whole *wire.Holdings, err error) {
	open := func(ctx context.Context) (wire.Peer_InventoryClient, error) {
		return client.Inventory(ctx, &wire.Nothing{})
	}
	err = peer.Receive(ctx, silence, silence, open, func(page *wire.Holdings) {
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
