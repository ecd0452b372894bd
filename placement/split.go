package placement

import (
	"sort"

	"github.com/shardd/shardd/internal/meta"
)

const (
	// hotShare is the part of a node's fair share of all calls above which a shard is too coarse to balance.
	hotShare = 0.6
	// overgrown is the multiple of the size allowed at which a split stops waiting for a replica that is down or behind.
	// That may last for ever, and the larger a shard the longer its repair.
	overgrown = 2
)

// splitLarge splits the shards that are above the size allowed.
func (p *pass) splitLarge() {
	for _, g := range p.groups {
		if g.Bytes <= p.ShardBytes || g.Indivisible || g.Counting || !p.canOrderQuick(g.leader) {
			continue
		}
		if p.steady(g) || g.Bytes > overgrown*p.ShardBytes && !g.busy && g.reachable && p.backoffOver(g) {
			p.order(g, Order{Kind: SplitBySize})
		}
	}
}

// hotTail is a split by load, whose upper part is yet to be given to another leader. When keys arrive in order that part gets
// all the calls, so no measurement would show a gain in moving it.
type hotTail struct {
	keys   meta.Range
	leader meta.NodeID
	until  meta.Revision
}

// splitHot splits the shards that get too many calls to be balanced, and returns those splits.
func (p *pass) splitHot() (hotTails []hotTail) {
	tooMuch := hotShare * p.meanLoad()
	for _, g := range p.groups {
		if heatOf(g.Load) == hot && float64(g.Load) > tooMuch && g.LoadDivisible && p.canOrderQuick(g.leader) &&
			p.steady(g) && p.loadMeasured(g) && p.reached(g.heatSince.Add(burstTime)) {
			p.order(g, Order{Kind: SplitByLoad})
			hotTails = append(hotTails, hotTail{keys: g.Range, leader: g.Leader, until: p.now.Add(orderTimeout + loadMeasuringTime)})
		}
	}
	return hotTails
}

// transferHotTails transfers the upper parts that have appeared, and returns the splits whose upper part is still with the old
// leader.
func (p *pass) transferHotTails(hotTails []hotTail) (waiting []hotTail) {
	for _, t := range hotTails {
		g := p.lastIn(t.keys)
		split := g != nil && g.Range.Start > t.keys.Start
		if p.now > t.until || split && g.Leader != t.leader {
			continue
		}
		waiting = append(waiting, t)
		if split && p.steady(g) && p.canOrderQuick(g.leader) && p.reached(g.LeaderHeldUntil) {
			if to := g.coolestFollower(); to != nil && to.load <= g.leader.load {
				p.transfer(g, to)
			}
		}
	}
	return waiting
}

// lastIn finds the last shard that starts below the end of a range.
func (p *pass) lastIn(keys meta.Range) *group {
	above := sort.Search(len(p.groups), func(i int) bool { return keys.End != "" && p.groups[i].Range.Start >= keys.End })
	if above == 0 {
		return nil
	}
	return p.groups[above-1]
}
