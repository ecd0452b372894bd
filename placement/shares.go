package placement

import "math"

const (
	// countTolerance is how far from even a node's replicas and leaderships may be: half of the tenth that is promised.
	countTolerance = 0.05
	// rounding absorbs the error in a computed share.
	rounding = 1e-6
)

// usage is how much a node has of something, and how much would be its even share.
type usage struct{ amount, share float64 }

func (u usage) surplus() float64 { return u.amount - u.share }

// within reports whether the node would be close enough to even after a change.
func (u usage) within(tolerance, change float64) bool {
	return math.Abs(u.surplus()+change) <= tolerance*u.share+rounding
}

// uneven reports whether something should move from one node to the other. The nodes must be more than a unit apart, and one
// of them outside the tolerance. The source must be above its share, and the target less than a unit above its own, so that
// little has to move twice.
func uneven(from, to usage, tolerance, unit float64) bool {
	over, short := from.surplus(), -to.surplus()
	return over+short > unit+rounding &&
		(over > 0 && !from.within(tolerance, 0) && short > rounding-unit || short > 0 && !to.within(tolerance, 0) && over > rounding)
}

func replicasOf(n *node) *usage { return &n.replicas }
func bytesOf(n *node) *usage    { return &n.bytes }

// computeShares works out what each node would hold if replicas and bytes were as even as zones and disks allow.
// A node that is away keeps its share, so that a restart moves nothing.
func (p *pass) computeShares() {
	p.share(replicasOf)
	p.share(bytesOf)
}

// portion is the nodes of a zone that have room, and the least and the most that each can hold with shards spread evenly.
type portion struct {
	nodes       []*node
	least, most float64
}

// at is what each of the nodes holds when the cluster is filled to a level.
func (s portion) at(level float64) float64 { return min(max(level, s.least), s.most) }

// share works out each node's even share of one quantity.
func (p *pass) share(of func(*node) *usage) {
	replicas, perZone := p.evenSpread()
	if replicas == 0 {
		return
	}
	// The amounts are whole numbers, so the order of adding them makes no difference.
	total := 0.0
	for _, n := range p.byID {
		total += of(n).amount
	}
	oneCopy := total / float64(replicas)

	var portions []portion
	for _, z := range p.zones {
		var s portion
		fixed := 0.0
		for _, n := range z.nodes {
			if n.hasRoom(p.ShardBytes, balanceReserve) {
				s.nodes = append(s.nodes, n)
			} else {
				of(n).share = of(n).amount
				fixed += of(n).amount
			}
		}
		each := func(copies int) float64 {
			return max(float64(min(copies, len(z.nodes)))*oneCopy-fixed, 0) / float64(max(len(s.nodes), 1))
		}
		s.least, s.most = each(perZone-1), each(perZone)
		portions = append(portions, s)
		total -= fixed
	}

	level := fill(portions, total, oneCopy)
	for _, s := range portions {
		for _, n := range s.nodes {
			of(n).share = s.at(level)
		}
	}
}

// fill finds by bisection the level, at most high, at which the portions hold the total between them.
func fill(portions []portion, total, high float64) float64 {
	low := 0.0
	for range 60 {
		level, held := (low+high)/2, 0.0
		for _, s := range portions {
			held += s.at(level) * float64(len(s.nodes))
		}
		if held < total {
			low = level
		} else {
			high = level
		}
	}
	return high
}
