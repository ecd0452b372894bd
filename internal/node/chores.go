package node

import (
	"cmp"
	"time"

	"github.com/tidwall/btree"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/shard"
)

// Chores are what time alone makes due in a replica: keys that expire or need retiming, transactions that are overdue, and
// watchers that have gone. One queue of timers serves all replicas, so a shard sleeps until its time.

const (
	// expiryMargin covers how far the cluster's time may step ahead without that counting as an outage.
	expiryMargin = wallTolerance
	// A leader does its chores at most every chorePause, unless it is behind. A follower only tidies, and can take its time.
	chorePause    = 200 * time.Millisecond
	followerPause = 10 * time.Second
	// sweepFactor times Limits.WalkSteps is how many expiries one job looks at.
	sweepFactor = 2
	// unprobedLead is so long before an expiry that an outage which has begun by then gives the longest grace, or
	// one that is over in time.
	unprobedLead = shard.MaxGrace + shard.LongOutage
)

type timer struct {
	at      meta.Time
	replica *replica
}

func newTimers() *btree.BTreeG[timer] {
	earlier := func(a, b timer) bool {
		return cmp.Or(cmp.Compare(a.at, b.at), cmp.Compare(a.replica.Shard, b.replica.Shard), cmp.Compare(a.replica.Replica, b.replica.Replica)) < 0
	}
	return btree.NewBTreeGOptions(earlier, btree.Options{NoLocks: true})
}

type chores struct{ timers *btree.BTreeG[timer] }

// nextChore is the time of day at which a replica next has one, or 0.
func (n *Node) nextChore(r *replica) (due meta.Time) {
	state, now := &r.state, n.clock.time()
	if state.WatchedUntil != 0 {
		due = now.Add(state.WatchedUntil.Sub(n.clock.now))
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
		due = meta.Sooner(due, now.Add(state.Overdue.Sub(n.clock.uptime())))
	}
	if state.NextExpiry != 0 {
		due = meta.Sooner(due, min(n.nextProbe(r), state.NextExpiry.Add(expiryMargin)))
	}
	return due
}

// nextProbe is when a shard with keys that expire must next commit something, to show that it still serves.
//
// An outage that begins and ends between two commits goes unnoticed. So the commits are spaced such that the grace of any
// such outage would be over by the time that the next key is removed: a third of what is left each time, from the longest
// grace down. Callers' writes serve as well, so only an idle shard needs a command of its own.
func (n *Node) nextProbe(r *replica) meta.Time {
	expiry, last, slow := r.state.NextExpiry, r.service.through, n.slowCommit()
	gap := max(expiry.Add(expiryMargin).Sub(last)/(shard.GraceFactor+1)-slow, chorePause)
	if last >= expiry {
		return max(last.Add(gap), expiry.Add(expiryMargin)) // Only a grace can need more.
	}
	return max(last.Add(gap), expiry.Add(-shard.MaxGrace-slow))
}

// setChoreTimer only ever brings a timer forward. One that fires for nothing is set again.
func (n *Node) setChoreTimer(r *replica) {
	due := n.nextChore(r)
	if due == 0 || r.doingChores {
		return
	}
	// What is reckoned from another clock differs a little each time, which is not worth moving a timer for.
	if due = max(due, r.choreAfter); r.choreAt == 0 || due < r.choreAt.Add(-time.Millisecond) {
		n.clearChoreTimer(r)
		r.choreAt = due
		n.chores.timers.Set(timer{at: due, replica: r})
	}
}

func (n *Node) clearChoreTimer(r *replica) {
	if r.choreAt != 0 {
		n.chores.timers.Delete(timer{at: r.choreAt, replica: r})
		r.choreAt = 0
	}
}

// putTimersBack follows a fall of the time of day, after which every timer would fire that much too late.
func (n *Node) putTimersBack() {
	n.horizons.timers.Clear()
	for r := range n.eachReplica {
		r.service.putBack(n.clock.time())
		r.choreAfter = 0
		r.timed = false
		n.setChoreTimer(r)
		if r.leads() {
			n.setHorizonTimer(r)
		}
	}
}

