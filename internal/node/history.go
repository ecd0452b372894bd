package node

import (
	"slices"
	"time"

	"github.com/tidwall/btree"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

const (
	// pinLife is how long a pin holds unless it is renewed. A node that has just started waits pinGrace
	// for those that it has forgotten.
	pinLife  = 10 * time.Second
	pinGrace = 3 * time.Second
	// maxPins is where further pins are folded together, which protects more than it must.
	maxPins = 256
	// horizonRetry is the wait after which a shard that a pin held back is looked at again.
	horizonRetry = time.Second
)

// horizons is what a node needs to move the horizons of the shards that it leads.
type horizons struct {
	pins []pin
	// opens is when this node may first move one.
	opens time.Duration
	// timers holds the led shards that have history. Busy ones move their horizons with their writes; these are for the rest.
	// A timer fires when its revision is older than the history. It holds no time, so a change of that setting moves it.
	timers *btree.BTreeG[timer]
}

// pin keeps a range readable at a revision.
type pin struct {
	conn     ConnID
	keys     meta.Range
	revision meta.Revision
	expires  time.Duration
}

func newHorizons(now Time) horizons {
	return horizons{opens: now.Elapsed + pinGrace, timers: newTimers()}
}

func (n *Node) pin(conn ConnID, asked *api.Pin) {
	h := &n.horizons
	added := pin{
		conn: conn, keys: meta.Range{Start: string(asked.GetStart()), End: string(asked.GetEnd())},
		revision: meta.Revision(asked.GetRevision()), expires: n.clock.machine.Elapsed + pinLife,
	}
	h.pins = slices.DeleteFunc(h.pins, func(p pin) bool { return p.conn == conn })
	if len(h.pins) >= maxPins {
		// Folding never puts an expiry off again, or the oldest revision would be handed on for ever.
		added = pin{revision: added.revision, expires: added.expires.Truncate(pinLife) + pinLife}
		if i := slices.IndexFunc(h.pins, func(p pin) bool { return p.conn == 0 && p.expires == added.expires }); i >= 0 {
			h.pins[i].revision = min(h.pins[i].revision, added.revision)
			return
		}
	}
	h.pins = append(h.pins, added)
}

func (n *Node) awaitsPins() bool { return n.clock.machine.Elapsed < n.horizons.opens }

func (n *Node) historyStart() meta.Revision {
	if n.awaitsPins() {
		return 0
	}
	return n.clock.now.Add(-time.Duration(n.cluster.Settings.HistoryMs) * time.Millisecond)
}

// pinned is the oldest revision that some of these keys must stay readable at.
func (n *Node) pinned(keys meta.Range) meta.Revision {
	oldest := meta.Newest
	for _, p := range n.horizons.pins {
		if p.revision < oldest && p.keys.Overlaps(keys) {
			oldest = p.revision
		}
	}
	return oldest
}

// horizon is the highest that a leader may propose.
func (n *Node) horizon(r *replica) meta.Revision {
	keys := r.state.Descriptor.Range
	if r.state.Descriptor.Absorbing != nil || !r.settled() {
		keys.End = "" // By the time that the command is applied, a merge may have brought in the keys above.
	}
	return min(n.historyStart(), n.pinned(keys))
}

func (n *Node) setHorizonTimer(r *replica) {
	if oldest, due := r.state.OldestPeriod(); due && !r.timed {
		r.timed = true
		n.horizons.timers.Set(timer{revision: max(oldest, n.historyStart().Add(horizonRetry)), replica: r})
	}
}

func (n *Node) tickHorizons() {
	h := &n.horizons
	h.pins = slices.DeleteFunc(h.pins, func(p pin) bool { return p.expires < n.clock.machine.Elapsed })
	for range n.cfg.Limits.WakesPerTick {
		next, found := h.timers.Min()
		if !found || next.revision > n.historyStart() {
			return
		}
		h.timers.Delete(next)
		r := next.replica
		if r.timed = false; r.removed || !r.leads() {
			continue
		}
		n.touch(r)
		oldest, due := r.state.OldestPeriod()
		if horizon := n.horizon(r); due && oldest <= horizon && r.state.Descriptor.Frozen == nil && r.raft.HasRoom() {
			n.propose(r, &wire.Command{Horizon: int64(horizon)}, nil)
		}
	}
}
