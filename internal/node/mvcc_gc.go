package node

import (
	"cmp"
	"slices"
	"time"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node/hlc"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/shard"
)

const (
	// thresholdRetry is the wait after which a shard whose GC threshold a pin held back is looked at again.
	thresholdRetry = time.Second
	// restTicks is how long a replica must have been idle to flush or settle for that reason. A shard with a few writes a
	// second quiesces between them, and would otherwise store a segment and walk its keys after each.
	restTicks = quiesceTicks
	// maxIdleWalks is how many idle replicas walk at once.
	maxIdleWalks = 2
	// A tick allows this many short idle walks. One that is cut off before its shard's end counts as longWalk of them.
	idleWalksPerTick = 256
	longWalk         = 32
	// A replica that needs a walk owes stepsPerItem steps for each version written or read served, which is enough to keep
	// up. More would make the jobs that catch up delay callers. It also owes a step for each bytesPerStep bytes written, so
	// that a few large values are collected without waiting for many small writes.
	stepsPerItem = 4
	bytesPerStep = 256
	// maxStepsFactor times Limits.WalkSteps is the most that one job walks to catch up.
	maxStepsFactor = 8
)

// GC is MVCC garbage collection, in two parts. A leader moves its shard's GC threshold through the log, as far as
// gcPolicy allows. Every replica then drops its own history below that.
//
// That is one kind of walk. The others compact the history, settle the slots that blind writes have left, recount a shard's
// size after a split, and search for the keys of a split by size. They go in short jobs
// when the replica has nothing else to do, a few shards at a time and at a pace that leaves the cores to callers. A replica
// that is never idle walks in proportion to what it applies, so its GC keeps pace with its writes by slowing them.
type GC struct {
	limits    *Limits
	clock     *hlc.Clock
	index     *replicaIndex
	scheduler *scheduler
	budget    *budget
	jobs      *machineJobs
	policy    *gcPolicy
	proposer  *proposer
	orders    *orderTaker

	// timers holds the led shards that have history. Busy ones move their thresholds with their writes; the timers are for
	// the rest. A timer fires when its time is older than the history, so a change of that setting needs no new timers.
	timers *replicaTimers
	// crowded is the led shards whose history must go before their timers fire, for lack of room. They are next looked for at
	// the elapsed time crowdedAt.
	crowded   []*replica
	crowdedAt time.Duration
	// running counts the idle walks that have a job, and spent those of this tick.
	running, spent int
	// waiting is the replicas that found no room for an idle walk.
	waiting []*replica
	// sparing is the replicas whose last settling left versions in their slots, for lack of room on the disk.
	sparing []*replica
	// resting is the idle replicas that will flush or settle if they stay so, in the order in which that is due.
	resting []rest
}

// rest is a replica that was idle at an applied index, and will have rested at the elapsed time until.
type rest struct {
	replica *replica
	applied raft.Index
	until   time.Duration
}

// gcState is GC's part of a replica.
type gcState struct {
	// owedSteps is the walking that the replica's other jobs have put off.
	owedSteps int
	forced    forcedGC
	// wantsSettling asks for a settling that the replica would not have found worthwhile by itself.
	wantsSettling bool
	// These say that the replica is in GC's timers, and among its waiting, its sparing and its resting replicas.
	hasTimer, waiting, sparing, resting bool
	// restedAt is the last applied index at which the replica stayed for restTicks.
	restedAt raft.Index
}

// forcedGC is how far a replica has got with a collection that it would not have found worthwhile by itself.
type forcedGC uint8

const (
	notForced forcedGC = iota
	forcedWanted
	forcedBegun
)

type replicaTimers = meta.TimerQueue[meta.Time, *replica]

// newReplicaTimers makes a queue in which timers that are due together fire in order of shard id.
func newReplicaTimers() *replicaTimers {
	return meta.NewTimerQueue[meta.Time](func(a, b *replica) int {
		return cmp.Or(cmp.Compare(a.Shard, b.Shard), cmp.Compare(a.Replica, b.Replica))
	})
}

// setTimer has a leader looked at when its shard's oldest history may go.
func (g *GC) setTimer(r *replica) {
	if _, written, ok := r.state.OldestPeriod(); ok && !r.gc.hasTimer {
		r.gc.hasTimer = true
		g.timers.Set(max(min(written, g.clock.Time()), g.policy.surplusStart().Add(thresholdRetry)), r)
	}
}

