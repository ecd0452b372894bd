package recovery

import (
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

// finish tells locks that their transactions have committed, which the anchors may have lost or forgotten. A living shard
// is told through its log, and the survivor of a lost one by an order. It reports whether any lock had yet to be told.
func finish(c Cluster, l *Look, committed []*transaction) (changed bool, err error) {
	_, estates := l.share()
	commits := make([][]*api.Attempt, len(estates))
	for _, t := range committed {
		for _, lock := range t.locks {
			if lock.Attempt.Commit != 0 {
				continue
			}
			changed = true
			keys := meta.Reach(lock.Part)
			if i := slices.IndexFunc(estates, func(e estate) bool { return meta.AnyContains(e.keys, keys.Start) }); i >= 0 {
				commits[i] = append(commits[i], t.outcome())
			} else if err := resolve(c, t.outcome(), keys); err != nil {
				return true, err
			}
		}
	}
	var orders []Order
	for i, e := range estates {
		if len(commits[i]) > 0 {
			orders = append(orders, Order{Node: e.from.node(), RecoveryOrder: &wire.RecoveryOrder{From: e.from.Holding, Commits: commits[i]}})
		}
	}
	return changed, give(c, orders)
}

// resolve does nothing if the keys have been split meanwhile. The next look then finds the locks again.
func resolve(c Cluster, outcome *api.Attempt, keys meta.Range) error {
	outcome.Prepared = []*api.Span{keys.Proto()}
	_, err := c.Resolve(outcome)
	return err
}
