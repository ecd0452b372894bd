package placement

import (
	"cmp"
	"slices"
	"time"

	"github.com/shardd/shardd/internal/meta"
)

// In this package, load is a rate of requests, in calls a second. A shard's load falls on its leader.
const (
	// idleLoad is so far below HotLoad that no steady load is both split and merged.
	idleLoad = 100
	// HotLoad is where a shard begins to be a noticeable part of what a node can do.
	HotLoad = 2000
	// lightLoad is a node's load that is no trouble, however little the others have.
	lightLoad = 1000
	// loadTolerance is how far above the usual load a node may be. Reported loads are only good to a fifth.
	loadTolerance = 0.25
	// burstTime is how long a load must last for anything to be done about it.
	burstTime = 3 * time.Second
	// overloadTime is how long transfers must have failed to relieve a node before data is moved for it.
	overloadTime = 10 * time.Second
)

// heat classes a shard's load. Idle shards may merge, and hot ones may split.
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
	case load < HotLoad:
		return warm
	}
	return hot
}

// meanLoad is the cluster's load divided among the active nodes.
func (t *tally) meanLoad() float64 {
	total, active := 0, 0
	for _, n := range t.nodes {
		total += n.load
		if n.active() {
			active++
		}
	}
	return float64(total) / float64(max(active, 1))
}

// keepsLoadEven reports whether a new leader would give evenLoad nothing to undo.
func (p *pass) keepsLoadEven(g *group, to *node) bool {
	after := to.load + g.load
	return g.load < idleLoad/2 || to.ID != g.relieved && float64(after) <= max(float64(g.leader.load), (1+loadTolerance/2)*p.usualLoad)
}

func (p *pass) overloaded(n *node) bool {
	return n.active() && float64(n.load) > (1+loadTolerance)*p.usualLoad
}

// overload says since when a node has had too many calls, and since when that has been so with no node away.
type overload struct{ since, unexcused meta.Revision }

// evenLoad takes shards from the busiest nodes. It takes the last pass's overloads, and returns those of this pass.
func (p *pass) evenLoad(before map[meta.NodeID]overload) map[meta.NodeID]overload {
	busiest := p.where(p.overloaded)
	slices.SortStableFunc(busiest, func(a, b *node) int { return cmp.Compare(b.load, a.load) })
	// The load of a node that is restarting goes back to it soon enough, and is no reason to move data.
	excused := slices.ContainsFunc(p.nodes, (*node).away)

	overloads := make(map[meta.NodeID]overload)
	for _, n := range busiest {
		o := overload{since: cmp.Or(before[n.ID].since, p.now)}
		if !excused {
			o.unexcused = cmp.Or(before[n.ID].unexcused, p.now)
		}
		overloads[n.ID] = o
		led := p.busiestLed(n)
		if len(led) == 0 || !p.reached(o.since.Add(burstTime)) {
			continue
		}
		p.relieveByTransfers(n, led)
		if !excused && !p.backlog && n.quickOrders == 0 && n.sending == 0 && p.reached(o.unexcused.Add(overloadTime)) {
			p.relieveByMove(n, led)
		}
	}
	return overloads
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
	return worthShifting(float64(g.load), float64(g.leader.load-load)-loadTolerance*p.usualLoad)
}

// relieveByTransfers gives leaderships to less busy followers, until the node is no longer overloaded.
func (p *pass) relieveByTransfers(n *node, led []*group) {
	for _, g := range led {
		if to := g.coolestFollower(); to != nil && p.overloaded(n) && p.canOrderQuick(n) && p.relieves(g, to.load) {
			p.transfer(g, to)
			p.noteRelief(g, n)
		}
	}
}

// relieveByMove moves one leader's replica, which takes the leadership along.
func (p *pass) relieveByMove(n *node, led []*group) {
	coolest := p.where(func(to *node) bool { return to.active() && float64(to.load) < p.usualLoad })
	slices.SortStableFunc(coolest, compareLoad)
	for _, to := range coolest {
		for _, g := range led {
			if p.relieves(g, to.load) && p.canMove(g, n, to) && g.staysSpread(n, to.zone) && p.holdExpired(g, n) {
				p.move(g, n, to)
				p.noteRelief(g, n)
				return
			}
		}
	}
}

// noteRelief keeps a leadership from going back to the node that it has relieved, unless that node was busy only because it
// led too many shards. Without the exception, the founder of a cluster would never again lead most of the shards.
func (p *pass) noteRelief(g *group, n *node) {
	if n.leaders.amount*float64(len(p.where((*node).active))) < float64(len(p.groups)) {
		g.relieved = n.ID
	}
}

func compareLoad(a, b *node) int {
	return cmp.Or(cmp.Compare(a.load, b.load), cmp.Compare(a.leaders.amount, b.leaders.amount))
}

// coolestFollower is the follower whose node has the least load, or nil if the shard has one voter.
func (g *group) coolestFollower() (coolest *node) {
	for _, n := range g.voters {
		if n != g.leader && (coolest == nil || compareLoad(n, coolest) < 0) {
			coolest = n
		}
	}
	return coolest
}
