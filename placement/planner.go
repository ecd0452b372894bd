package placement

import (
	"math/rand/v2"

	"github.com/shardd/shardd/internal/meta"
)

// Planner holds the directory of shards and the orders that are outstanding. It is not safe for concurrent use.
type Planner struct {
	directory directory
	shifts    shifts
	tails     []tail
	overloads map[meta.NodeID]overload
	random    *rand.Rand
}

// NewPlanner knows of no shard.
func NewPlanner() *Planner {
	return &Planner{directory: directory{byID: make(map[meta.ShardID]*record)}, random: rand.New(rand.NewPCG(1, 1))}
}

// Learn takes a leader's report, which may be late, doubled or out of order.
func (p *Planner) Learn(report Shard) {
	if known := p.directory.byID[report.ID]; known != nil && report.Generation > known.Generation {
		p.shifts.note(known.Shard, report)
	}
	p.directory.learn(report)
}

// Failed says that a leader refused an order.
func (p *Planner) Failed(order Order) {
	if r := p.directory.byID[order.Shard]; r != nil {
		r.refuse(order)
	}
}

// Plan makes one pass over the cluster.
func (p *Planner) Plan(cluster Cluster) Plan {
	pass := newPass(cluster, p.random)
	pass.survey(&p.directory)
	p.shifts = pass.allowFor(p.shifts)
	pass.shareOut()

	pass.repair()
	if cluster.Settings.Balance {
		p.improve(pass)
	}
	if p.directory.complete() {
		pass.retire()
	}
	return pass.plan
}

func (p *Planner) improve(pass *pass) {
	if !pass.informed() {
		pass.splitLarge() // Nothing else can be judged by looking at one shard.
		return
	}
	pass.spreadOverZones()
	pass.relieveDisks()
	pass.splitLarge()
	p.tails = pass.handOver(p.tails)
	p.tails = append(p.tails, pass.splitHot()...)
	pass.mergeSmall()
	pass.evenReplicas()
	pass.evenBytes()
	p.overloads = pass.evenLoad(p.overloads)
	pass.evenLeaders()
}
