package recovery

import (
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

// rollForward tells locks that their transactions have committed, which the shards of the primary keys may have lost or
// forgotten. An available shard is told through its log, and the survivor of a lost one by an order. It reports whether any
// lock had yet to be told.
func rollForward(c Cluster, inv *Inventory, committed []*transaction) (changed bool, err error) {
	commits := make([][]*api.Attempt, len(inv.lost))
	for _, t := range committed {
		for _, lock := range t.locks {
			if lock.Attempt.Commit != 0 {
				continue
			}
			changed = true
			keys, outcome := meta.Reach(lock.Part), t.outcome()
			if i := slices.IndexFunc(inv.lost, func(a assignment) bool { return meta.AnyContains(a.keys, keys.Start) }); i >= 0 {
				commits[i] = append(commits[i], outcome)
				continue
			}
			// If the keys have been split meanwhile this does nothing, and the locks are found again after the next inventory.
			outcome.Prepared = []*api.Span{keys.Proto()}
			if _, err := c.Resolve(outcome); err != nil {
				return true, err
			}
		}
	}
	var orders []Order
	for i, a := range inv.lost {
		if len(commits[i]) > 0 {
			orders = append(orders, a.survivor.order(&wire.RecoveryOrder{Commits: commits[i]}))
		}
	}
	return changed, sendOrders(c, orders)
}
