package node

import (
	"time"

	"github.com/tidwall/btree"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

const (
	// pinGrace is how long a node that has just started waits for the pins that it has forgotten.
	pinGrace = 3 * time.Second
	// horizonRetry is the wait after which a shard that a pin held back is looked at again.
	horizonRetry = time.Second
)

// horizons is what a node needs to move the horizons of the shards that it leads.
type horizons struct {
	// opens is when this node may first move one.
	opens time.Duration
	// timers holds the led shards that have history. Busy ones move their horizons with their writes; these are for the rest.
	// A timer fires when its time is older than the history, so a change of that setting moves it.
	timers *btree.BTreeG[timer]
}

func newHorizons(now Time) horizons {
	return horizons{opens: now.Elapsed + pinGrace, timers: newTimers()}
}

func (n *Node) awaitsPins() bool { return n.clock.machine.Elapsed < n.horizons.opens }

func (n *Node) historyStart() meta.Time {
	if n.awaitsPins() || n.holdsHistory() {
		return 0
	}
	return n.clock.time().Add(-time.Duration(n.cluster.Settings.HistoryMs) * time.Millisecond)
}

// horizon is the highest that the pins let a leader propose.
func (n *Node) horizon(r *replica) meta.Revision {
	keys := r.state.Descriptor.Range
	if r.state.Descriptor.Absorbing != nil || !r.settled() {
		keys.End = "" // By the time that the command is applied, a merge may have brought in the keys above.
	}
	return n.pinnedLimit(r, keys)
}

func (n *Node) setHorizonTimer(r *replica) {
	if _, oldest, due := r.state.OldestPeriod(); due && !r.timed {
		r.timed = true
		n.horizons.timers.Set(timer{at: max(min(oldest, n.clock.time()), n.historyStart().Add(horizonRetry)), replica: r})
	}
}

func (n *Node) tickHorizons() {
	h := &n.horizons
	n.pins.expire(n.clock.machine.Elapsed)
	n.weighPinnedHistory()
	for range n.cfg.Limits.WakesPerTick {
		next, found := h.timers.Min()
		if !found || next.at > n.historyStart() {
			return
		}
		h.timers.Delete(next)
		r := next.replica
		if r.timed = false; r.removed || !r.leads() {
			continue
		}
		n.touch(r)
		oldest, written, due := r.state.OldestPeriod()
		if horizon := n.horizon(r); due && oldest <= horizon && written <= n.historyStart() && r.state.Descriptor.Frozen == nil && r.raft.HasRoom() {
			n.propose(r, &wire.Command{GcThreshold: int64(horizon)}, nil)
		}
	}
}
