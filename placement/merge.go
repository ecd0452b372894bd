package placement

import "time"

const (
	// Neighbours merge if together they are under this part of the size allowed.
	// The halves of a split by size are far above it, and the result has to triple to be split.
	smallPart = 3
	// idleTime is how long both must have been idle, so that a lull does not undo a split by load.
	idleTime = 10 * time.Second
)

// mergeNeighbours pairs neighbours off, which keeps balancing away from them, and gives each pair its next order.
// Pairs that are already under way or need no move have the first choice.
func (p *pass) mergeNeighbours() {
	var lefts []int
	for i := range len(p.groups) - 1 {
		if left := p.groups[i]; p.mergeable(left, p.groups[i+1]) {
			lefts = append(lefts, i)
		} else {
			left.partner = 0
		}
	}
	for _, first := range []func(left, right *group) bool{
		func(left, right *group) bool { return left.partner == right.ID },
		func(left, right *group) bool { return left.SameNodes(right.Descriptor) },
		func(_, _ *group) bool { return true },
	} {
		for _, i := range lefts {
			if left, right := p.groups[i], p.groups[i+1]; !left.paired && !right.paired && first(left, right) {
				p.pair(left, right)
			}
		}
	}
}

// mergeable reports whether two neighbours are healthy, and are either small and idle or parted by a harmful boundary.
func (p *pass) mergeable(left, right *group) bool {
	needless := heatOf(left.load) == idle && heatOf(right.load) == idle && left.Bytes+right.Bytes < p.ShardBytes/smallPart
	fit := func(g *group) bool { return !g.Counting && g.reachable && g.healthy && p.holdExpired(g, g.leader) }
	return !right.Pinned && (needless || right.harmfulStart) && left.Range.End == right.Range.Start &&
		len(left.voters) == len(right.voters) && fit(left) && fit(right)
}

// pair reserves two neighbours for a merge, and orders the merge or the next move that aligns them.
func (p *pass) pair(left, right *group) {
	aligned := left.SameNodes(right.Descriptor)
	mover, from, to := p.alignment(left, right)
	if !aligned && mover == nil && !left.busy && !right.busy {
		left.partner = 0
		return
	}
	left.paired, right.paired = true, true

	// The moves that align a pair change its leaders, which need not start the wait again.
	settled := func(g *group) bool {
		return p.loadMeasured(g) && (right.harmfulStart || p.reached(g.heatSince.Add(idleTime)))
	}
	switch {
	case !p.steady(left) || !p.steady(right):
	case left.partner != right.ID && (!settled(left) || !settled(right)):
	case aligned && p.canOrderQuick(left.leader):
		left.partner = 0
		p.order(left, Order{Kind: Merge, RightGeneration: right.Generation})
	case !aligned && !p.backlog && p.canSend(mover, from) && p.canReceive(mover, to):
		left.partner = right.ID
		p.move(mover, from, to)
	}
}

// alignment is the next move that brings two shards onto the same nodes. The smaller shard moves, unless only the larger can.
func (p *pass) alignment(a, b *group) (mover *group, from, to *node) {
	if a.Bytes < b.Bytes {
		a, b = b, a
	}
	if from, to := b.towards(a); to != nil {
		return b, from, to
	}
	if from, to := a.towards(b); to != nil {
		return a, from, to
	}
	return nil, nil, nil
}

// towards finds a move onto another shard's nodes, within one zone if possible.
func (g *group) towards(other *group) (from, to *node) {
	for _, source := range g.voters {
		for _, target := range other.voters {
			if other.on(source) || g.on(target) || !target.hasRoom(g.size, balanceReserve) || !g.staysSpread(source, target.zone) {
				continue
			}
			from, to = source, target
			if from.zone == to.zone {
				return from, to
			}
		}
	}
	return from, to
}