// resetTimers follows a fall of physical time, after which every timer would fire that much too late.
func (g *GC) resetTimers() {
	g.timers.Clear()
	for r := range g.index.all {
		r.gc.hasTimer = false
		if r.leads() {
			g.setTimer(r)
		}
	}
}

// tick proposes a higher GC threshold in the idle shards whose timers are due, or whose surplus history must go.
func (g *GC) tick() {
	g.spent = 0
	g.endRests()
	g.findCrowded()
	start := g.policy.surplusStart()
	for range g.limits.WakesPerTick {
		if r, fired := g.timers.PopDue(start); fired {
			r.gc.hasTimer = false
			g.advanceThreshold(r)
		} else if len(g.crowded) > 0 {
			g.advanceThreshold(pop(&g.crowded))
		} else {
			return
		}
	}
}

// findCrowded visits every replica, so it does that only while some node asks for surplus history to go.
func (g *GC) findCrowded() {
	if !g.policy.surplus.contested || len(g.crowded) > 0 || g.clock.Elapsed() < g.crowdedAt {
		return
	}
	g.crowdedAt = g.clock.Elapsed() + thresholdRetry
	for r := range g.index.all {
		if r.leads() && g.policy.mayAdvance(r) {
			g.crowded = append(g.crowded, r)
		}
	}
}

func (g *GC) advanceThreshold(r *replica) {
	if r.removed() || !r.leads() {
		return
	}
	g.scheduler.touch(r)
	if g.policy.mayAdvance(r) && !r.frozen() && r.leader != nil && r.raft.HasRoom() {
		g.proposer.propose(r, &wire.Command{GcThreshold: int64(g.policy.thresholdLimit(r))})
	}
}

// DropSurplus asks the leaders of the node's shards to keep no surplus history for the next few seconds. It counts the
// replicas that still have some of what was surplus at a time, and that neither a GC pin nor the history hold keeps.
func (g *GC) DropSurplus(asOf meta.Time) (left int) {
	g.policy.surplus.forgo()
	for r := range g.index.all {
		next, written, ok := r.state.OldestPeriod()
		if ok && written <= asOf.Add(-g.policy.peers.History()) && !g.policy.holding && next <= g.policy.thresholdLimit(r) {
			left++
		}
	}
	return left
}

// Oldest returns the oldest revision at which all the node's users' shards can be read, or 0 if they have all their history.
func (g *GC) Oldest() (oldest meta.Revision) {
	for r := range g.index.all {
		if r.Shard != meta.SystemShard {
			oldest = max(oldest, r.state.GCThreshold)
		}
	}
	return oldest
}

// ForceGC has every replica run a GC pass at its present threshold, however little garbage it has.
func (g *GC) ForceGC() {
	for r := range g.index.all {
		switch {
		case r.state.HasGarbage():
			r.gc.forced = forcedWanted
			g.scheduler.touch(r)
		case r.state.CollectingGarbage():
			r.gc.forced = forcedBegun
		}
	}
}

// ReplicasInGC counts the replicas that have yet to finish what ForceGC asked for.
func (g *GC) ReplicasInGC() (count int) {
	for r := range g.index.all {
		if r.gc.forced == forcedWanted || r.gc.forced == forcedBegun && r.state.CollectingGarbage() {
			count++
		}
	}
	return count
}

// settleAllGarbage is for a replica on a full disk, where any slot that can go is worth a walk. The history is left to the
// usual rule, since trimming a segment copies the rest of it.
func (r *replica) settleAllGarbage() {
	if s := r.state; !s.Settling() && s.GCThreshold > 0 && s.Settleable(s.GCThreshold).Versions > 0 {
		r.gc.wantsSettling = true
	}
}

// resumeSettling has the sparing replicas settle again, as far as their spared versions fit in some bytes.
func (g *GC) resumeSettling(room int64) {
	g.sparing = slices.DeleteFunc(g.sparing, func(r *replica) bool {
		spared := r.state.Spared()
		switch {
		case r.removed() || spared.Versions == 0:
		case spared.Bytes >= room || r.state.Settling():
			return false
		default:
			room -= spared.Bytes
			r.gc.wantsSettling = true
			g.scheduler.touch(r)
		}
		r.gc.sparing = false
		return true
	})
}

