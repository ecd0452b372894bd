package node

import (
	"errors"
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node/hlc"
	"github.com/shardd/shardd/internal/node/quota"
	"github.com/shardd/shardd/internal/node/turn"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/shard"
)

// snapshotLogFactor is how many times Limits.LogBytes a leader keeps while a follower loads a snapshot,
// and then the entries after it.
const snapshotLogFactor = 16

var errLostFreeze = errors.New("it has to absorb a shard whose freezing this node's disk has lost")

// applier chooses each replica's next job. Most often that applies committed entries and runs the reads that they make
// safe, after which the applier passes each effect of the entries to its owner.
type applier struct {
	limits    *Limits
	clock     *hlc.Clock
	out       *turn.Outbox
	space     *quota.Local
	index     *replicaIndex
	scheduler *scheduler
	budget    *budget
	jobs      *machineJobs
	replies   *responder
	reader    *reader
	gc        *GC
	set       *replicaSet
	removals  *removals
	record    *clusterRecord
	merger    *merger
	checksums *checksummer
	expirer   *expirer
	sender    *snapshotSender
	numberer  *numberer
	counter   *revisionCounter

	// moves counts the moves that were finished here as leader.
	moves uint64
}

// applyState is the applier's part of a replica.
type applyState struct {
	// due ends a follower's wait for more entries to apply in one job.
	due bool
	// buffered says that the last flush kept the write buffer's memory for more writes.
	buffered bool
}

// applySoon has a follower apply all that is committed when it is next advanced.
func (r *replica) applySoon() { r.apply.due = true }

// idle reports whether the replica's group has quiesced.
func (r *replica) idle() bool { return r.raft.Quiet() || r.schedule.parked }

// schedule starts a replica's next job, if its machine is free. The order here is the order of priority.
func (a *applier) schedule(r *replica) {
	r.runTasks()
	if !r.free() || !r.serving() {
		return
	}
	if a.space.Full() {
		r.settleAllGarbage()
	}
	switch {
	case a.budget.flushDue(r):
		a.flush(r, false)
		return
	case a.gc.overdue(r):
		a.gc.catchUp(r)
		return
	}
	started := a.applyAndRead(r)
	switch {
	case started:
	case r.needsWalk():
		a.gc.walkWhileIdle(r)
	case r.rested() && r.holdsBuffers():
		a.flush(r, true)
	case r.idle() && (r.holdsBuffers() || r.state.NeedsUpkeep(true)):
		a.gc.beginRest(r)
	}
}

// holdsBuffers reports whether a flush would free any of the replica's memory or log.
func (r *replica) holdsBuffers() bool {
	return r.budget.Unflushed() > 0 || r.apply.buffered || r.raft.Compactable()
}

// flush writes what a replica has applied to the engine, and truncates its log. An idle one also frees its buffers.
func (a *applier) flush(r *replica, idle bool) {
	keep := a.limits.LogBytes
	if r.state.Descriptor.Moving() || a.sender.sendsFrom(r) || r.raft.Restoring() {
		keep *= snapshotLogFactor
	}
	truncated := r.raft.Compact(keep)
	r.apply.buffered = !idle
	a.jobs.useMachine(r, func(m *shard.Machine) { m.Flush(truncated, idle) }, func() { a.budget.setUnflushed(r, 0) })
}

// applyJob is one job's worth of applying, and of the reads that it makes safe.
type applyJob struct {
	entries []raft.Entry
	// wanted says for each entry whether callers here wait for its results.
	wanted []bool
	// right is the machine that the one entry absorbs, if that entry is a merge.
	right     *shard.Machine
	effects   []shard.Effect
	reads     readJob
	forecasts forecastJob
	// cluster and compacted are the cluster record and the last compaction after the entries, in the system shard.
	cluster   *api.Result
	compacted meta.Revision
	// unknown is set if the job stopped at an entry that this build does not know.
	unknown error
}

