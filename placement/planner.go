package placement

import (
	"math/rand/v2"

	"github.com/shardd/shardd/internal/meta"
)

// Planner holds the newest report of each shard, and the orders that are outstanding. It is not safe for concurrent use.
type Planner struct {
	byID map[meta.ShardID]*shardInfo
	// byRange has the users' shards, with gaps where none is reported. It lacks the system shard, whose keys are its own.
	byRange meta.RangeMap[*shardInfo]
	// These are what the rules remember from one pass to the next.
	recentMoves recentMoves
	loadSplits  loadSplits
	overloads   map[meta.NodeID]overload
	random      *rand.Rand
}

// NewPlanner returns a planner that knows of no shard.
func NewPlanner() *Planner {
	return &Planner{byID: make(map[meta.ShardID]*shardInfo), random: rand.New(rand.NewPCG(1, 1))}
}

// Learn takes a leader's report, which may be late, doubled or out of order.
func (p *Planner) Learn(report Shard) {
	known := p.byID[report.ID]
	if known != nil && report.Generation > known.Generation {
		p.recentMoves.note(known.Shard, report)
	}
	if known != nil && (known.Range == report.Range || report.ID == meta.SystemShard) {
		known.update(report)
		return
	}
	info := &shardInfo{Shard: report, changed: nextPass, heatSince: nextPass}
	if report.ID != meta.SystemShard {
		evicted, ok := p.byRange.Evict(report.Range, func(old *shardInfo) bool { return old.Generation < report.Generation })
		if !ok {
			return
		}
		for _, old := range evicted {
			delete(p.byID, old.ID)
		}
		p.byRange.Set(info)
	}
	p.byID[info.ID] = info
}

// knowsEveryKey reports whether the reports so far leave no gap in the key space, and include the system shard.
func (p *Planner) knowsEveryKey() bool {
	return p.byRange.Complete() && p.byID[meta.SystemShard] != nil
}

// Failed says that a leader refused an order.
func (p *Planner) Failed(order Order) {
	if info := p.byID[order.Shard]; info != nil {
		info.refuse(order)
	}
}

// Plan makes one pass over the cluster.
func (p *Planner) Plan(cluster Cluster) Plan {
	pass := newPass(cluster, p.random)
	pass.addShards(p.byID[meta.SystemShard], &p.byRange)
	p.recentMoves = pass.addRecentMoves(p.recentMoves)
	pass.computeShares()

	pass.repair()
	if cluster.Settings.Balance {
		p.improve(pass)
	}
	if p.knowsEveryKey() {
		pass.retire()
	}
	return pass.plan
}

// improve applies the optional rules, the most important first.
func (p *Planner) improve(pass *pass) {
	if !pass.allNodesReported() {
		pass.splitLarge() // Nothing else can be judged by looking at one shard.
		return
	}
	pass.spreadOverZones()
	pass.relieveDisks()
	pass.splitLarge()
	pass.splitForLoad(&p.loadSplits)
	pass.mergeNeighbours()
	pass.evenReplicas()
	pass.evenBytes()
	p.overloads = pass.evenLoad(p.overloads)
	pass.evenLeaders()
}
