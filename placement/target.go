package placement

import (
	"cmp"
	"math"
	"slices"
)

// maxSearches bounds a pass's time when far more must move than can at once. The rest waits for those in flight.
const maxSearches = 2048

// search is what a rule requires of the target of a move.
type search struct {
	// from is nil for an additional replica.
	from *node
	// maxCrowding is how many of the shard's other replicas may be in the target's zone.
	maxCrowding int
	// reserve is the part of the target's disk that must stay free.
	reserve float64
	// urgent takes the best node that can start now, and does not wait for a better one that is busy or away.
	urgent bool
}

// relocate orders a move that matters for safety to the best target, or notes that it has to wait for its turn.
func (p *pass) relocate(g *group, s search) {
	crowding := p.leastCrowding(g, s)
	if crowding > s.maxCrowding {
		return
	}
	if !p.canSend(g, s.from) || p.searches >= maxSearches {
		p.backlog = true
		return
	}
	switch to := p.bestTarget(g, s, crowding); {
	case to == nil:
	case p.canReceive(g, to):
		p.move(g, s.from, to)
	default:
		p.backlog = true
		p.searches++
	}
}

// leastCrowding is the fewest other replicas of the shard in any zone that has a possible target. A node counts as possible
// even if moves in flight leave its disk short of room.
func (p *pass) leastCrowding(g *group, s search) int {
	possible := func(n *node) bool { return n.fits(g.size, s.reserve) && (n.active() || !s.urgent) && !g.on(n) }
	least := math.MaxInt
	for _, z := range p.zones {
		if crowding := g.crowding(z, s.from); least > 0 && crowding < least && slices.ContainsFunc(z.nodes, possible) {
			least = crowding
		}
	}
	return least
}

// bestTarget is the best ranked node that has room, among the zones with the given crowding.
func (p *pass) bestTarget(g *group, s search, crowding int) (best *node) {
	var bestRank rank
	for _, z := range p.zones {
		if g.crowding(z, s.from) != crowding {
			continue
		}
		for _, n := range z.nodes {
			if !n.active() || g.on(n) || !n.hasRoom(g.size, s.reserve) {
				continue
			}
			if r := p.rank(g, s, n); best == nil || r.before(bestRank) {
				best, bestRank = n, r
			}
		}
	}
	return best
}

// rank orders targets by their drawbacks, and then by how much they hold.
type rank struct {
	drawbacks       int
	replicas, bytes float64
}

func (r rank) before(other rank) bool {
	return cmp.Or(r.drawbacks-other.drawbacks, cmp.Compare(r.replicas, other.replicas), cmp.Compare(r.bytes, other.bytes)) < 0
}

// rank rates a node as the target of a move.
func (p *pass) rank(g *group, s search, n *node) rank {
	// Each drawback outweighs all those before it.
	// The lowest bits count the new pairs of nodes that would exchange heartbeats.
	const busy, filled, late, refused = 1 << 8, 1 << 9, 1 << 10, 1 << 11
	r := rank{replicas: n.replicas.surplus(), bytes: n.bytes.surplus()}
	if r.replicas > rounding-1 {
		r.drawbacks |= filled
	} else {
		// Any node that has yet to get its share will do, so it costs nothing to prefer one that needs no new heartbeats.
		r.drawbacks |= g.newPeers(s.from, n)
	}
	if !p.canReceive(g, n) {
		r.drawbacks |= busy
		if s.urgent {
			r.drawbacks |= late
		}
	}
	if g.refused != nil && g.refused.To == n.ID {
		r.drawbacks |= refused
	}
	return r
}
