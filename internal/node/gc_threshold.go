package node

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node/quota"
	"github.com/shardd/shardd/internal/wire"
)

const (
	// pinGrace is how long a node that has just started waits for clients to renew the GC pins that it has forgotten.
	pinGrace = 3 * time.Second
	// weighEvery paces the weighing of pinned history, which visits every replica.
	weighEvery = time.Second
	// leaderlessLooks is how many looks in a row, a failure timeout apart, show that what is missing is more than an election.
	leaderlessLooks = 3
	// leaseHistory is all the history that an etcd cluster's system shard keeps. Each renewal of a lease adds to that history,
	// and only a list of the leases reads it, from one page to the next.
	leaseHistory = time.Minute
)

// gcPolicy decides how far the GC threshold of a shard that this node leads may move. Versions that were overwritten at or
// below the threshold are garbage. It follows the history setting, and three things hold it back:
//
// The surplus. History stays for as long as history-max while the shard's nodes have room for it; see surplusBudget.
//
// GC pins. A reader may take any time, but not any amount of disk. Pins go to every node, so each weighs the history that
// they keep on its own disk. Once that is more than the room that is left, its heartbeats say so, and the leaders of its
// shards move their thresholds as if nothing were pinned. The readers then fail as compacted, and writers never notice.
//
// The history hold. While any shard has no majority, all shards keep their history. An unsafe recovery may need it, to name
// the transactions that it would tear and to roll them back, and it may be hours until an operator runs one. A node says in
// its heartbeats that one of its replicas has lost its majority, and the system shard's leader, which hears every node,
// passes that on. If there is no such leader, then the system shard is one that has no majority.
type gcPolicy struct {
	env
	space   *quota.Local
	index   *replicaIndex
	surplus *surplusBudget

	pins gcPins
	// weighAt is the elapsed time at which pinned history is next weighed.
	weighAt time.Duration
	// stranded says that a replica here has no majority that can elect a leader.
	stranded bool
	// leaderless counts the looks in a row that have found a replica with a voter down and no leader.
	leaderless int
	// holding says that the history hold is in force.
	holding bool
}

func (g *gcPolicy) awaitsPins() bool { return g.clock.SinceOpen() < pinGrace }

// historyStart is where the surplus begins, or 0 while no history may go. Each command carries it to its shard.
func (g *gcPolicy) historyStart() meta.Time {
	if g.awaitsPins() || g.holding {
		return 0
	}
	return g.surplus.newestSurplus()
}

// surplusStart is where the history ends in the shards whose nodes have room for all of it. No write is that old while no
// history may go.
func (g *gcPolicy) surplusStart() meta.Time {
	return g.historyStart().Add(-g.peers.Settings().Surplus())
}

// kept is where a shard's surplus begins, and how much of that it may keep.
func (g *gcPolicy) kept(r *replica) (historyStart meta.Time, surplus time.Duration) {
	if r.Shard == meta.SystemShard && g.peers.Cluster().Etcd {
		return g.clock.Time().Add(-leaseHistory), 0
	}
	return g.historyStart(), g.surplus.allowed(r)
}

// aged returns the revision to which a shard's GC threshold moves next, and whether the writes there are old enough to go.
func (g *gcPolicy) aged(r *replica) (next meta.Revision, old bool) {
	next, written, ok := r.state.OldestPeriod()
	start, surplus := g.kept(r)
	return next, ok && written <= start.Add(-surplus)
}

// mayAdvance reports whether a command would move a shard's GC threshold, unless a lock is in the way.
func (g *gcPolicy) mayAdvance(r *replica) bool {
	next, old := g.aged(r)
	return old && next <= g.thresholdLimit(r)
}

// thresholdLimit is the highest GC threshold that a leader may propose.
func (g *gcPolicy) thresholdLimit(r *replica) meta.Revision {
	_, compacted := g.surplus.counter.history()
	if r.Shard == meta.SystemShard {
		compacted = meta.Newest // Its revisions are of another kind.
	}
	return min(g.pinnedLimit(r), compacted)
}

// pinnedLimit is the highest GC threshold that the pins allow.
func (g *gcPolicy) pinnedLimit(r *replica) meta.Revision {
	keys := r.Bounds()
	if r.state.Descriptor.Absorbing != nil || !r.logSettled() {
		keys.End = "" // By the time that the command is applied, a merge may have brought in the keys above.
	}
	limit := g.pins.limit(keys, r.state.GCThreshold, meta.Newest)
	overpinned := func(id meta.ReplicaID) bool { return !g.peers.ReplicaDown(id) && g.peers.Disk(id.Node()).Overpinned() }
	if limit < meta.Newest && slices.ContainsFunc(r.state.Descriptor.Voters, overpinned) {
		return meta.Newest
	}
	return limit
}

// mergeEndsScan reports whether a merge might take a pinned snapshot away, as the merged shard has the higher of the two
// GC thresholds.
func (g *gcPolicy) mergeEndsScan(left, right *replica) bool {
	lower, higher := left, right
	if lower.state.GCThreshold > higher.state.GCThreshold {
		lower, higher = higher, lower
	}
	from, to := lower.state.GCThreshold, higher.state.GCThreshold
	return from < to && (g.awaitsPins() || g.pins.limit(lower.Bounds(), from, to) < to)
}

