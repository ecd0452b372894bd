package placement

import (
	"slices"
	"time"

	"github.com/shardd/shardd/internal/meta"
)

const (
	// orderTimeout is when an order with no effect counts as lost. Repeating one does no harm.
	orderTimeout = 5 * time.Second
	// loadMeasuringTime is how long a shard's load takes to be measured, after a split or under a new leader.
	loadMeasuringTime = 5 * time.Second
)

// group is a shard as one pass sees it.
type group struct {
	*shardInfo
	// voters and leader are as reported, whatever is under way.
	voters []*node
	leader *node
	// size is Bytes, or a cautious guess while that is being counted.
	size int64
	load int
	// reachable says that the leader and a majority are live. Otherwise the report may be old, and orders are useless.
	reachable bool
	// healthy says that every voter is active and keeps up.
	healthy bool
	// busy says that a change is ordered or under way, and paired that a merge is, or soon will be.
	busy, paired bool
	// tied says that the shard belongs in one with its neighbours, and harmfulStart that the one before it is among those.
	tied, harmfulStart bool
}

// addShard fills in a shard's group, and adds the shard to the tally.
func (p *pass) addShard(g *group, info *shardInfo) {
	info.stampEvents(p.now)
	if info.outstanding != nil && p.reached(info.outstanding.at.Add(orderTimeout)) {
		info.outstanding = nil
	}
	*g = group{
		shardInfo: info, voters: make([]*node, len(info.Voters)), leader: p.node(info.Leader), size: info.Bytes, load: info.Load,
		healthy: len(info.Lagging) == 0, busy: info.Changing() || info.outstanding != nil,
	}
	if info.Counting {
		g.size = max(g.size, p.ShardBytes/2)
	}
	if info.formerLoad > info.Load && !p.loadMeasured(g) {
		g.load = info.formerLoad
	}
	for i, id := range info.Voters {
		g.voters[i] = p.node(id.Node())
		g.healthy = g.healthy && g.voters[i].active()
	}
	if !g.healthy {
		info.relieved = 0 // Leaderships are dealt afresh after a restart.
	}
	g.reachable = g.leader.live() && g.count((*node).live) > len(g.voters)/2

	g.leader.countLeader(g, +1)
	for _, n := range g.voters {
		n.countReplica(g, +1)
		n.addPeers(g.voters)
		if info.ID != meta.SystemShard {
			n.groups = append(n.groups, g)
			n.uncounted = n.uncounted || info.Counting && g.reachable
		}
	}
	p.expectUnderWay(g)
}

// expectUnderWay has the tally show the outcome of the move or order that a shard is in the middle of.
func (p *pass) expectUnderWay(g *group) {
	switch {
	case len(g.Learners) > 0:
		p.expectMove(g, p.node(g.Leaving.Node()), p.node(g.Learners[0].Node()))
	case len(g.Outgoing) > 0:
		// Voters is already the outcome, but the move keeps its place in the budgets until it ends.
		var to *node
		if last := g.Voters[len(g.Voters)-1]; !slices.Contains(g.Outgoing, last) {
			to = p.node(last.Node())
		}
		p.charge(g, p.node(g.Leaving.Node()), to)
	case g.outstanding != nil:
		p.expect(g, g.outstanding.Order)
	}
}

// count counts the voters whose nodes are wanted.
func (g *group) count(wanted func(*node) bool) (count int) {
	for _, n := range g.voters {
		if wanted(n) {
			count++
		}
	}
	return count
}

func (g *group) on(n *node) bool { return slices.Contains(g.voters, n) }

// newPeers counts the pairs of nodes that would begin to exchange heartbeats because of a move.
func (g *group) newPeers(from, to *node) int {
	return g.count(func(n *node) bool { return n != from && n.index >= 0 && !to.peers[n.index] })
}

// loadMeasured reports whether the shard has been as it is for long enough to trust its load.
func (p *pass) loadMeasured(g *group) bool { return p.reached(g.changed.Add(loadMeasuringTime)) }

// backoffOver reports whether the wait after a refused order, if any, is over.
func (p *pass) backoffOver(g *group) bool {
	return g.refused == nil || p.reached(g.refused.at.Add(g.backoff))
}

// steady reports whether the shard is fit for optional work.
func (p *pass) steady(g *group) bool {
	return !g.busy && g.reachable && g.healthy && !g.Counting && p.backoffOver(g)
}

// movable reports whether a shard may be moved or transferred for balance. The caller checks for an operator's hold.
func (p *pass) movable(g *group) bool { return !g.paired && p.steady(g) && p.loadMeasured(g) }

// holdExpired reports whether no operator's hold keeps the replica on a node in place.
func (p *pass) holdExpired(g *group, n *node) bool {
	return p.reached(g.HeldUntil) && (n != g.leader || p.reached(g.LeaderHeldUntil))
}
