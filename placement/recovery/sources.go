package recovery

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

// unsettled is an error that another look may not meet.
type unsettled string

func (u unsettled) Error() string { return string(u) }

// sources is the replicas that have the last word on users' keys, and the gaps that a recovery would leave in those.
type sources struct {
	byNode map[meta.NodeID][]*wire.Source
	gaps   wire.Gaps
}

// sources takes each living shard's leader, since only that knows what is committed. A shard may be unable to commit
// anything until the recovery is over, if a lost shard's replica is in the way of a snapshot. So unless it is patient,
// it makes do with the longest log of a shard that has no working leader, which holds at least all that is committed.
func (l *Look) sources(patient bool) (sources, error) {
	if i := slices.IndexFunc(l.nodes, func(n Node) bool { return n.Coordinating }); i >= 0 {
		return sources{}, unsettled(fmt.Sprintf("%v is still in the middle of a transaction from before the loss", l.nodes[i].ID))
	}
	if slices.ContainsFunc(l.nodes, func(n Node) bool { return n.Busy }) {
		return sources{}, unsettled("the nodes are still carrying out an earlier recovery's orders")
	}
	s := sources{byNode: map[meta.NodeID][]*wire.Source{}}
	add := func(r *replica, keys meta.Range, wholeLog bool) {
		s.byNode[r.node()] = append(s.byNode[r.node()], &wire.Source{Shard: r.Shard, Keys: keys.Proto(), WholeLog: wholeLog && !r.Stopped})
	}
	living, estates := l.share()
	best := l.bestInformed()
	for _, e := range living {
		for _, keys := range e.keys {
			r := best[e.from.shard.ID]
			if patient && !r.working() {
				return s, unsettled(fmt.Sprintf("shard %d has a live majority and no leader", r.Shard))
			}
			add(r, keys, !r.working())
		}
	}
	for _, e := range estates {
		for _, keys := range e.keys {
			gap := &wire.Gap{Keys: keys.Proto()}
			if e.from != nil {
				// The end of its log may be a deposed leader's, whose revisions say nothing of what it lacks.
				gap.After = cmp.Or(e.from.ForceCommittedAfter, e.from.Revision)
				add(e.from, keys, l.longest[e.from.shard.ID] == e.from)
			}
			s.gaps = append(s.gaps, gap)
		}
	}
	slices.SortFunc(s.gaps, func(a, b *wire.Gap) int { return slices.Compare(a.Keys.Start, b.Keys.Start) })
	return s, nil
}

func (r *replica) working() bool { return r.Leads && r.Ready }

// bestInformed has each shard's working leader of the latest term, or else its longest log.
func (l *Look) bestInformed() map[meta.ShardID]*replica {
	rank := func(r *replica) uint64 {
		if r.working() {
			return r.Term
		}
		return 0
	}
	best := map[meta.ShardID]*replica{}
	for _, r := range l.replicas {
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

// trace passes all that a sieve lets through to take, node by node.
func (s sources) trace(c Cluster, sieve *wire.Sieve, take func(*wire.Traces)) error {
	for _, id := range slices.Sorted(maps.Keys(s.byNode)) {
		stale := false
		err := c.Trace(id, &wire.TraceRequest{Sieve: sieve, Sources: s.byNode[id]}, func(traces *wire.Traces) {
			stale = stale || traces.Stale
			take(traces)
		})
		if err != nil {
			return unsettled(fmt.Sprintf("%v did not say what it knows of transactions: %v", id, err))
		}
		if stale {
			return unsettled(fmt.Sprintf("the shards on %v keep changing", id))
		}
	}
	return nil
}
