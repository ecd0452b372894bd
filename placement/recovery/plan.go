package recovery

import (
	"cmp"
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

// jump takes generations, terms and shard ids past any that the down nodes reached, and that clients may remember.
const jump = 1 << 16

// Plan is what a recovery would do, or has done.
type Plan struct {
	// WriteOff is every node that is down, if any shard is lost. Any of those nodes might hold a later state of a lost shard.
	WriteOff []meta.NodeID
	// Losses lists the key ranges that may have lost writes: the system shard first, and then the others in key order.
	Losses []*api.Loss
	Findings
	// begun is the revision of a rollback that has yet to be finished, or 0.
	begun meta.Revision
}

// Plan lists what a recovery would lose and write off, without findings on transactions. The plan is empty if every key is in
// an available shard.
func (inv *Inventory) Plan() (plan Plan) {
	for _, a := range slices.Concat(inv.lostSystemShard(), inv.lost) {
		plan.Losses = append(plan.Losses, a.losses()...)
	}
	SortLosses(plan.Losses)
	if len(plan.Losses) > 0 {
		plan.WriteOff = inv.down()
	}
	return plan
}

// SortLosses puts losses in the order of Plan.Losses.
func SortLosses(losses []*api.Loss) {
	rank := func(loss *api.Loss) string {
		if meta.ShardID(loss.Shard) == meta.SystemShard {
			return ""
		}
		return "u" + string(loss.Keys.Start)
	}
	slices.SortFunc(losses, func(a, b *api.Loss) int { return cmp.Compare(rank(a), rank(b)) })
}

// Step is what a recovery does next. With nothing set, the recovery is done.
type Step struct {
	// Wait says that the nodes have yet to finish the last step.
	Wait bool
	// WriteOff lists nodes to retire. The order that recreates the system shard retires them, if there is such an order.
	// Otherwise they must be retired by a write to that shard.
	WriteOff []meta.NodeID
	Orders   []Order
}

// Done reports whether there is nothing left to do.
func (s Step) Done() bool { return !s.Wait && len(s.WriteOff)+len(s.Orders) == 0 }

func (s Step) recreatesUserShards() bool {
	return slices.ContainsFunc(s.Orders, func(o Order) bool { return len(o.Recreated) > 0 && o.Cluster == nil })
}

// Order is a command for one node: to force-commit a replica's log, to recreate shards, to note commits in locks, or to remove
// a replica. A recreated shard whose id is 0 gets a new id before the order is sent.
type Order struct {
	Node meta.NodeID
	*wire.RecoveryOrder
	// Losses is what recreating the shards gives up.
	Losses []*api.Loss
}

// Next decides the next step.
func (inv *Inventory) Next() Step {
	system := inv.lostSystemShard()
	withKeys := slices.DeleteFunc(slices.Clone(inv.lost), func(a assignment) bool { return len(a.keys) == 0 })
	switch down := inv.down(); {
	case inv.busy():
		return Step{Wait: true}
	case len(system) > 0:
		return Step{WriteOff: down, Orders: inv.recoveryOrders(system)}
	case len(withKeys) > 0 && len(down) > 0:
		return Step{WriteOff: down}
	case len(withKeys) > 0 && !inv.agreedOnRetired():
		return Step{Wait: true}
	case len(withKeys) > 0:
		return Step{Orders: inv.recoveryOrders(withKeys)}
	case len(down) > 0:
		return Step{}
	}
	uninitialized, undecided := inv.removeUninitialized()
	orders := append(inv.removeLeftovers(), uninitialized...)
	return Step{Orders: orders, Wait: undecided && len(orders) == 0}
}

// recoveryOrders force-commits the longest log of each lost shard. Only when no such log has uncommitted entries left does it
// recreate shards, because applying those entries may change which replica holds which keys.
func (inv *Inventory) recoveryOrders(lost []assignment) (orders []Order) {
	for _, a := range lost {
		if r := a.survivor; r != nil && inv.longest[r.shard.ID] == r && r.Unfinished {
			orders = append(orders, r.order(&wire.RecoveryOrder{Finish: true}))
		}
	}
	if len(orders) > 0 {
		return orders
	}
	for _, a := range lost {
		orders = append(orders, inv.recreateOrder(a))
	}
	return orders
}

// recreateOrder makes a shard of one voter for each range of an assignment: from the survivor's data, or else empty.
func (inv *Inventory) recreateOrder(a assignment) Order {
	// Two recoveries at once choose the same node for an empty shard, and that node then obeys only one of them.
	order := Order{Node: inv.nodes[0].ID, RecoveryOrder: &wire.RecoveryOrder{}}
	if a.survivor != nil {
		order = a.survivor.order(order.RecoveryOrder)
	}
	order.Term = inv.term + jump
	order.Losses = a.losses()
	generation := inv.generation + jump
	for _, keys := range a.keys {
		shard := meta.Descriptor{Range: keys, Generation: generation, Voters: []meta.ReplicaID{meta.NewReplicaID(generation, order.Node)}}
		if a.system {
			shard.ID = meta.SystemShard
		} else if a.survivor != nil && keys.Start == a.survivor.shard.Range.Start {
			// A shard's id goes with its first key. An outdated replica of an available shard gives its keys to a new shard.
			shard.Pinned = a.survivor.shard.Pinned
			if a.lostQuorum && a.firstOfShard {
				shard.ID = a.survivor.shard.ID
			}
		}
		order.Recreated = append(order.Recreated, shard.Proto())
	}
	if a.system {
		order.Cluster = inv.recreatedRecord()
		order.LastShardId = uint64(inv.lastShard + jump)
	}
	if a.system && inv.record.Etcd {
		order.Counter = int64(inv.counter + meta.RevisionLeap)
	}
	return order
}

// recreatedRecord is the cluster record that the system shard starts again with: the survivors' newest copy, with the down
// nodes retired. A lone survivor, or fewer than half of the members, may have missed a revoke and cannot tell, so they
// withhold every grant.
func (inv *Inventory) recreatedRecord() *wire.Cluster {
	record := inv.record.Retiring(inv.down())
	if !inv.record.KnownTo(len(inv.nodes)) {
		for _, grant := range record.Grants {
			grant.Withheld = true
		}
	}
	return record
}

// removeLeftovers removes the replicas of lost shards, once all their keys are in other shards. It spares a frozen replica,
// which its left neighbour may be about to absorb, and which otherwise goes by itself.
func (inv *Inventory) removeLeftovers() (orders []Order) {
	for _, a := range inv.lost {
		if a.lostQuorum && a.survivor.shard.Frozen == nil {
			orders = append(orders, a.survivor.order(&wire.RecoveryOrder{}))
		}
	}
	return orders
}

// removeUninitialized removes the replicas that have no data, and wait for that of a shard which no longer exists. It spares
// one that a split on its own node may yet fill. If that split would be an available shard's, the result is undecided and the
// caller must wait: once that shard's leader has applied its log, the children of any such split are available.
func (inv *Inventory) removeUninitialized() (orders []Order, undecided bool) {
	applied := map[meta.ShardID]bool{} // whether the shard has a leader that has applied all it has committed
	for _, r := range inv.replicas {
		applied[r.shard.ID] = applied[r.shard.ID] || r.working() && !r.Applying
	}
	for _, n := range inv.nodes {
		// A split gives its children the replica id of their parent.
		maySplit, availableMaySplit := map[uint64]bool{}, map[uint64]bool{}
		for _, h := range n.Replicas {
			if id := meta.ShardID(h.Shard); h.Applied != nil && !h.Ready && !applied[id] {
				maySplit[h.Replica] = true
				availableMaySplit[h.Replica] = availableMaySplit[h.Replica] || inv.electable[id]
			}
		}
		for _, h := range n.Replicas {
			switch {
			case h.Applied != nil || inv.electable[meta.ShardID(h.Shard)]:
			case maySplit[h.Replica]:
				undecided = undecided || availableMaySplit[h.Replica]
			default:
				orders = append(orders, Order{Node: n.ID, RecoveryOrder: &wire.RecoveryOrder{From: h}})
			}
		}
	}
	return orders, undecided
}
