package placement

import (
	"cmp"
	"slices"
)

// repair replaces the replicas on nodes that are gone, and gives each shard as many as the settings say.
// The system shard comes first, since repair itself depends on it, and then those closest to losing their majority.
func (p *pass) repair() {
	if p.system != nil && p.damaged(p.system) {
		p.repairShard(p.system)
	}
	var byMargin [][]*group
	for _, g := range p.groups {
		if p.damaged(g) {
			margin := g.margin()
			for len(byMargin) <= margin {
				byMargin = append(byMargin, nil)
			}
			byMargin[margin] = append(byMargin[margin], g)
		}
	}
	for _, g := range slices.Concat(byMargin...) {
		p.repairShard(g)
	}
}

func isGone(n *node) bool { return n.gone }

// damaged reports whether a shard needs repair, and can be given an order now.
func (p *pass) damaged(g *group) bool {
	return !g.busy && g.reachable && (len(g.voters) != p.Replicas || !g.healthy && g.count(isGone) > 0)
}

// margin is how many more voters can fail.
func (g *group) margin() int {
	return max(g.count((*node).live)-len(g.Lagging)-(len(g.voters)/2+1), 0)
}

// repairShard orders the next move that replaces, adds or removes one of a damaged shard's replicas.
func (p *pass) repairShard(g *group) {
	from, excess := g.firstToGo(), len(g.voters) > p.Replicas
	if from == nil && excess {
		from = g.mostDispensable(func(*node) bool { return true })
	}
	// The refusal of some other order is no reason to put a repair off.
	if r := g.refused; r != nil && r.Kind == Move && r.From == from.id() && !p.backoffOver(g) {
		return
	}
	if excess {
		p.shrink(g, from)
		return
	}
	p.relocate(g, search{from: from, maxCrowding: len(g.voters), reserve: fullReserve, urgent: from != nil && !from.live()})
}

// firstToGo is a voter whose node is gone, and a dead one if there is any.
func (g *group) firstToGo() (first *node) {
	for _, n := range g.voters {
		if n.gone && (first == nil || first.live() && !n.live()) {
			first = n
		}
	}
	return first
}

// shrink gives up a dead replica at any time, and a working one only while all the others work.
func (p *pass) shrink(g *group, from *node) {
	if from.live() && (len(g.Lagging) > 0 || g.count((*node).away) > 0) {
		return
	}
	if p.canSend(g, from) {
		p.move(g, from, nil)
	} else {
		p.backlog = true
	}
}

// mostDispensable is the allowed voter in the most crowded zone, and among those the one on the fullest node.
func (g *group) mostDispensable(allowed func(*node) bool) (most *node) {
	for _, n := range g.voters {
		if allowed(n) && (most == nil || cmp.Or(
			cmp.Compare(g.crowding(n.zone, n), g.crowding(most.zone, most)),
			cmp.Compare(n.replicas.surplus(), most.replicas.surplus()),
		) > 0) {
			most = n
		}
	}
	return most
}

// retire lists the leaving nodes that no shard names any more. That is sound only if every key's shard has been reported.
func (p *pass) retire() {
	for _, n := range p.nodes {
		if n.Leaving && !n.named {
			p.plan.Retire = append(p.plan.Retire, n.ID)
		}
	}
}
