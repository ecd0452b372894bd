package placement

// overgrown is the multiple of the size allowed at which a split stops waiting for a replica that is down or behind.
// That may last for ever, and the larger a shard the longer its repair.
const overgrown = 2

// splitLarge splits the shards that are above the size allowed.
func (p *pass) splitLarge() {
	for _, g := range p.groups {
		if g.Bytes <= p.ShardBytes || g.Indivisible || g.Counting || !p.canOrderQuick(g.leader) {
			continue
		}
		if p.steady(g) || g.Bytes > overgrown*p.ShardBytes && !g.busy && g.reachable && p.backoffOver(g) {
			p.order(g, Order{Kind: SplitBySize})
		}
	}
}