// applyAndRead starts a job if there are entries to apply or reads to run, and reports whether the replica is now taken.
// A merge gets a job of its own.
func (a *applier) applyAndRead(r *replica) bool {
	var job applyJob
	// Nobody waits for a follower, so it lets entries gather and saves most of the jobs.
	if r.leads() || r.apply.due || r.raft.UnappliedBytes() >= a.limits.EntryBytes/4 {
		job.entries = r.raft.Committed(a.limits.EntryBytes)
	}
	switch merge := slices.IndexFunc(job.entries, shard.Absorbs); {
	case merge > 0:
		job.entries = job.entries[:merge]
	case merge == 0 && len(r.absorbed) == 0:
		return a.prepareToAbsorb(r)
	case merge == 0:
		job.entries = job.entries[:1]
		job.right = r.absorbed[0].machine
	}
	reach := r.state.Applied.Index + raft.Index(len(job.entries))
	job.reads = a.reader.take(r, reach)
	job.forecasts = a.numberer.takeForecasts(r)
	r.apply.due = r.apply.due && reach < r.raft.Status().Commit
	if len(job.entries) == 0 && len(job.reads.ops) == 0 && len(job.forecasts.ops) == 0 {
		return false
	}
	if r.leader != nil && r.state.Applied.Index < r.leader.changeIndex && r.leader.changeIndex <= reach {
		// Callers wait until a majority has applied a split, so the followers start on it now.
		r.raft.Heartbeat()
		a.scheduler.touch(r)
	}
	a.start(r, job)
	return true
}

// prepareToAbsorb withdraws the frozen replica that a merge needs, and reports whether it could. Every node had synced
// the freeze before the merge was proposed, so only a disk that has lost writes can lack it.
func (a *applier) prepareToAbsorb(left *replica) bool {
	merge := left.state.Descriptor.Absorbing
	right := a.index.get(merge.Right)
	frozen := right.frozenFor(merge.MergeAttempt)
	if frozen {
		a.set.withdraw(right, left)
	} else if !left.stopped {
		left.raft.StopApplying(errLostFreeze)
		a.scheduler.touch(left)
	}
	return frozen
}

// start takes the job by value, so that applyAndRead allocates nothing when there is no work.
func (a *applier) start(r *replica, job applyJob) {
	job.wanted = make([]bool, len(job.entries))
	for i, e := range job.entries {
		job.wanted[i] = e.Term == r.ledTerm()
	}
	before := r.state.Descriptor
	a.jobs.useMachine(r, job.run, func() {
		a.finishEntries(r, &job, before)
		if job.unknown != nil {
			a.out.StopAsTooOld(job.unknown)
			a.jobs.block(r) // Nothing unblocks the replica, so it gets no more jobs.
			return
		}
		a.reader.finish(r, &job.reads)
		job.forecasts.finish()
	})
}

// run is on a worker.
func (j *applyJob) run(m *shard.Machine) {
	j.effects = make([]shard.Effect, len(j.entries))
	for i, e := range j.entries {
		if j.right != nil {
			m.Absorb(e, j.right)
		} else {
			j.effects[i] = m.Apply(e, j.wanted[i])
		}
		j.unknown = j.effects[i].Unknown
		if j.unknown != nil {
			j.entries = j.entries[:i]
			return
		}
	}
	if len(j.entries) > 0 {
		j.cluster = readClusterRecord(m)
	}
	if j.cluster != nil {
		j.compacted = readCompacted(m)
	}
	j.reads.run(m)
	j.forecasts.run(m)
}

// finishEntries acts on the effects of the entries that a job has applied. It takes the descriptor from before the job.
func (a *applier) finishEntries(r *replica, job *applyJob, before meta.Descriptor) {
	if len(job.entries) == 0 {
		return
	}
	bytes, versions := 0, 0
	for i, e := range job.entries {
		effect := &job.effects[i]
		bytes += turn.ItemBytes + len(e.Data)
		versions += effect.Versions
		a.set.adoptChildren(r, effect.Children, e)
		a.replies.answerProposal(r, e, effect)
		a.expirer.leasesExpired(r, effect.ExpiredLeases)
		if effect.Checksum != nil {
			a.checksums.begin(r, e.Index, effect)
		}
	}
	if job.right != nil {
		a.set.finishAbsorbing(r)
	}
	a.record.adoptValue(job.cluster)
	a.counter.compacted = max(a.counter.compacted, job.compacted)
	if r.removed() {
		return
	}
	r.oweWalk(versions, bytes)
	a.budget.setUnflushed(r, r.budget.Unflushed()+bytes)
	r.raft.Applied(r.state.Applied.Index)
	r.raft.Release()
	if !a.numberer.noteOutage(r) {
		r.noteCommits(a.clock)
	}
	if r.generation() == before.Generation {
		return
	}
	r.raft.Heartbeat()
	a.merger.announceFreeze(r)
	for _, id := range before.Replicas() {
		a.removals.notifyIfRemoved(r, id) // This is only for speed: a replica that misses the notice asks.
	}
	if r.leads() && len(before.Outgoing) > 0 && len(r.state.Descriptor.Outgoing) == 0 {
		a.moves++
	}
}
