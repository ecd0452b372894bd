package node

import (
	"github.com/shardd/shardd/shard"
)

// Counting, cleaning up and dividing a shard all walk its versions. They go in short jobs when the replica has nothing
// else to do, a few shards at a time and at a pace that leaves the cores to callers.
// A replica that never has nothing to do walks in proportion to what it applies,
// so its clean-up keeps pace with its writes by slowing them.
const (
	maxIdleWalks = 2
	// A tick allows this many short idle walks. One that is cut off before its shard's end counts as longWalk of them.
	idleWalksPerTick = 256
	longWalk         = 32
	// Clean-up needs up to four steps for each version written. Many more would bunch it up, and callers would feel that.
	// Bytes count as well, so that a few large values do not wait for a whole stretch to be owed.
	stepsPerItem = 4
	bytesPerStep = 256
	// maxStepsFactor times Limits.WalkSteps is the most that one job walks to catch up.
	maxStepsFactor = 8
)

type upkeep struct {
	running int
	// spent counts the idle walks of this tick.
	spent int
	// waiting holds a replica at most once.
	waiting []*replica
}

func (u *upkeep) hasRoom() bool { return u.running < maxIdleWalks && u.spent < idleWalksPerTick }

func (r *replica) needsUpkeep() bool {
	return r.division != nil || r.tidying == tidyWanted || r.state.NeedsGCOrRecount()
}

// tidying is how far a replica has got with a clean-up that it would not have found worthwhile by itself.
type tidying uint8

const (
	tidy tidying = iota
	tidyWanted
	tidyBegun
)

// ForceGC has every replica delete all its versions that are older than the history, however few they are.
func (n *Node) ForceGC() {
	for r := range n.eachReplica {
		switch {
		case r.state.HasGarbage():
			r.tidying = tidyWanted
			n.touch(r)
		case r.state.CollectingGarbage():
			r.tidying = tidyBegun
		}
	}
}

// ReplicasInGC counts the replicas that have yet to finish what Tidy asked for.
func (n *Node) ReplicasInGC() (count int) {
	for r := range n.eachReplica {
		if r.tidying == tidyWanted || r.tidying == tidyBegun && r.state.CollectingGarbage() {
			count++
		}
	}
	return count
}

// owe notes a job's work against the replica's upkeep.
func (r *replica) owe(items, bytes int) {
	if r.needsUpkeep() {
		r.owedSteps += items*stepsPerItem + bytes/bytesPerStep
	}
}

func (n *Node) upkeepOverdue(r *replica) bool {
	return r.owedSteps >= n.cfg.Limits.WalkSteps && r.needsUpkeep()
}

func (n *Node) catchUpUpkeep(r *replica) {
	n.walk(r, min(r.owedSteps, maxStepsFactor*n.cfg.Limits.WalkSteps), func() {})
}

// idleUpkeep starts a stretch, or has the replica touched when it may.
func (n *Node) idleUpkeep(r *replica) {
	u := &n.upkeep
	if !u.hasRoom() {
		if !r.awaitsUpkeep {
			r.awaitsUpkeep, u.waiting = true, append(u.waiting, r)
		}
		return
	}
	u.running++
	n.walk(r, n.cfg.Limits.WalkSteps, func() {
		u.running--
		if u.spent++; r.needsUpkeep() {
			u.spent += longWalk
		}
	})
}

// resumeUpkeep gives free places to those that wait, before the replicas that just had them are advanced.
func (n *Node) resumeUpkeep() {
	u := &n.upkeep
	for len(u.waiting) > 0 && u.hasRoom() {
		r := u.waiting[0]
		u.waiting[0], u.waiting, r.awaitsUpkeep = nil, u.waiting[1:], false
		n.advance(r)
	}
}

func (n *Node) walk(r *replica, steps int, finish func()) {
	r.owedSteps = max(r.owedSteps-steps, 0)
	division := r.division
	begins := r.tidying == tidyWanted && division == nil && !r.state.Counting() && !r.state.CollectingGarbage()
	n.useMachine(r, func(m *shard.Machine) {
		if division != nil {
			m.Divide(division.Division, steps)
		} else {
			m.CollectAndRecount(steps)
		}
	}, func() {
		if begins {
			r.tidying = tidyBegun
		}
		if r.tidying == tidyBegun && !r.state.CollectingGarbage() {
			r.tidying = tidy
		}
		finish()
		n.budget.setUnflushed(r, r.unflushed+1)
		if division != nil && division.Done {
			n.finishDivision(r, division)
		}
		if !r.needsUpkeep() {
			r.owedSteps, r.indivisibleBelow = 0, min(r.indivisibleBelow, grown(r.state.Size.Bytes))
		}
	})
}
