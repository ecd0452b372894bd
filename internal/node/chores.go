package node

import (
	"cmp"
	"time"

	"github.com/tidwall/btree"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/shard"
)

// Chores are what time alone makes due in a replica: keys that expire, transactions that are overdue, and watchers that
// have gone. One queue of timers serves all replicas, so a shard sleeps until its time.

const (
	// expiryMargin covers how far the cluster's clock may step ahead without that counting as an outage.
	expiryMargin = wallTolerance
	// A leader does its chores at most every chorePause, unless it is behind. A follower only tidies, and can take its time.
	chorePause    = 200 * time.Millisecond
	followerPause = 10 * time.Second
	// sweepFactor times Limits.WalkSteps is how many expiries one job looks at.
	sweepFactor = 2
)

type timer struct {
	revision meta.Revision
	replica  *replica
}

func newTimers() *btree.BTreeG[timer] {
	earlier := func(a, b timer) bool {
		return cmp.Or(cmp.Compare(a.revision, b.revision), cmp.Compare(a.replica.Shard, b.replica.Shard), cmp.Compare(a.replica.Replica, b.replica.Replica)) < 0
	}
	return btree.NewBTreeGOptions(earlier, btree.Options{NoLocks: true})
}

type chores struct {
	timers *btree.BTreeG[timer]
	// time is what keys expire by, as of the last tick, which came at ticked. It is the clock less what clients may have
	// pushed that ahead of the wall.
	time   meta.Revision
	ticked time.Duration
	// grace is for the node's pauses, and for leaps of its time.
	grace shard.Grace
}

func (r *replica) nextChore() meta.Revision {
	due, lag := r.state.WatchedUntil, followerPause
	if r.leads() {
		due, lag = meta.Sooner(due, r.state.Overdue), expiryMargin
	}
	if r.state.NextExpiry != 0 {
		due = meta.Sooner(due, r.state.NextExpiry.Add(lag))
	}
	return due
}

// setChoreTimer only ever brings a timer forward. One that fires for nothing is set again.
func (n *Node) setChoreTimer(r *replica) {
	due := r.nextChore()
	if due == 0 || r.choreAfter == meta.Newest {
		return
	}
	if due = max(due, r.choreAfter); r.choreAt == 0 || due < r.choreAt {
		n.clearChoreTimer(r)
		r.choreAt = due
		n.chores.timers.Set(timer{revision: due, replica: r})
	}
}

func (n *Node) clearChoreTimer(r *replica) {
	if r.choreAt != 0 {
		n.chores.timers.Delete(timer{revision: r.choreAt, replica: r})
		r.choreAt = 0
	}
}

// keepTime gives a leap the longest grace, since it takes time from keys that no holder knows of.
func (c *chores) keepTime(clock *clock, interval time.Duration) {
	passed := clock.machine.Elapsed - c.ticked
	expected := c.time.Add(slowed(passed))
	c.time, c.ticked = min(max(expected, clock.unpushed()), clock.now), clock.machine.Elapsed
	switch {
	case c.time > expected.Add(interval+expiryMargin+passed-slowed(passed)):
		c.grace = c.grace.After(0, clock.now)
	case isPause(passed, interval):
		c.grace = c.grace.After(clock.now.Add(-passed), clock.now)
	}
}

func isPause(sinceTick, interval time.Duration) bool { return sinceTick > 2*interval+expiryMargin }

func (n *Node) tickChores() {
	c, now := &n.chores, n.clock.now
	c.keepTime(&n.clock, n.TickInterval())
	for range n.cfg.Limits.WakesPerTick {
		next, found := c.timers.Min()
		if !found || next.revision > now {
			return
		}
		r := next.replica
		n.clearChoreTimer(r)
		r.choreAfter = meta.Newest // No timer is set until these are done.
		n.addTask(r, func() { n.doChores(r, now) })
	}
}

// doChores goes by the time of a tick, since only there is a leap of the clock noticed.
func (n *Node) doChores(r *replica, now meta.Revision) {
	if r.removed || r.installing || r.state.Descriptor.Frozen != nil {
		r.choreAfter = now.Add(chorePause)
		return
	}
	term, limits := r.ledTerm, &n.cfg.Limits
	sweep := shard.Sweep{Grace: n.grace(r), Steps: sweepFactor * limits.WalkSteps, Bytes: limits.EntryBytes}
	removing := r.state.Applied.Index < r.expiryIndex
	if !removing {
		sweep.Through = n.chores.time.Add(-expiryMargin)
	}
	var removals []*api.Write
	var overdue []*api.Attempt
	var more bool
	n.useMachine(r, func(m *shard.Machine) {
		m.ForgetWatchers(now)
		overdue = m.Overdue(now)
		removals, more = m.Expired(sweep)
	}, func() {
		switch r.choreAfter = now.Add(chorePause); {
		case r.removed:
			return
		case term != 0 && term == r.ledTerm && r.leads():
			if n.grace(r) != sweep.Grace || isPause(n.clock.machine.Elapsed-n.chores.ticked, n.TickInterval()) {
				removals = nil // An outage has come between.
			}
			n.actOnChores(r, removals, overdue)
		case term == r.ledTerm:
			r.choreAfter, more = now.Add(followerPause), more && len(removals) == 0
		}
		if n.budget.setUnflushed(r, r.unflushed+1); more || removing {
			r.choreAfter = now
		}
	})
}

func (n *Node) grace(r *replica) shard.Grace { return r.outages.grace.Join(n.chores.grace) }

func (n *Node) actOnChores(r *replica, removals []*api.Write, overdue []*api.Attempt) {
	for _, attempt := range overdue {
		n.settle(r, attempt)
	}
	if len(removals) > 0 && r.outages.began == 0 && r.raft.HasRoom() {
		r.expiryIndex = n.propose(r, n.stamp(r, []*api.Writes{{Writes: removals}}), nil)
	}
}
