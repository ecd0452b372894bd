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
	applied := map[meta.NodeID]map[meta.ShardID]raft.Index{}
	var look func()
	look = func() {
		c.after(serviceSample, look)
		if len(expiry.outages) == 0 || !c.observer.clocks.sound {
			return
		}
		serving := c.servingRanges(applied)
		for key, outages := range expiry.outages {
			switch last := len(outages) - 1; {
			case slices.ContainsFunc(serving, func(keys meta.Range) bool { return keys.Contains(key) }):
			case last >= 0 && outages[last].ended == c.now-serviceSample:
				outages[last].ended = c.now
			default:
				expiry.outages[key] = append(outages, outage{began: c.now, ended: c.now})
			}
		}
	}
	c.after(serviceSample, look)
}

// servingRanges gives the keys of the shards that have committed since the last look, or could now.
// It keeps each replica's applied index for the next.
func (c *cluster) servingRanges(applied map[meta.NodeID]map[meta.ShardID]raft.Index) (serving []meta.Range) {
	for _, m := range c.machines {
		before := applied[m.id]
		applied[m.id] = map[meta.ShardID]raft.Index{}
		for view := range m.views() {
			applied[m.id][view.Address.Shard] = view.Raft.Applied
			if view.Raft.Role != raft.Leader || view.Address.Shard == meta.SystemShard || view.Descriptor.Frozen != nil {
				continue
			}
			// A replica that is new since the last look, as after a restart, has committed if it has applied an entry of its own term.
			earlier, known := before[view.Address.Shard]
			served := known && view.Raft.Applied != earlier || !known && view.AppliedTerm == view.Raft.Term
			if served || view.Raft.Applied == view.Raft.Last.Index && !m.process.paused && c.reachesMajority(m, view) {
				serving = append(serving, view.Descriptor.Range)
			}
		}
	}
	return serving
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
