package placement

import (
	"cmp"
	"math"
	"slices"
)

const (
	// bytesTolerance is how far from even a node's bytes may be. Reported sizes are only good to a sixteenth.
	bytesTolerance = 0.10
	// sizeSteps divides the size allowed into the differences that matter when choosing a shard to move.
	sizeSteps = 8
	// sample is how many shards are compared for a move that any would do for.
	sample = 16
)

// evenReplicas evens out the number of replicas, and chooses shards of the size that evens out the bytes too.
func (p *pass) evenReplicas() {
	p.level(replicasOf, countTolerance, 1, func(from, to *node) bool {
		ideal := (from.bytes.surplus() - to.bytes.surplus()) / (from.replicas.surplus() - to.replicas.surplus())
		g := p.choose(from, to, ideal, sample, func(*group) bool { return true })
		if g != nil {
			p.move(g, from, to)
		}
		return g != nil
	})
}

// evenBytes moves a large shard, and a small one back if the replicas would otherwise become uneven.
// Nodes less than one full shard apart are even enough.
func (p *pass) evenBytes() {
	p.level(bytesOf, bytesTolerance, float64(p.ShardBytes), func(from, to *node) bool {
		if from.uncounted || to.uncounted {
			return false
		}
		var back *group
		var backSize int64
		if !keepsReplicasEven(from, to) {
			back = p.choose(to, from, 0, math.MaxInt, func(*group) bool { return true })
			if back == nil {
				return false
			}
			backSize = back.size
		}
		gap := from.bytes.surplus() - to.bytes.surplus()
		g := p.choose(from, to, float64(backSize)+gap/2, math.MaxInt, func(g *group) bool {
			net := g.size - backSize
			return net > p.ShardBytes/(4*sizeSteps) && net >= backSize/2 && worthShifting(float64(net), gap) &&
				(back == nil || back.leader != g.leader || p.withinBudget(g.leader.sending+p.weight(g.size)+p.weight(back.size)))
		})
		if g == nil {
			return false
		}
		p.move(g, from, to)
		if back != nil {
			p.move(back, to, from)
		}
		return true
	})
}

// keepsReplicasEven reports whether moving one replica between two nodes would give evenReplicas nothing to undo.
func keepsReplicasEven(from, to *node) bool {
	return from.replicas.surplus()-to.replicas.surplus() >= 1-rounding ||
		from.replicas.within(countTolerance, -1) && to.replicas.within(countTolerance, +1)
}

// worthShifting reports whether an amount narrows the gap between two nodes by so much that noise will not send it back.
func worthShifting(amount, gap float64) bool { return 1.5*amount < gap }

// level evens out one quantity. The nodes that are short take turns to get a shard from the fullest node that can give them
// one. moveOne orders such a move, or reports that it cannot.
func (p *pass) level(of func(*node) *usage, tolerance, gap float64, moveOne func(from, to *node) bool) {
	if p.backlog {
		return
	}
	emptiestFirst := func(a, b *node) int { return cmp.Compare(of(a).surplus(), of(b).surplus()) }
	targets := p.where(func(n *node) bool { return n.active() && of(n).surplus() < gap })
	sources := p.where(func(n *node) bool { return n.active() && of(n).surplus() > 0 })
	slices.SortStableFunc(sources, emptiestFirst)

	supply := func(to *node) bool {
		for i, from := range slices.Backward(sources) {
			if uneven(*of(from), *of(to), tolerance, gap) && p.withinBudget(from.sending+p.ShardBytes) && moveOne(from, to) {
				// The source now holds less, so it moves down the sorted list.
				place, _ := slices.BinarySearchFunc(sources[:i], from, emptiestFirst)
				copy(sources[place+1:], sources[place:i])
				sources[place] = from
				return true
			}
		}
		return false
	}
	for len(targets) > 0 {
		slices.SortStableFunc(targets, emptiestFirst)
		var supplied []*node
		for _, to := range targets {
			if p.withinBudget(to.receiving+p.ShardBytes) && supply(to) {
				supplied = append(supplied, to)
			}
		}
		targets = supplied
	}
}

// choose returns the shard that is closest to a size, among up to limit wanted shards that could move now, or nil. Of shards
// that are about as close, it takes the one that needs the fewest new heartbeats.
func (p *pass) choose(from, to *node, size float64, limit int, wanted func(*group) bool) (best *group) {
	// Filling what is left of a budget with smaller shards would leave the bytes uneven, and cost more moves later.
	weight := p.weight(int64(size))
	if !p.withinBudget(max(from.sending, to.receiving) + weight) {
		return nil
	}
	offers := p.offers(from, to.zone)
	if len(offers) == 0 {
		return nil
	}
	// Starting anywhere keeps neighbours, which tend to be busy together, from all going to one node.
	start, unit := p.random.IntN(len(offers)), float64(p.ShardBytes)/sizeSteps
	var bestMisfit, bestNewPeers int
	for i := 0; i < len(offers) && limit > 0; i++ {
		g := offers[(start+i)%len(offers)]
		if !wanted(g) || !p.withinBudget(g.leader.sending+weight) || !p.canMove(g, from, to) ||
			from == g.leader && !p.keepsLoadEven(g, to) {
			continue
		}
		limit--
		misfit, newPeers := int(math.Abs(float64(g.size)-size)/unit), g.newPeers(from, to)
		if best == nil || cmp.Or(misfit-bestMisfit, newPeers-bestNewPeers) < 0 {
			best, bestMisfit, bestNewPeers = g, misfit, newPeers
		}
	}
	return best
}

// canMove reports whether the budgets and the target's disk allow an optional move now.
func (p *pass) canMove(g *group, from, to *node) bool {
	return !g.busy && p.canReceive(g, to) && p.canSend(g, from) && !g.on(to) && to.hasRoom(g.size, balanceReserve)
}

// offers lists the shards whose replica on a node may go to a zone.
func (p *pass) offers(from *node, to *zone) []*group {
	offers, known := from.offers[to]
	if known {
		return offers
	}
	for _, g := range from.groups {
		if g.staysSpread(from, to) && p.movable(g) && p.holdExpired(g, from) {
			offers = append(offers, g)
		}
	}
	if from.offers == nil {
		from.offers = make(map[*zone][]*group)
	}
	from.offers[to] = offers
	return offers
}
