package placement

const (
	// A node takes part in fullMoves moves of full shards at once, or tinyMoves of tiny ones, as source and again as
	// target. That keeps its disk and network busy, and leaves most of both to callers.
	fullMoves = 2
	tinyMoves = 32
	// A quick order is one that moves no data: a transfer, a split or a merge. Each pauses a shard's callers and may cost a
	// sync, so a node has only so many outstanding, and a pass gives only so many.
	maxQuickOrdersPerNode = 128
	maxQuickOrdersPerPass = 4096
)

// weight is how much of a node's budget a move takes. The budget is tinyMoves * ShardBytes.
func (p *pass) weight(size int64) int64 {
	const full = tinyMoves / fullMoves
	return max(min(size, p.ShardBytes)*full, p.ShardBytes)
}

func (p *pass) withinBudget(weight int64) bool { return weight <= tinyMoves*p.ShardBytes }

// canSend reports whether both sources of a move have room for it: the leader, which sends the data,
// and any live node that gives its replica up.
func (p *pass) canSend(g *group, from *node) bool {
	return p.withinBudget(g.leader.sending+p.weight(g.size)) && (from == nil || p.withinBudget(from.sending+p.weight(g.size)))
}

// canReceive reports whether a node has reported its disk, and has room in its budget for one more incoming move.
func (p *pass) canReceive(g *group, to *node) bool {
	return to.Reported && p.withinBudget(to.receiving+p.weight(g.size))
}

func (p *pass) canOrderQuick(leader *node) bool {
	return leader.quickOrders < maxQuickOrdersPerNode && p.quickOrders < maxQuickOrdersPerPass
}

// move orders a replica replaced, or only added (from is nil) or only removed (to is nil).
func (p *pass) move(g *group, from, to *node) {
	p.order(g, Order{Kind: Move, From: from.id(), To: to.id()})
}

func (p *pass) transfer(g *group, to *node) { p.order(g, Order{Kind: Transfer, To: to.ID}) }

// order adds an order to the plan, and its outcome to the tally.
func (p *pass) order(g *group, o Order) {
	o.Shard, o.Generation, o.Leader = g.ID, g.Generation, g.Leader
	g.outstanding = &datedOrder{o, p.now}
	g.busy = true
	p.plan.Orders = append(p.plan.Orders, o)
	if o.Kind != Move {
		p.quickOrders++
	}
	p.wakeIn(orderTimeout)
	p.expect(g, o)
}

// expect has the tally show an order's outcome.
func (p *pass) expect(g *group, o Order) {
	if o.Kind == Move {
		p.expectMove(g, p.node(o.From), p.node(o.To))
		return
	}
	g.leader.quickOrders++
	if o.Kind == Transfer {
		g.leader.countLeader(g, -1)
		p.node(o.To).countLeader(g, +1)
	}
}

// expectMove has the tally show a move's outcome. Either node may be nil.
func (p *pass) expectMove(g *group, from, to *node) {
	p.charge(g, from, to)
	if from != nil {
		from.countReplica(g, -1)
		from.departing += g.size
	}
	if to == nil {
		return
	}
	to.countReplica(g, +1)
	to.addPeers(g.voters)
	to.arriving += g.size
	if from == g.leader {
		from.countLeader(g, -1)
		to.countLeader(g, +1)
	}
}

// charge takes a move out of its nodes' budgets, unless the shard is unreachable, since the move might then never end.
func (p *pass) charge(g *group, from, to *node) {
	if !g.reachable {
		return
	}
	g.leader.sending += p.weight(g.size)
	if from != nil && from != g.leader && from.live() {
		from.sending += p.weight(g.size)
	}
	if to != nil {
		to.receiving += p.weight(g.size)
	}
}
