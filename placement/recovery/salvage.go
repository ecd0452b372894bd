// Package recovery decides how a cluster goes on after shards have lost their majority for good. From a Look
// at what the live nodes hold, it gives the Plan for people, or the next Step for the nodes. A Run takes those steps through
// a Cluster, which does all the I/O.
//
//	finish the system shard's log ─► start it again, with the lost nodes retired ─► every live node knows that
//	        ─► finish the other logs ─► finish the transactions that are known to have committed ─► (halt the living shards)
//	        ─► start the lost keys again ─► drop what is left over ─► (roll back)
//
// A follower holds acknowledged writes that it does not know to be committed, so the longest log of each shard is applied
// to its end. That may split or merge it, which is why each step is decided from a new look. The keys then start again
// as Raft groups of one voter, in a generation far above any other. Placement gives them their other replicas.
//
// A transaction is torn if some of its writes survive and others do not. The links of its versions show that, and the
// operator then has a Choice.
//
// The names are those of a will. An estate is the keys that one surviving replica leaves, and its heirs are the shards
// that start with them.
//
// No step depends on memory of the last, so a recovery that is cut short can simply be run again.
package recovery

import (
	"cmp"
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

// leap takes generations, terms and shard ids past any that the lost nodes reached, and that clients may remember.
const leap = 1 << 16

// Plan is what a recovery would do.
type Plan struct {
	// WriteOff is every node that is down, if anything is lost. Any of them might hold a later life of a shard.
	WriteOff []meta.NodeID
	// Losses has the system shard first, and then the others in key order.
	Losses []*api.Loss
	Findings
	// begun is the revision of a rollback that has yet to be finished, or 0.
	begun meta.Revision
}

// Plan has no findings, and is empty if every key is in a shard that can elect a leader.
func (l *Look) Plan() (plan Plan) {
	_, estates := l.share()
	for _, e := range slices.Concat(l.systemEstate(), estates) {
		plan.Losses = append(plan.Losses, e.losses()...)
	}
	if SortLosses(plan.Losses); len(plan.Losses) > 0 {
		plan.WriteOff = l.down()
	}
	return plan
}

// SortLosses puts them in a plan's order.
func SortLosses(losses []*api.Loss) {
	rank := func(loss *api.Loss) string {
		if meta.ShardID(loss.Shard) == meta.SystemShard {
			return ""
		}
		return "u" + string(loss.Keys.Start)
	}
	slices.SortFunc(losses, func(a, b *api.Loss) int { return cmp.Compare(rank(a), rank(b)) })
}

// Step is what to do next. With nothing set, the recovery is done.
type Step struct {
	// Wait is for nodes that have yet to finish the last step.
	Wait bool
	// WriteOff is retired by the order for the system shard if there is one, and must otherwise be so through that shard.
	WriteOff []meta.NodeID
	Orders   []Order
}

// Done reports whether there is nothing left to do.
func (s Step) Done() bool { return !s.Wait && len(s.WriteOff)+len(s.Orders) == 0 }

func (s Step) bequeathsUsersKeys() bool {
	return slices.ContainsFunc(s.Orders, func(o Order) bool { return len(o.Recreated) > 0 && o.Cluster == nil })
}

// Order is for one node. The heirs that have no id are to be given new ones.
type Order struct {
	Node meta.NodeID
	*wire.RecoveryOrder
	Losses []*api.Loss
}

// Next decides the next step.
func (l *Look) Next() Step {
	system := l.systemEstate()
	_, users := l.share()
	inherited := slices.DeleteFunc(slices.Clone(users), func(e estate) bool { return len(e.keys) == 0 })
	switch down := l.down(); {
	case l.busy():
		return Step{Wait: true}
	case len(system) > 0:
		return Step{WriteOff: down, Orders: l.rescue(system)}
	case len(inherited) > 0 && len(down) > 0:
		return Step{WriteOff: down}
	case len(inherited) > 0 && !l.agreedOnRetired():
		return Step{Wait: true}
	case len(inherited) > 0:
		return Step{Orders: l.rescue(inherited)}
	case len(down) > 0:
		return Step{}
	}
	unfilled, undecided := l.neverFilled()
	orders := append(leftovers(users), unfilled...)
	return Step{Orders: orders, Wait: undecided && len(orders) == 0}
}

// rescue has all logs finished before any keys are handed on.
func (l *Look) rescue(estates []estate) (orders []Order) {
	for _, e := range estates {
		if e.from != nil && l.longest[e.from.shard.ID] == e.from && e.from.Unfinished {
			orders = append(orders, Order{Node: e.from.node(), RecoveryOrder: &wire.RecoveryOrder{From: e.from.Holding, Finish: true}})
		}
	}
	if len(orders) > 0 {
		return orders
	}
	for _, e := range estates {
		orders = append(orders, l.bequeath(e))
	}
	return orders
}

func (l *Look) bequeath(e estate) Order {
	// Two recoveries at once choose the same node, which then obeys only one.
	order := Order{Node: l.nodes[0].ID, RecoveryOrder: &wire.RecoveryOrder{Term: l.term + leap}, Losses: e.losses()}
	if e.from != nil {
		order.Node, order.From = e.from.node(), e.from.Holding
	}
	generation := l.generation + leap
	for _, keys := range e.keys {
		heir := meta.Descriptor{Range: keys, Generation: generation, Voters: []meta.ReplicaID{meta.NewReplicaID(generation, order.Node)}}
		if e.system {
			heir.ID = meta.SystemShard
		} else if e.from != nil && keys.Start == e.from.shard.Range.Start {
			// A shard is known by its first key. An older replica of one that lives on gives its keys to a new shard.
			if heir.Pinned = e.from.shard.Pinned; !l.alive[e.from.shard.ID] && e.first {
				heir.ID = e.from.shard.ID
			}
		}
		order.Recreated = append(order.Recreated, heir.Proto())
	}
	if e.system {
		order.Cluster, order.LastShardId = l.heirsRecord(), uint64(l.lastShard+leap)
	}
	return order
}

// leftovers spares a frozen replica, which its left neighbour may be about to absorb, and which otherwise goes by itself.
func leftovers(estates []estate) (orders []Order) {
	for _, e := range estates {
		if e.broken && e.from.shard.Frozen == nil {
			orders = append(orders, Order{Node: e.from.node(), RecoveryOrder: &wire.RecoveryOrder{From: e.from.Holding}})
		}
	}
	return orders
}

// neverFilled removes the replicas that wait for the data of a shard that has ended. One that a split on its own node may
// yet fill is spared. It is undecided if that would be a living shard's split: once that shard's leader has applied its
// log, the children of any such split are alive.
func (l *Look) neverFilled() (orders []Order, undecided bool) {
	applied := map[meta.ShardID]bool{}
	for _, r := range l.replicas {
		applied[r.shard.ID] = applied[r.shard.ID] || r.Leads && r.Ready && !r.Applying
	}
	for _, n := range l.nodes {
		// A split gives its children the replica id of their parent.
		maySplit, livingMaySplit := map[uint64]bool{}, map[uint64]bool{}
		for _, h := range n.Replicas {
			if id := meta.ShardID(h.Shard); h.Applied != nil && !h.Ready && !applied[id] {
				maySplit[h.Replica] = true
				livingMaySplit[h.Replica] = livingMaySplit[h.Replica] || l.alive[id]
			}
		}
		for _, h := range n.Replicas {
			switch {
			case h.Applied != nil || l.alive[meta.ShardID(h.Shard)]:
			case maySplit[h.Replica]:
				undecided = undecided || livingMaySplit[h.Replica]
			default:
				orders = append(orders, Order{Node: n.ID, RecoveryOrder: &wire.RecoveryOrder{From: h}})
			}
		}
	}
	return orders, undecided
}
