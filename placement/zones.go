package placement

// crowding counts the replicas in a zone, but for one that is about to move. Those on nodes that are gone will move too.
func (g *group) crowding(z *zone, moving *node) (others int) {
	for _, n := range g.voters {
		if n.zone == z && n != moving && !n.gone {
			others++
		}
	}
	return others
}

// staysSpread reports whether a move to a zone would leave the shard spread at least as evenly.
func (g *group) staysSpread(from *node, to *zone) bool {
	return to == from.zone || g.crowding(to, from) <= g.crowding(from.zone, from)
}

// evenSpread is how many replicas a shard can have, and how many of them its most crowded zone must then hold.
func (p *pass) evenSpread() (replicas, perZone int) {
	for replicas < p.Replicas && perZone < p.Replicas {
		perZone++
		for _, z := range p.zones {
			if len(z.nodes) >= perZone {
				replicas++
			}
		}
	}
	return min(replicas, p.Replicas), perZone
}

// spreadOverZones moves a replica to a zone that has fewer of the shard's other replicas.
// So with three zones that have nodes enough, none has a majority.
func (p *pass) spreadOverZones() {
	for g := range p.all {
		crowded := func(n *node) bool { return g.crowding(n.zone, n) > 0 }
		if len(p.zones) == 1 || g.count(crowded) == 0 || !p.steady(g) {
			continue
		}
		if from := g.mostDispensable(func(n *node) bool { return crowded(n) && p.holdExpired(g, n) }); from != nil {
			p.relocate(g, search{from: from, maxCrowding: g.crowding(from.zone, from) - 1, reserve: balanceReserve})
		}
	}
}
