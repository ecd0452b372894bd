package placement

import (
	"cmp"
	"slices"
)

// maxChains bounds a pass's time, since the search for each chain may visit every shard.
const maxChains = 8

// transferable reports whether a shard's leadership may be transferred for balance.
func (p *pass) transferable(g *group) bool { return p.movable(g) && p.reached(g.LeaderHeldUntil) }

func leadsTooMany(from, to *node) bool { return uneven(from.leaders, to.leaders, countTolerance, 1) }

// evenLeaders gives every active node about as many shards to lead.
func (p *pass) evenLeaders() {
	nodes := p.where((*node).active)
	total := 0.0
	for _, n := range nodes {
		total += n.leaders.amount
	}
	for _, n := range nodes {
		n.leaders.share = total / float64(len(nodes))
	}
	if len(nodes) == 0 {
		return
	}
	fewestFirst := func(a, b *node) int { return cmp.Compare(a.leaders.amount, b.leaders.amount) }
	slices.SortStableFunc(nodes, fewestFirst)
	emptiest := nodes[0]
	slices.Reverse(nodes)

	for _, n := range nodes {
		if leadsTooMany(n, emptiest) {
			p.shedLeaders(n)
		}
	}
	// Chains are the last resort, for when all else has come to rest.
	if slices.ContainsFunc(nodes, func(n *node) bool { return n.quickOrders > 0 || n.sending > 0 }) {
		return
	}
	for range maxChains {
		if !p.chainLeaders(nodes, slices.MinFunc(nodes, fewestFirst)) {
			return
		}
	}
}

// shedLeaders transfers a node's leaderships to followers that lead too few shards.
func (p *pass) shedLeaders(n *node) {
	for _, g := range n.groups {
		if g.leader != n || !g.healthy || !p.canOrderQuick(n) {
			continue
		}
		var transferee *node
		for _, to := range g.voters {
			if leadsTooMany(n, to) && p.keepsLoadEven(g, to) && (transferee == nil || to.leaders.amount < transferee.leaders.amount) {
				transferee = to
			}
		}
		if transferee != nil && p.transferable(g) {
			p.transfer(g, transferee)
		}
	}
}

// chainLeaders passes a leadership between two nodes that have no suitable shard in common, by way of others:
// each node between them takes one shard over and hands another on.
func (p *pass) chainLeaders(fullestFirst []*node, emptiest *node) bool {
	// What a fuller node reached in vain is no use to the next either.
	reachedBy := make(map[*node]*group)
	for _, from := range fullestFirst {
		if _, seen := reachedBy[from]; seen || !leadsTooMany(from, emptiest) {
			continue
		}
		if to := p.findChain(from, reachedBy); to != nil {
			for ; to != from; to = reachedBy[to].leader {
				p.transfer(reachedBy[to], to)
			}
			return true
		}
	}
	return false
}

// findChain searches breadth first for a node with too few leaderships, noting the shard by which it reaches each node.
func (p *pass) findChain(from *node, reachedBy map[*node]*group) *node {
	reachedBy[from] = nil
	for queue := []*node{from}; len(queue) > 0; queue = queue[1:] {
		for _, g := range queue[0].groups {
			if g.leader != queue[0] {
				continue
			}
			for _, to := range g.voters {
				if _, seen := reachedBy[to]; seen || !p.keepsLoadEven(g, to) || !p.transferable(g) {
					continue
				}
				reachedBy[to] = g
				if leadsTooMany(from, to) {
					return to
				}
				queue = append(queue, to)
			}
		}
	}
	return nil
}