// tick decides whether the history hold is in force, drops the pins that have lapsed, and weighs the rest.
func (g *gcPolicy) tick() {
	if g.clock.Ticks()%failureTicks == 0 {
		g.lookForStranded()
	}
	leader, _ := g.peers.SystemLeader(g.index.systemTerm())
	wanted := leader == 0 || g.stranded || g.peers.AnySays((*wire.HistoryHold).GetWanted)
	g.holding = wanted && !g.space.ShortOfSpace() && !g.peers.AnySays((*wire.HistoryHold).GetShortOfSpace)

	g.surplus.tick()
	g.pins.expire(g.clock.Elapsed())
	if g.clock.Elapsed() >= g.weighAt {
		g.weighAt = g.clock.Elapsed() + weighEvery
		g.weighPinnedHistory()
	}
}

// lookForStranded also goes by the lack of a leader, since a live voter that is in doubt or has stopped may elect nobody.
func (g *gcPolicy) lookForStranded() {
	outnumbered, leaderless := false, false
	if g.peers.AnySharerDown() {
		for r := range g.index.all {
			outnumbered = r.hasData() && !g.peers.MajorityLive(r.raft.Members())
			if outnumbered {
				break
			}
			if r.raft.Leader() == 0 || r.stopped {
				leaderless = leaderless || slices.ContainsFunc(r.state.Descriptor.Voters, g.peers.ReplicaDown)
			}
		}
	}
	if outnumbered || leaderless {
		g.leaderless++
	} else {
		g.leaderless = 0
	}
	g.stranded = outnumbered || g.leaderless >= leaderlessLooks
}

// holdToState is what the node's heartbeats say about the history hold and the surplus, or nil if they have nothing to say.
func (g *gcPolicy) holdToState(leadsSystem bool) *wire.HistoryHold {
	wanted := g.stranded || leadsSystem && g.peers.AnySays((*wire.HistoryHold).GetWanted)
	if short, cutoff := g.space.ShortOfSpace(), g.surplus.cutoff(); wanted || short || cutoff != 0 {
		return &wire.HistoryHold{Wanted: wanted, ShortOfSpace: short, SurplusCutoff: int64(cutoff)}
	}
	return nil
}

// weighPinnedHistory tells the disk's quota, and so the heartbeats, how much history the pins keep here.
func (g *gcPolicy) weighPinnedHistory() {
	pinned := g.pinnedBytes()
	if tooMuch := g.space.WeighPinned(pinned); tooMuch {
		g.out.Warn(0, fmt.Sprintf("slow scans, transactions or backups hold %s of history, more than the disk has room for; "+
			"those that are older than the history setting will fail as compacted", humanize.IBytes(uint64(pinned))))
	}
}

// pinnedBytes is the history of the replicas whose GC thresholds would move but for pins.
func (g *gcPolicy) pinnedBytes() (total int64) {
	if len(g.pins.held) == 0 {
		return 0
	}
	for r := range g.index.all {
		if next, old := g.aged(r); old && g.pins.limit(r.Bounds(), r.state.GCThreshold, next) < next {
			total += r.state.HistoryBytes()
		}
	}
	return total
}

const (
	// pinLife is how long a pin holds unless it is renewed.
	pinLife = 10 * time.Second
	// maxPins is where further pins are folded together, which protects more than it must.
	maxPins = 1024
)

// gcPins is what running scans and transactions still read. No GC threshold passes a pin while the disks have room.
type gcPins struct {
	// held is in order of revision.
	held []pin
}

// pin keeps a range readable at a revision.
type pin struct {
	// conn and slot name the pin. One that this node has folded has no conn.
	conn     ConnID
	slot     uint32
	keys     meta.Range
	revision meta.Revision
	// folded says that the pin stands for several readers, some of them at later revisions.
	folded  bool
	expires time.Duration
}

// set replaces the pin in one of a connection's slots.
func (ps *gcPins) set(conn ConnID, asked *api.GCPin, now time.Duration) {
	added := pin{
		conn: conn, slot: asked.GetSlot(), keys: meta.Range{Start: string(asked.GetStart()), End: string(asked.GetEnd())},
		revision: meta.Revision(asked.GetRevision()), folded: asked.GetFolded(), expires: now + pinLife,
	}
	ps.held = slices.DeleteFunc(ps.held, func(p pin) bool { return p.conn == conn && p.slot == added.slot })
	if len(ps.held) >= maxPins {
		added = ps.fold(added)
	}
	at, _ := slices.BinarySearchFunc(ps.held, added, func(a, b pin) int { return cmp.Compare(a.revision, b.revision) })
	ps.held = slices.Insert(ps.held, at, added)
}

// fold takes out the folded pin that expires with a new one, if there is any, and returns one that stands for both.
// It never puts an expiry off again, or the oldest revision would be handed on for ever.
func (ps *gcPins) fold(added pin) pin {
	both := pin{keys: added.keys, revision: added.revision, folded: true, expires: added.expires.Truncate(pinLife) + pinLife}
	if i := slices.IndexFunc(ps.held, func(p pin) bool { return p.conn == 0 && p.expires == both.expires }); i >= 0 {
		both.keys = both.keys.Hull(ps.held[i].keys)
		both.revision = min(both.revision, ps.held[i].revision)
		ps.held = slices.Delete(ps.held, i, i+1)
	}
	return both
}

// limit is how far the GC threshold of some keys may move, from where it is towards where it is wanted. A pin that the
// threshold has passed already does not count: its reader has lost the snapshot, though it may not know that yet.
func (ps *gcPins) limit(keys meta.Range, threshold, wanted meta.Revision) meta.Revision {
	for i := range ps.held {
		switch p := &ps.held[i]; {
		case p.revision >= wanted:
			return wanted
		case (p.revision >= threshold || p.folded) && p.keys.Overlaps(keys):
			return p.revision
		}
	}
	return wanted
}

func (ps *gcPins) expire(now time.Duration) {
	ps.held = slices.DeleteFunc(ps.held, func(p pin) bool { return p.expires < now })
}
