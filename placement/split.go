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

func (p *pass) splitLarge() {
	for _, g := range p.groups {
		if g.Bytes <= p.ShardBytes || g.Indivisible || g.Counting || !p.canRunErrand(g.leader) {
			continue
		}
		if p.steady(g) || g.Bytes > overgrown*p.ShardBytes && !g.busy && g.reachable && p.rested(g) {
			p.order(g, Order{Kind: SplitBySize})
		}
	}
}

// tail is a split by load, whose upper part is yet to be given to another leader.
// When keys arrive in order that part gets all the calls, so no measurement would show a gain in moving it.
type tail struct {
	keys   meta.Range
	leader meta.NodeID
	until  meta.Revision
}

func (p *pass) splitHot() (tails []tail) {
	tooMuch := hotShare * p.meanLoad()
	for _, g := range p.groups {
		if heatOf(g.Load) == hot && float64(g.Load) > tooMuch && g.LoadDivisible && p.canRunErrand(g.leader) &&
			p.steady(g) && p.settled(g) && p.reached(g.heatSince.Add(burstTime)) {
			p.order(g, Order{Kind: SplitByLoad})
			tails = append(tails, tail{keys: g.Range, leader: g.Leader, until: p.now.Add(orderTimeout + settleTime)})
		}
	}
	return tails
}

// handOver transfers the tails that have appeared, and returns those that are still with their old leader.
func (p *pass) handOver(tails []tail) (waiting []tail) {
	for _, t := range tails {
		g := p.lastIn(t.keys)
		split := g != nil && g.Range.Start > t.keys.Start
		if p.now > t.until || split && g.Leader != t.leader {
			continue
		}
		waiting = append(waiting, t)
		if split && p.steady(g) && p.canRunErrand(g.leader) && p.reached(g.LeaderHeldUntil) {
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
