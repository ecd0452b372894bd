package sim

import (
	"slices"
	"time"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node"
	"github.com/shardd/shardd/raft"
)

// An outage is any time in which a renewal of a key could not have been acknowledged. The simulator judges that from
// outside, by what it has done to the machines and the network and by whether logs move, and asks no node what it noticed.

const (
	// serviceSample is how often it looks.
	serviceSample = 50 * ms
	// shortestOutage is the length from which an outage is promised a grace.
	shortestOutage = time.Second
)

// outage is the first and the last look at which a key could not have been renewed, in true time.
type outage struct{ began, ended time.Duration }

// grace is how long after the outage a key must stay. A node learns late of a commit, and so of where an outage began.
func (o outage) grace(ttl time.Duration) time.Duration {
	length := o.ended - o.began
	if length < shortestOutage+serviceSample {
		return 0
	}
	return min(max(length, 2*(length-shortestOutage)), maxGrace, max(ttl, minGrace))
}

// trackOutages notes the outages of every key that has been given a time to live.
func (c *cluster) trackOutages() {
	expiry := c.observer.expiry
	var look func()
	look = func() {
		c.after(serviceSample, look)
		expiry.inOutage = false
		if len(expiry.outages) == 0 || !c.observer.clocks.sound {
			return
		}
		serving := c.servingRanges()
		for key, outages := range expiry.outages {
			if slices.ContainsFunc(serving, func(keys meta.Range) bool { return keys.Contains(key) }) {
				continue
			}
			expiry.inOutage = true
			if last := len(outages) - 1; last >= 0 && outages[last].ended == c.now-serviceSample {
				outages[last].ended = c.now
			} else {
				expiry.outages[key] = append(outages, outage{began: c.now, ended: c.now})
			}
		}
	}
	c.after(serviceSample, look)
}

// servingRanges gives the keys of the shards that have committed since the last look, or could now.
func (c *cluster) servingRanges() (serving []meta.Range) {
	for _, m := range c.machines {
		if m.process != nil {
			m.process.noteCommits()
		}
		for view := range m.views() {
			if takesWrites(view) && view.Raft.Applied == view.Raft.Last.Index && !m.process.paused && c.reachesMajority(m, view) {
				serving = append(serving, view.Descriptor.Range)
			}
		}
	}
	expiry := c.observer.expiry
	serving = append(serving, expiry.committed...)
	expiry.committed = nil
	if c.scenario.Etcd && !slices.ContainsFunc(c.machines, (*machine).runsCounter) {
		return nil
	}
	return serving
}

// runsCounter reports whether a node may be giving out the revisions of an etcd cluster, without which no key can be renewed.
func (m *machine) runsCounter() bool {
	for view := range m.views() {
		if view.Address.Shard == meta.SystemShard && view.Raft.Role == raft.Leader {
			return !m.process.paused
		}
	}
	return false
}

// noteCommits notes the keys of the shards that have applied a new entry of their leader here. During an outage it follows
// every turn, since a leader may commit and then crash or be deposed before the next look.
func (p *process) noteCommits() {
	for view := range p.views() {
		if takesWrites(view) && view.AppliedTerm == view.Raft.Term && view.Raft.Applied != p.applied[view.Address.Shard] {
			p.applied[view.Address.Shard] = view.Raft.Applied
			p.observer.expiry.committed = append(p.observer.expiry.committed, view.Descriptor.Range)
		}
	}
}

// takesWrites reports whether a replica leads a shard of users' keys that is not frozen.
func takesWrites(view node.ReplicaView) bool {
	return view.Raft.Role == raft.Leader && view.Address.Shard != meta.SystemShard && view.Descriptor.Frozen == nil
}

func (c *cluster) reachesMajority(leader *machine, view node.ReplicaView) bool {
	able := 0
	for _, id := range view.Descriptor.Voters {
		m := c.machine(id.Node())
		syncs := m.process != nil && !m.process.paused && !m.syncsHeld && c.now >= m.stalledUntil
		if syncs && !c.network.isCut(leader.id, m.id) && !c.network.isCut(m.id, leader.id) {
			able++
		}
	}
	// The applied descriptor may be behind a change of members, which a majority of others could commit.
	return able > len(view.Descriptor.Voters)/2 || view.Descriptor.Moving()
}