func (n *Node) tickChores() {
	for range n.cfg.Limits.WakesPerTick {
		next, found := n.chores.timers.Min()
		if !found || next.at > n.clock.time() {
			return
		}
		r := next.replica
		n.clearChoreTimer(r)
		r.doingChores = true
		due := n.clock.machine.Elapsed
		n.addTask(r, func() { n.doChores(r, due) })
	}
}

// choreJob is one job's worth of chores: what it is given, and what it finds.
type choreJob struct {
	revision meta.Revision
	uptime   meta.Uptime
	sweep    shard.Sweep
	// sweeps is false while the last job's writes have yet to be applied, since it would find the same keys.
	sweeps, leads bool
	correction    shard.CorrectionWalk

	overdue []*api.Attempt
	writes  []*wire.Write
	more    bool
}

func (j *choreJob) run(m *shard.Machine) {
	m.ForgetWatchers(j.revision)
	j.overdue = m.Overdue(j.uptime)
	if !j.sweeps {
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

// doChores takes the elapsed time at which they were to start.
func (n *Node) doChores(r *replica, due time.Duration) {
	if r.removed || r.installing || r.state.Descriptor.Frozen != nil {
		r.doingChores = false
		r.choreAfter = n.clock.time().Add(chorePause)
		return
	}
	term, limits, now := r.ledTerm, &n.cfg.Limits, n.clock.time()
	job := &choreJob{
		revision: n.clock.now, uptime: n.clock.uptime(), sweeps: r.state.Applied.Index >= r.choreIndex, leads: term != 0, correction: r.correction,
		sweep: shard.Sweep{
			Now: now, Through: now.Add(-expiryMargin), Outage: r.service.unlogged(&r.state),
			Steps: sweepFactor * limits.WalkSteps, Bytes: limits.EntryBytes,
		},
	}
	n.useMachine(r, job.run, func() {
		r.doingChores = false
		pause := chorePause
		switch {
		case r.removed:
			return
		case term != 0 && term == r.ledTerm && r.leads():
			r.service.noteChores(n.clock.machine.Elapsed-due > n.slowCommit())
			n.actOnChores(r, job)
		case term == r.ledTerm:
			pause = followerPause
			job.more = job.more && len(job.writes) == 0
		}
		if job.more || !job.sweeps {
			pause = 0
		}
		r.choreAfter = n.clock.time().Add(pause)
		n.budget.setUnflushed(r, r.unflushed+1)
	})
}

func (n *Node) actOnChores(r *replica, job *choreJob) {
	for _, attempt := range job.overdue {
		n.settle(r, attempt)
	}
	if !job.sweeps || !r.raft.HasRoom() {
		return
	}
	r.service.check(&n.clock, n.slowCommit())
	if !r.service.steady {
		// What the job found may be owed a grace. An empty command ends the outage, and gives its length.
		if len(job.writes) > 0 || job.correction.ID != 0 || n.wantsStamp(r) {
			r.choreIndex = n.propose(r, &wire.Command{}, nil)
		}
		return
	}
	// A walk that was done before this job has had all its writes applied.
	corrected := r.correction.Done && r.correction == job.correction
	r.correction = job.correction
	command := &wire.Command{}
	if len(job.writes) > 0 {
		command = n.stamp(r, []*wire.Writes{{Writes: job.writes}})
	} else if !corrected && !n.wantsStamp(r) {
		return
	}
	stamp := n.stampFor(r, meta.Revision(command.Revision))
	if corrected {
		stamp.Corrected = job.correction.ID
	}
	command.Stamp = stamp.Proto()
	r.choreIndex = n.propose(r, command, nil)
}

// wantsStamp reports whether a shard needs a command only for the times that it would carry.
func (n *Node) wantsStamp(r *replica) bool {
	state, now := &r.state, n.clock.time()
	unproven := state.NextExpiry != 0 && (n.nextProbe(r) <= now || state.Timeline.Time < state.NextExpiry && state.NextExpiry <= now)
	return unproven || state.FellSince(now)
}
