package node

import (
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node/hlc"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/shard"
)

const (
	// expiryMargin covers how far physical time may step ahead without that counting as an outage.
	expiryMargin = hlc.Tolerance
	// A leader sweeps at most every leaderPause, unless it is behind. A follower only frees memory, and can take its time.
	leaderPause   = 200 * time.Millisecond
	followerPause = 10 * time.Second
	// sweepFactor times Limits.WalkSteps is how many expiries one job looks at.
	sweepFactor = 2
	// maxAwaited is how many of the decisions that its locks wait for a shard reports.
	maxAwaited = 8
	// unprobedLead is so long before an expiry that an outage which has begun by then gives the longest grace, or
	// one that is over in time.
	unprobedLead = shard.MaxGrace + shard.LongOutage
)

// expirer sweeps each replica for what time alone makes due: keys that expire or need retiming, transactions whose locks
// are overdue, and watchers that have gone. One queue of timers serves all replicas, so a shard sleeps until its time.
type expirer struct {
	limits      *Limits
	clock       *hlc.Clock
	budget      *budget
	jobs        *machineJobs
	proposer    *proposer
	coordinator *txnCoordinator
	numberer    *numberer

	timers *replicaTimers
}

// expiryState is the expirer's part of a replica.
type expiryState struct {
	// at is the time of the replica's timer, or 0, and notBefore the soonest that the next may be.
	at, notBefore meta.Time
	// sweeping keeps the replica out of the timers.
	sweeping bool
}

// expiryProgress is the expirer's part of a leader.
type expiryProgress struct {
	// proposed is the last entry that a sweep has proposed.
	proposed raft.Index
	// queued says that a sweep's writes wait for their revisions, or to be applied.
	queued     bool
	correction shard.CorrectionWalk
	// awaited is the primary keys of the overdue locks that the last sweep found.
	awaited [][]byte
}

// nextSweep is the physical time at which a replica next needs a sweep, or 0.
func (e *expirer) nextSweep(r *replica) (due meta.Time) {
	state, now := &r.state, e.clock.Time()
	if state.WatchedUntil != 0 {
		due = now.Add(state.WatchedUntil.Sub(e.clock.Now()))
	}
	switch {
	case !r.leads() && state.NextExpiry != 0:
		return meta.Sooner(due, state.NextExpiry.Add(followerPause))
	case !r.leads():
		return due
	case state.FellSince(now) || state.Timeline.Correction() != 0:
		return now
	}
	if state.Overdue != 0 {
		due = meta.Sooner(due, now.Add(state.Overdue.Sub(e.clock.Uptime())))
	}
	if state.NextExpiry != 0 {
		due = meta.Sooner(due, min(r.nextProbe(e.clock), state.NextExpiry.Add(expiryMargin)))
	}
	return due
}

// setTimer only ever brings a replica's timer forward. One that fires for nothing is set again.
func (e *expirer) setTimer(r *replica) {
	due := e.nextSweep(r)
	if due == 0 || r.expiry.sweeping {
		return
	}
	due = max(due, r.expiry.notBefore)
	// What is reckoned from another clock differs a little each time, which is not worth moving a timer for.
	if r.expiry.at == 0 || due < r.expiry.at.Add(-time.Millisecond) {
		e.stopTimer(r)
		r.expiry.at = due
		e.timers.Set(due, r)
	}
}

func (e *expirer) stopTimer(r *replica) {
	if r.expiry.at != 0 {
		e.timers.Stop(meta.Timer[meta.Time, *replica]{At: r.expiry.at, Value: r})
		r.expiry.at = 0
	}
}

// resetTimer follows a fall of physical time, after which the timer would fire that much too late.
func (e *expirer) resetTimer(r *replica) {
	if r.leader != nil {
		r.leader.outages.putBack(e.clock.Time())
	}
	r.expiry.notBefore = 0
	e.setTimer(r)
}

// tick gives each replica whose timer is due a sweep, as soon as its machine is free.
func (e *expirer) tick() {
	for range e.limits.WakesPerTick {
		r, fired := e.timers.PopDue(e.clock.Time())
		if !fired {
			return
		}
		r.expiry.at = 0
		r.expiry.sweeping = true
		e.queueSweep(r, e.clock.Elapsed())
	}
}

// queueSweep takes the elapsed time at which a replica's timer fired.
//
// In an etcd cluster a renewal needs the revision counter, so a commit alone does not show that the shard serves. A leader
// with keys that expire therefore hears from the counter before each sweep, and a long wait for that is an outage.
func (e *expirer) queueSweep(r *replica, due time.Duration) {
	queue := func() { e.jobs.addTask(r, func() { e.sweep(r, due) }) }
	if r.removed() || !r.leads() || r.state.NextExpiry == 0 || !e.numberer.counter.numbers(r) {
		queue()
		return
	}
	e.numberer.counter.take(0, revisionTaker{take: func(before meta.Revision) {
		if before == 0 {
			e.queueSweep(r, due)
			return
		}
		if r.leader != nil && e.clock.Elapsed()-due > e.clock.SlowCommit() {
			r.leader.outages.begin()
		}
		queue()
	}})
}

