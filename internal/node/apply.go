package node

import (
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/shard"
)

// snapshotLogFactor is how many times Limits.LogBytes a leader keeps while a follower loads a snapshot,
// and then the entries after it.
const snapshotLogFactor = 16

// schedule starts a replica's next job, if its machine is free.
func (n *Node) schedule(r *replica) {
	if n.runTask(r); !r.free() || r.machine == nil || r.installing {
		return
	}
	if n.space.full() && r.tidying == tidy && r.state.HasGarbage() {
		r.tidying = tidyWanted
	}
	idle := r.raft.Quiet() || r.parked
	switch {
	case n.budget.flushDue(r):
		n.flush(r, false)
	case n.upkeepOverdue(r):
		n.catchUpUpkeep(r)
	case n.applyAndRead(r):
	case r.needsUpkeep():
		n.idleUpkeep(r)
	case idle && (r.unflushed > 0 || r.buffered || r.raft.Compactable()):
		n.flush(r, true)
	}
}

func (r *replica) free() bool { return !r.busy && r.awaited == 0 }

// addTask has a function called when a replica's machine is next free. It may start a job on it.
func (n *Node) addTask(r *replica, task func()) {
	r.tasks = append(r.tasks, task)
	n.touch(r)
}

func (n *Node) runTask(r *replica) {
	for len(r.tasks) > 0 && r.free() {
		task := r.tasks[0]
		if r.tasks = r.tasks[1:]; len(r.tasks) == 0 {
			r.tasks = nil
		}
		task()
	}
}

// occupy starts a job that no other job of the replica overlaps.
func (n *Node) occupy(r *replica, run, finish func()) {
	r.busy = true
	n.startJob(run, func() {
		r.busy = false
		n.touch(r)
		finish()
	})
}

func (n *Node) useMachine(r *replica, run func(*shard.Machine), finish func()) {
	machine := r.machine
	n.occupy(r, func() {
		run(machine)
		machine.Quiesce()
	}, func() {
		n.setState(r, machine.State())
		finish()
	})
}

func (n *Node) flush(r *replica, idle bool) {
	keep := n.cfg.Limits.LogBytes
	if r.state.Descriptor.Moving() || n.snapshots.sendsFrom(r) || r.raft.Restoring() {
		keep *= snapshotLogFactor
	}
	cut := r.raft.Compact(keep)
	r.buffered = !idle
	n.useMachine(r, func(m *shard.Machine) { m.Flush(cut, idle) }, func() { n.budget.setUnflushed(r, 0) })
}

// step is one job's worth of applying, and of the reads that it makes safe.
type step struct {
	entries []raft.Entry
	// wanted says for each entry whether callers here wait for its results.
	wanted []bool
	// right is the machine that the one entry absorbs, if that is what it does.
	right   *shard.Machine
	effects []shard.Effect
	reads   reads
	// cluster is the system shard's record of that name, after the entries.
	cluster *api.Result
	// unknown is why the step was cut short before an entry, if it was.
	unknown error
}

func (n *Node) applyAndRead(r *replica) bool {
	var s step
	// Nobody waits for a follower, so it lets entries gather and saves most of the jobs.
	if r.leads() || r.applyDue || r.raft.UnappliedBytes() >= n.cfg.Limits.EntryBytes/4 {
		s.entries = r.raft.Committed(n.cfg.Limits.EntryBytes)
	}
	switch merge := slices.IndexFunc(s.entries, shard.Absorbs); {
	case merge > 0:
		s.entries = s.entries[:merge]
	case merge == 0 && len(r.absorbed) == 0:
		return n.prepareToAbsorb(r)
	case merge == 0:
		s.entries, s.right = s.entries[:1], r.absorbed[0].machine
	}
	reach := r.state.Applied.Index + raft.Index(len(s.entries))
	s.reads = n.takeReads(r, reach)
	r.applyDue = r.applyDue && reach < r.raft.Status().Commit
	if len(s.entries) == 0 && len(s.reads.requests) == 0 {
		return false
	}
	if r.state.Applied.Index < r.changeIndex && r.changeIndex <= reach {
		// Callers wait until a majority has applied a split, so the followers start on it now.
		r.raft.Heartbeat()
		n.touch(r)
	}
	n.startStep(r, s)
	return true
}

// prepareToAbsorb reports whether it could. Every node had synced the freeze before the merge was proposed.
func (n *Node) prepareToAbsorb(left *replica) bool {
	merge := left.state.Descriptor.Absorbing
	right := n.replica(merge.Right)
	frozen := frozenFor(right, merge.MergeAttempt)
	if frozen {
		n.withdraw(right, left)
	} else if !left.stopped {
		left.raft.StopApplying(errLostFreeze)
		n.touch(left)
	}
	return frozen
}

func (n *Node) startStep(r *replica, s step) {
	s.wanted = make([]bool, len(s.entries))
	for i, e := range s.entries {
		s.wanted[i] = e.Term == r.ledTerm
	}
	before := r.state.Descriptor
	n.useMachine(r, s.run, func() {
		n.finishEntries(r, &s, before)
		if s.unknown != nil {
			n.out.TooOld = s.unknown
			r.awaited++ // It gets no more jobs.
			return
		}
		n.finishReads(r, &s.reads)
	})
}

func (s *step) run(m *shard.Machine) {
	s.effects = make([]shard.Effect, len(s.entries))
	for i, e := range s.entries {
		if s.right != nil {
			m.Absorb(e, s.right)
		} else {
			s.effects[i] = m.Apply(e, s.wanted[i])
		}
		if s.unknown = s.effects[i].Unknown; s.unknown != nil {
			s.entries = s.entries[:i]
			return
		}
	}
	if len(s.entries) > 0 {
		s.cluster = readCluster(m)
	}
	s.reads.run(m)
}

func (n *Node) finishEntries(r *replica, s *step, before meta.Descriptor) {
	if len(s.entries) == 0 {
		return
	}
	unflushed, versions := r.unflushed, 0
	for i, e := range s.entries {
		unflushed += itemBytes + len(e.Data)
		versions += s.effects[i].Versions
		n.adoptChildren(r, s.effects[i].Children, e)
		n.answerProposal(r, e, s.effects[i])
		if s.effects[i].Checksum != nil {
			n.beginDigest(r, e.Index, s.effects[i])
		}
	}
	if s.right != nil {
		n.finishAbsorbing(r)
	}
	n.adoptClusterValue(s.cluster)
	if r.removed {
		return
	}
	r.owe(versions, unflushed-r.unflushed)
	n.budget.setUnflushed(r, unflushed)
	r.raft.Applied(r.state.Applied.Index)
	r.raft.Release()
	n.noteCommits(r, r.state.Applied.Term)
	if r.state.Descriptor.Generation != before.Generation {
		r.raft.Heartbeat()
		n.announceFreeze(r)
		n.noticeRemovals(r, before)
		if r.leads() && len(before.Outgoing) > 0 && len(r.state.Descriptor.Outgoing) == 0 {
			n.counts.Moves++
		}
	}
}
