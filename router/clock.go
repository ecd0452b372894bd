package router

import (
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// timer is an action that is due at a time of the driver's clock.
type timer = meta.Timer[time.Duration, func()]

// clock is all that the router knows of time: the driver's own, and the cluster's revisions.
type clock struct {
	// now is the last time that Tick gave.
	now time.Duration
	// timers holds an action only for as long as a call or a watch waits for it.
	timers *meta.TimerQueue[time.Duration, func()]
	// observed is the highest revision that the client has been given. Requests carry it, and leaders move their HLCs up to it.
	observed meta.Revision
	// hlc is the highest reading of any node's hybrid logical clock, and hlcAt when that reading arrived.
	hlc   meta.Revision
	hlcAt time.Duration
	// etcd says that the cluster is an etcd cluster. Its users' revisions have nothing to do with any HLC, so hlc stays 0.
	etcd bool
}

func (c *clock) observe(revision meta.Revision) { c.observed = max(c.observed, revision) }

// observeFrom is observe for a revision that a shard has given. In an etcd cluster the system shard's are of another kind.
func (c *clock) observeFrom(shard meta.ShardID, revision meta.Revision) {
	if !c.etcd || shard != meta.SystemShard {
		c.observe(revision)
	}
}

// hear takes in what a node's frame says of revisions.
func (c *clock) hear(frame *api.ReplyFrame) {
	c.etcd = c.etcd || frame.Etcd
	if hlc := meta.Revision(frame.Clock); hlc > c.hlc && !c.etcd {
		c.hlc, c.hlcAt = hlc, c.now
	}
}

// after sets a timer.
func (c *clock) after(delay time.Duration, action func()) timer {
	return c.timers.Set(c.now+delay, action)
}

// runTimers runs the actions that are due, and reports whether there were any.
func (c *clock) runTimers() (ran bool) {
	for action, due := c.timers.PopDue(c.now); due; action, due = c.timers.PopDue(c.now) {
		action()
		ran = true
	}
	return ran
}
