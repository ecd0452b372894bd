package recovery

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

// sources is the replicas whose data will be the truth for users' keys after the recovery, and so are asked about
// transactions.
type sources struct {
	byNode map[meta.NodeID][]*wire.Source
	// gaps lists, in key order, the lost ranges and the revision after which each may lack writes.
	gaps wire.Gaps
}

// sources chooses the survivor of each lost range, and the leader of each available shard, since only a leader knows what is
// committed. A shard may be unable to commit anything until the recovery is over, if a lost shard's replica is in the way of a
// snapshot. So without waitForLeaders, a shard that has no working leader is represented by its longest log, which holds at
// least all that is committed.
func (inv *Inventory) sources(waitForLeaders bool) (sources, error) {
	if i := slices.IndexFunc(inv.nodes, func(n Node) bool { return n.Coordinating }); i >= 0 {
		return sources{}, transientError(fmt.Sprintf("%v is still in the middle of a transaction from before the loss", inv.nodes[i].ID))
	}
	if slices.ContainsFunc(inv.nodes, func(n Node) bool { return n.Busy }) {
		return sources{}, transientError("the nodes are still carrying out an earlier recovery's orders")
	}
	s := sources{byNode: map[meta.NodeID][]*wire.Source{}}
	add := func(r *replica, keys meta.Range, wholeLog bool) {
		s.byNode[r.node()] = append(s.byNode[r.node()], &wire.Source{Shard: r.Shard, Keys: keys.Proto(), WholeLog: wholeLog && !r.Stopped})
	}

	best := inv.bestInformed()
	for _, a := range inv.available {
		for _, keys := range a.keys {
			r := best[a.survivor.shard.ID]
			if waitForLeaders && !r.working() {
				return s, transientError(fmt.Sprintf("shard %d has a live majority and no leader", r.Shard))
			}
			add(r, keys, !r.working())
		}
	}
	for _, a := range inv.lost {
		for _, keys := range a.keys {
			gap := &wire.Gap{Keys: keys.Proto()}
			if a.survivor != nil {
				// A force-committed end of the log may be a deposed leader's, whose revisions say nothing of what the survivor lacks.
				gap.After = cmp.Or(a.survivor.ForceCommittedAfter, a.survivor.Revision)
				add(a.survivor, keys, inv.longest[a.survivor.shard.ID] == a.survivor)
			}
			s.gaps = append(s.gaps, gap)
		}
	}
	slices.SortFunc(s.gaps, func(a, b *wire.Gap) int { return slices.Compare(a.Keys.Start, b.Keys.Start) })
	return s, nil
}

// bestInformed gives each shard's working leader of the latest term, or else the replica with its longest log.
func (inv *Inventory) bestInformed() map[meta.ShardID]*replica {
	rank := func(r *replica) uint64 {
		if r.working() {
			return r.Term
		}
		return 0
	}
	best := map[meta.ShardID]*replica{}
	for _, r := range inv.replicas {
		if known := best[r.shard.ID]; known == nil || cmp.Or(cmp.Compare(rank(r), rank(known)), compareLogs(r, known)) > 0 {
			best[r.shard.ID] = r
		}
	}
	return best
}

// earliestGap is the lowest revision after which some keys may lack writes.
func (s sources) earliestGap() meta.Revision {
	earliest := meta.Newest
	for _, gap := range s.gaps {
		earliest = min(earliest, meta.Revision(gap.After))
	}
	return earliest
}

// inGap reports whether some of these keys are in a shard that has lost its majority.
func (s sources) inGap(keys meta.Range) bool { return len(s.gaps.Lacking(keys, meta.Newest)) > 0 }

// trace asks the sources, node by node, for their locks and decisions and for the versions that match a filter.
func (s sources) trace(c Cluster, filter *wire.VersionFilter, take func(*wire.Traces)) error {
	for _, id := range slices.Sorted(maps.Keys(s.byNode)) {
		stale := false
		err := c.Trace(id, &wire.TraceRequest{Filter: filter, Sources: s.byNode[id]}, func(traces *wire.Traces) {
			stale = stale || traces.Stale
			take(traces)
		})
		if err != nil {
			return transientError(fmt.Sprintf("%v did not say what it knows of transactions: %v", id, err))
		}
		if stale {
			return transientError(fmt.Sprintf("the shards on %v keep changing", id))
		}
	}
	return nil
}
