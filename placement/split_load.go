package placement

import (
	"cmp"
	"slices"
	"sort"
	"time"

	"github.com/shardd/shardd/internal/meta"
)

// A split for load is a trial. It is made only where another node could take some of the calls, and where the leader has
// found a boundary that cuts hardly any transactions and scans. The boundary is removed again if fewer calls are served
// afterwards, or whenever many transactions and scans come to cross it.
const (
	// hotShare is the part of a node's fair share of all calls above which a shard is too coarse to balance.
	hotShare = 0.6
	// A split has done harm if it leaves less than harmedShare of the calls. Below goneShare, the callers have left.
	harmedShare = 0.85
	goneShare   = 0.25
	// harmTime is how long the calls must stay that low, and trialTime when a trial ends that has come to no verdict.
	harmTime  = 4 * time.Second
	trialTime = 30 * time.Second
	// After a split has done harm, its keys are not split for load for firstBan. The calls may have fallen for another
	// reason, so that is short, but each further failure makes it banGrowth times as long.
	firstBan  = time.Minute
	banGrowth = 4
	maxBan    = time.Hour
	// Boundaries do harm if they cut an operation for every crossingShare calls of the shards around them.
	// Leaders offer no boundary that cuts nearly that many.
	crossingShare = 6
)

// loadSplit is a split for load that is on trial.
type loadSplit struct {
	keys meta.Range
	// leader and load are the shard's from before the split.
	leader meta.NodeID
	load   int
	at     meta.Revision
}

// ban is some keys whose split for load did harm. Until it ends, they are merged again and not split for load.
type ban struct {
	keys   meta.Range
	length time.Duration
	until  meta.Revision
}

// loadSplits is what the planner remembers of the splits for load.
type loadSplits struct {
	trials []loadSplit
	// bans also has those that ended less than maxBan ago.
	bans []ban
	// coarseSince is when each shard's share of the calls became too large to balance.
	coarseSince map[meta.ShardID]meta.Revision
}

// ban bans some keys, for longer than the last time.
func (s *loadSplits) ban(keys meta.Range, now meta.Revision) {
	length := firstBan
	for _, earlier := range s.bans {
		if earlier.keys.Overlaps(keys) {
			length = max(length, min(banGrowth*earlier.length, maxBan))
		}
	}
	s.bans = append(s.bans, ban{keys: keys, length: length, until: now.Add(length)})
}

// splitForLoad judges the earlier splits, marks the boundaries that do harm for mergeNeighbours, and orders new splits.
func (p *pass) splitForLoad(splits *loadSplits) {
	splits.trials = slices.DeleteFunc(splits.trials, func(trial loadSplit) bool {
		over, harmful := p.judge(trial)
		if harmful {
			splits.ban(trial.keys, p.now)
		}
		return over
	})
	splits.bans = slices.DeleteFunc(splits.bans, func(b ban) bool { return b.until.Add(maxBan) <= p.now })
	for _, b := range splits.bans {
		if p.now < b.until {
			p.markForMerging(p.overlapping(b.keys))
		}
	}
	p.markCrossedBoundaries()

	// When all calls rise at once, the first shard to report seems to have most of them. So a shard is split only after it has
	// kept too large a share for burstTime.
	tooMuch, coarseSince := hotShare*p.meanLoad(), make(map[meta.ShardID]meta.Revision)
	for _, g := range p.groups {
		if heatOf(g.Load) != hot || float64(g.Load) <= tooMuch || !p.roomForHalf(g) {
			continue
		}
		coarseSince[g.ID] = cmp.Or(splits.coarseSince[g.ID], p.now)
		if g.LoadDivisible && p.mayTry(g, splits) && p.reached(coarseSince[g.ID].Add(burstTime)) {
			p.order(g, Order{Kind: SplitByLoad})
			splits.trials = append(splits.trials, loadSplit{keys: g.Range, leader: g.Leader, load: g.Load, at: p.now})
		}
	}
	splits.coarseSince = coarseSince
}

// roomForHalf reports whether some node could take half of a shard's calls, and still have clearly fewer than its leader has now.
func (p *pass) roomForHalf(g *group) bool {
	return g.leader != nil && slices.ContainsFunc(p.nodes, func(to *node) bool {
		return to.active() && (1+loadTolerance)*float64(to.load+g.load/2) < float64(g.leader.load)
	})
}

// mayTry reports whether a hot shard may be split now.
func (p *pass) mayTry(g *group, splits *loadSplits) bool {
	onTrial := slices.ContainsFunc(splits.trials, func(trial loadSplit) bool { return trial.keys.Overlaps(g.Range) })
	banned := slices.ContainsFunc(splits.bans, func(b ban) bool { return b.keys.Overlaps(g.Range) && !p.reached(b.until) })
	return !onTrial && !banned && !g.tied && p.canOrderQuick(g.leader) && p.steady(g) && p.loadMeasured(g)
}

// judge takes a trial one step on. It first has the upper part led by another node, and then compares the calls that the
// parts serve with those that the whole did. When keys arrive in order the upper part gets all the calls, so no measurement
// would show a gain in moving it.
func (p *pass) judge(trial loadSplit) (over, harmful bool) {
	parts := p.overlapping(trial.keys)
	if len(parts) < 2 {
		return p.reached(trial.at.Add(orderTimeout)), false
	}
	if p.reached(trial.at.Add(trialTime)) {
		return true, false
	}
	upper := parts[len(parts)-1]
	if upper.Leader == trial.leader && p.steady(upper) && p.canOrderQuick(upper.leader) && p.reached(upper.LeaderHeldUntil) {
		if to := upper.coolestFollower(); to != nil && to.load <= upper.leader.load {
			p.transfer(upper, to)
		}
	}
	load, changed := 0, trial.at
	for _, g := range parts {
		if !p.steady(g) || !p.loadMeasured(g) {
			return false, false
		}
		load += g.Load
		changed = max(changed, g.changed)
	}
	if left := float64(load) / float64(trial.load); left >= harmedShare || left <= goneShare {
		return true, false
	}
	harmful = p.reached(changed.Add(loadMeasuringTime + harmTime))
	return harmful, harmful
}

// markCrossedBoundaries marks the boundaries that cut many transactions and scans.
func (p *pass) markCrossedBoundaries() {
	for _, g := range p.groups {
		if heatOf(g.Crossing) == idle {
			continue
		}
		tied, load := p.overlapping(g.Reach), 0
		for _, other := range tied {
			load += other.load
		}
		if g.Crossing*crossingShare >= load {
			p.markForMerging(tied)
		}
	}
}

// markForMerging marks the boundaries between some neighbours as harmful, if the neighbours can all become one shard:
// an operator has made none of those boundaries, and the result is well below the size at which it would be split.
func (p *pass) markForMerging(neighbours []*group) {
	var bytes int64
	for i, g := range neighbours {
		bytes += g.size
		if i > 0 && g.Pinned || bytes > p.ShardBytes-p.ShardBytes/smallPart {
			return
		}
	}
	for i, g := range neighbours {
		g.tied = true
		g.harmfulStart = g.harmfulStart || i > 0
	}
}

// overlapping gives the shards that hold any key of a range.
func (p *pass) overlapping(keys meta.Range) []*group {
	first := sort.Search(len(p.groups), func(i int) bool { return p.groups[i].Range.End == "" || p.groups[i].Range.End > keys.Start })
	rest := p.groups[first:]
	return rest[:sort.Search(len(rest), func(i int) bool { return keys.End != "" && rest[i].Range.Start >= keys.End })]
}