// needsWalk reports whether a replica has upkeep to do, or split keys to find.
func (r *replica) needsWalk() bool {
	return r.division() != nil || r.gc.forced == forcedWanted || r.gc.wantsSettling || r.state.NeedsUpkeep(r.rested())
}

// rested reports whether a replica has been idle for restTicks.
func (r *replica) rested() bool { return r.idle() && r.gc.restedAt == r.state.Applied.Index }

// beginRest has an idle replica looked at again after restTicks.
func (g *GC) beginRest(r *replica) {
	if !r.gc.resting {
		r.gc.resting = true
		g.resting = append(g.resting, rest{replica: r, applied: r.state.Applied.Index, until: g.clock.Elapsed() + restTicks*g.clock.TickInterval()})
	}
}

func (g *GC) endRests() {
	for len(g.resting) > 0 && g.resting[0].until <= g.clock.Elapsed() {
		ended := pop(&g.resting)
		r := ended.replica
		r.gc.resting = false
		r.gc.restedAt = ended.applied
		if !r.removed() {
			g.scheduler.touch(r)
		}
	}
}

// oweWalk counts another job's work against the walk that the replica needs, if any.
func (r *replica) oweWalk(items, bytes int) {
	if r.needsWalk() {
		r.gc.owedSteps += items*stepsPerItem + bytes/bytesPerStep
	}
}

// overdue reports whether a busy replica owes a whole job's walk, which then goes ahead of its callers.
func (g *GC) overdue(r *replica) bool { return r.gc.owedSteps >= g.limits.WalkSteps && r.needsWalk() }

// catchUp starts a walk of the steps that a busy replica owes.
func (g *GC) catchUp(r *replica) {
	g.walk(r, min(r.gc.owedSteps, maxStepsFactor*g.limits.WalkSteps), func() {})
}

func (g *GC) hasRoom() bool { return g.running < maxIdleWalks && g.spent < idleWalksPerTick }

// walkWhileIdle starts a short walk, or has the replica wait its turn.
func (g *GC) walkWhileIdle(r *replica) {
	if !g.hasRoom() {
		if !r.gc.waiting {
			r.gc.waiting = true
			g.waiting = append(g.waiting, r)
		}
		return
	}
	g.running++
	g.walk(r, g.limits.WalkSteps, func() {
		g.running--
		g.spent++
		if r.needsWalk() {
			g.spent += longWalk
		}
	})
}

// takeWaiting yields waiting replicas for as long as there is room for a walk. The caller advances them ahead of the
// replicas that have just had their turn. The loop must run to its end.
func (g *GC) takeWaiting(yield func(*replica) bool) {
	for len(g.waiting) > 0 && g.hasRoom() {
		r := pop(&g.waiting)
		r.gc.waiting = false
		yield(r)
	}
}

// walk starts a job that looks at so many versions. A search for split keys comes before upkeep.
func (g *GC) walk(r *replica, steps int, finish func()) {
	r.gc.owedSteps = max(r.gc.owedSteps-steps, 0)
	division := r.division()
	beginsForced := r.gc.forced == forcedWanted && division == nil && !r.state.Counting()
	settles := r.gc.wantsSettling
	r.gc.wantsSettling = false
	g.jobs.useMachine(r, func(m *shard.Machine) {
		if settles {
			m.BeginSettling()
		}
		if division != nil {
			m.Divide(division.Division, steps)
			return
		}
		if beginsForced {
			m.BeginThoroughGC()
		}
		m.Upkeep(steps)
	}, func() {
		if beginsForced {
			r.gc.forced = forcedBegun
		}
		if r.gc.forced == forcedBegun && !r.state.CollectingGarbage() {
			r.gc.forced = notForced
		}
		if !r.gc.sparing && r.state.Spared().Versions > 0 {
			r.gc.sparing = true
			g.sparing = append(g.sparing, r)
		}
		finish()
		g.budget.MarkDirty(&r.budget.Share)
		if division != nil && division.Done {
			g.orders.finishDivision(r, division)
		}
		if r.needsWalk() {
			return
		}
		r.gc.owedSteps = 0
		if r.leader != nil {
			r.leader.indivisibleBelow = min(r.leader.indivisibleBelow, grown(r.state.LiveBytes()))
		}
	})
}
