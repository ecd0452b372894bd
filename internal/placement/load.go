package placement

import (
	"cmp"
	"slices"
	"time"

	"github.com/shardd/shardd/internal/meta"
)

// Loads are in calls a second, and fall on a shard's leader.
const (
	// idleLoad is so far below hotLoad that no steady load is both split and merged.
	idleLoad = 100
	// hotLoad is where a shard begins to be a noticeable part of what a node can do.
	hotLoad = 2000
	// lightLoad is a node's load that is no trouble, however little the others have.
	lightLoad = 1000
	// A node is relieved above overloadRatio times the usual load, and given more only up to comfortRatio.
	// Reported loads are only good to a fifth.
	overloadRatio = 1.25
	comfortRatio  = 1.1
	// overloadTime is how long transfers must have failed to relieve a node before data is moved for it.
	overloadTime = 10 * time.Second
)

type heat uint8

const (
	idle heat = iota
	warm
	hot
)

func heatOf(load int) heat {
	switch {
	case load < idleLoad:
		return idle
	case load < hotLoad:
		return warm
	}
	return hot
}

func (t *tally) meanLoad() float64 {
	total, active := 0, 0
	for _, n := range t.nodes {
		if total += n.load; n.active() {
			active++
		}
	}
	return float64(total) / float64(max(active, 1))
}

// keepsLoadEven reports whether a new leader would give evenLoad nothing to undo.
func (p *pass) keepsLoadEven(g *group, to *node) bool {
	after := to.load + g.load
	return g.load < idleLoad/2 || after <= g.leader.load || float64(after) <= comfortRatio*p.usualLoad
}

func (p *pass) overloaded(n *node) bool {
	return n.active() && float64(n.load) > overloadRatio*p.usualLoad
}

// evenLoad takes shards from the busiest nodes. It is told, and returns, since when each has been overloaded.
func (p *pass) evenLoad(before map[meta.NodeID]meta.Revision) map[meta.NodeID]meta.Revision {
	busiest := p.where(p.overloaded)
	slices.SortStableFunc(busiest, func(a, b *node) int { return cmp.Compare(b.load, a.load) })
	// The load of a node that is restarting goes back to it soon enough.
	mayMove := !p.backlog && !slices.ContainsFunc(p.nodes, (*node).away)

	since := make(map[meta.NodeID]meta.Revision)
	for _, n := range busiest {
		led := p.busiestLed(n)
		p.relieveByTransfers(n, led)
		if mayMove && p.overloaded(n) && len(led) > 0 {
			since[n.ID] = cmp.Or(before[n.ID], p.now)
			if n.errands == 0 && n.sending == 0 && p.reached(since[n.ID].Add(overloadTime)) {
				p.relieveByMove(n, led)
			}
		}
	}
	return since
}

// busiestLed lists the shards that a node could give up to some effect, the busiest first.
func (p *pass) busiestLed(n *node) (led []*group) {
	for _, g := range n.groups {
		if g.leader == n && heatOf(g.load) != idle && p.relieves(g, 0) && p.transferable(g) {
			led = append(led, g)
		}
	}
	slices.SortStableFunc(led, func(a, b *group) int { return cmp.Compare(b.load, a.load) })
	return led
}

// relieves reports whether a shard would be clearly better off led by a node with this load.
func (p *pass) relieves(g *group, load int) bool {
	return worthShifting(float64(g.load), float64(g.leader.load-load)-(overloadRatio-comfortRatio)*p.usualLoad)
}

func (p *pass) relieveByTransfers(n *node, led []*group) {
	for _, g := range led {
		if to := g.coolestFollower(); to != nil && p.overloaded(n) && p.canRunErrand(n) && p.relieves(g, to.load) {
			p.transfer(g, to)
		}
	}
}

// relieveByMove moves one leader's replica, which takes the leadership along.
func (p *pass) relieveByMove(n *node, led []*group) {
	coolest := p.where(func(to *node) bool { return to.active() && float64(to.load) < p.usualLoad })
	slices.SortStableFunc(coolest, compareLoad)
	for _, to := range coolest {
		for _, g := range led {
			if p.relieves(g, to.load) && p.canMove(g, n, to) && g.staysSpread(n, to.zone) && p.released(g, n) {
				p.move(g, n, to)
				return
			}
		}
	}
}

func compareLoad(a, b *node) int {
	return cmp.Or(cmp.Compare(a.load, b.load), cmp.Compare(a.leaders.amount, b.leaders.amount))
}

func (g *group) coolestFollower() (coolest *node) {
	for _, n := range g.voters {
		if n != g.leader && (coolest == nil || compareLoad(n, coolest) < 0) {
			coolest = n
		}
	}
	return coolest
}
