package placement

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/shardd/shardd/internal/meta"
)

// pass is one run of the rules, over the cluster as it will be when everything ordered so far has happened.
type pass struct {
	Settings
	now    meta.Revision
	random *rand.Rand
	tally
	// system is nil until the system shard is reported. groups is the users' shards, in key order.
	system *group
	groups []*group
	// usualLoad is what nodes are compared with: the mean, unless that is light.
	usualLoad float64

	// backlog says that a move for safety waits for its turn, so that no move for mere balance may start.
	backlog bool
	// searches counts the searches for a target that found only busy ones.
	searches int
	// quickOrders counts the transfers, splits and merges that this pass has ordered.
	quickOrders int
	plan        Plan
}

// newPass begins a pass, and asks for another when a node that is down becomes due for repair.
func newPass(cluster Cluster, random *rand.Rand) *pass {
	p := &pass{Settings: cluster.Settings, now: cluster.Now, random: random, tally: newTally(cluster)}
	for _, n := range p.nodes {
		if n.DownFor > 0 && !n.gone {
			p.wakeIn(p.RepairAfter - n.DownFor)
		}
	}
	return p
}

// addShards makes a group of each reported shard. system is nil until the system shard is reported.
func (p *pass) addShards(system *shardInfo, users *meta.RangeMap[*shardInfo]) {
	if system != nil {
		p.system = new(group)
		p.addShard(p.system, system)
	}
	groups := make([]group, users.Len())
	p.groups = make([]*group, 0, len(groups))
	absorbing := false // whether the shard before this one is merging with it
	for info := range users.All() {
		g := &groups[len(p.groups)]
		p.addShard(g, info)
		p.groups = append(p.groups, g)
		if absorbing {
			g.busy = true
			g.paired = true
		}
		absorbing = g.Absorbing != nil || g.outstanding != nil && g.outstanding.Kind == Merge
		g.paired = g.paired || absorbing || g.Frozen != nil
	}
	p.usualLoad = max(p.meanLoad(), lightLoad)
}

// all yields the system shard, and then the users'.
func (p *pass) all(yield func(*group) bool) {
	if p.system != nil && !yield(p.system) {
		return
	}
	slices.Values(p.groups)(yield)
}

// allNodesReported reports whether every live node has reported, without which the tally cannot be trusted for comparing
// nodes.
func (p *pass) allNodesReported() bool {
	return !slices.ContainsFunc(p.nodes, func(n *node) bool { return n.DownFor == 0 && !n.Reported })
}

// reached reports whether a time has come, and if not asks for a pass when it does.
// Rules ask it last, so that no pass is run for a time that changes nothing.
func (p *pass) reached(t meta.Revision) bool {
	if t <= p.now {
		return true
	}
	p.wakeIn(time.Duration(t-p.now) * time.Microsecond)
	return false
}

// wakeIn asks for another pass after at most d.
func (p *pass) wakeIn(d time.Duration) {
	if p.plan.Again == 0 || d < p.plan.Again {
		p.plan.Again = d
	}
}