// sweepJob is one job's worth of sweeping: what it is given, and what it finds.
type sweepJob struct {
	revision meta.Revision
	uptime   meta.Uptime
	sweep    shard.Sweep
	// findsKeys is false while the last job's writes have yet to be applied, since this one would find the same keys.
	findsKeys, leads bool
	correction       shard.CorrectionWalk

	overdue []*api.Attempt
	awaited [][]byte
	writes  []*wire.Write
	more    bool
}

// run is on a worker.
func (j *sweepJob) run(m *shard.Machine) {
	m.ForgetWatchers(j.revision)
	j.overdue = m.Overdue(j.uptime)
	if len(j.overdue) > 0 {
		j.awaited = m.AwaitedDecisions(j.uptime, maxAwaited)
	}
	if !j.findsKeys {
		return
	}
	j.writes, j.more = m.Expired(j.sweep)
	if j.leads {
		var retimings []*wire.Write
		j.correction, retimings = m.Correct(j.correction, j.sweep.Steps, j.sweep.Bytes)
		j.writes = append(j.writes, retimings...)
		j.more = j.more || j.correction.ID != 0
	}
}

// sweep starts the job. It takes the elapsed time at which the replica's timer fired.
func (e *expirer) sweep(r *replica, due time.Duration) {
	term, now := r.ledTerm(), e.clock.Time()
	if !r.serving() || r.frozen() {
		r.expiry.sweeping = false
		r.expiry.notBefore = now.Add(leaderPause)
		return
	}
	job := &sweepJob{
		revision: e.clock.Now(), uptime: e.clock.Uptime(), findsKeys: true, leads: r.leader != nil,
		sweep: shard.Sweep{
			Now: now, Through: now.Add(-expiryMargin), Steps: sweepFactor * e.limits.WalkSteps, Bytes: e.limits.EntryBytes,
		},
	}
	if job.leads {
		job.findsKeys = r.state.Applied.Index >= r.leader.expiry.proposed && !r.leader.expiry.queued
		job.correction = r.leader.expiry.correction
		job.sweep.Outage = r.leader.outages.unlogged(&r.state)
		if r.Shard == meta.SystemShard {
			job.sweep.Steps = min(job.sweep.Steps, e.coordinator.roomToRevoke())
		}
	}
	e.jobs.useMachine(r, job.run, func() {
		r.expiry.sweeping = false
		pause := leaderPause
		switch {
		case r.removed():
			return
		case job.leads && term == r.ledTerm() && r.leads():
			r.leader.outages.noteSweep(e.clock.Elapsed()-due > e.clock.SlowCommit())
			e.act(r, job)
		case term == r.ledTerm():
			pause = followerPause
			job.more = job.more && len(job.writes) == 0
		}
		if job.more || !job.findsKeys {
			pause = 0
		}
		r.expiry.notBefore = e.clock.Time().Add(pause)
		e.budget.MarkDirty(&r.budget.Share)
	})
}

// act has a leader resolve the overdue locks and propose the writes that a sweep has found.
func (e *expirer) act(r *replica, job *sweepJob) {
	r.leader.expiry.awaited = job.awaited
	for _, attempt := range job.overdue {
		e.coordinator.resolveLocks(r.Shard, attempt)
	}
	if !job.findsKeys || !r.raft.HasRoom() {
		return
	}
	progress := &r.leader.expiry
	r.leader.outages.check(e.clock)
	if !r.leader.outages.steady {
		// What the job found may be owed a grace. An empty command ends the outage, and gives its length.
		if len(job.writes) > 0 || job.correction.ID != 0 || e.wantsStamp(r) {
			progress.proposed = e.proposer.propose(r, &wire.Command{}).Index
		}
		return
	}
	// A correction that was done before this job has had all its writes applied.
	corrected := progress.correction.Done && progress.correction == job.correction
	progress.correction = job.correction
	command := &wire.Command{}
	if len(job.writes) > 0 && e.numberer.counter.numbers(r) {
		progress.queued = true
		e.numberer.queueOwn(r, job.writes, func() { progress.queued = false })
		job.writes = nil
	}
	if len(job.writes) > 0 {
		command = e.proposer.writeCommand([]*wire.Writes{{Writes: job.writes}})
		command.GcThreshold = int64(e.proposer.gcPolicy.thresholdLimit(r))
	} else if !corrected && !e.wantsStamp(r) {
		return
	}
	stamp := e.proposer.stampFor(r, command)
	if corrected {
		stamp.Corrected = job.correction.ID
	}
	command.Stamp = stamp.Proto()
	progress.proposed = e.proposer.propose(r, command).Index
}

// leasesExpired has the system shard's leader revoke the leases whose expiry it has applied.
func (e *expirer) leasesExpired(r *replica, closed []meta.Lease) {
	if len(closed) > 0 && !r.removed() && r.leads() {
		e.coordinator.revokeLeases(closed)
	}
}

// wantsStamp reports whether a shard needs a command only for the times that it would carry.
func (e *expirer) wantsStamp(r *replica) bool {
	state, now := &r.state, e.clock.Time()
	cameDue := state.Timeline.Time < state.NextExpiry && state.NextExpiry <= now
	return state.NextExpiry != 0 && (r.nextProbe(e.clock) <= now || cameDue) || state.FellSince(now)
}
