package sim

import (
	"time"

	"github.com/shardd/shardd/internal/meta"
)

// clockSlack is how far the cluster's time may be from the true time when the clocks are sound.
const clockSlack = 100 * ms

// clockChecker knows how far the machines' clocks have let the nodes know the true time.
type clockChecker struct {
	// sound says that they have throughout: at most one clock has been wrong, except in leaps that the nodes saw happen.
	sound bool
	// leaping says that most clocks are wrong now, and fell that they have been behind.
	leaping, fell bool
}

// started is told of each start of a node. One that starts during a leap may take that for time that it was down.
func (c *clockChecker) started() { c.sound = c.sound && !c.leaping }

// leap moves some machines' clocks, and returns what puts them right.
func (c *cluster) leap(by time.Duration, machines []*machine) (correct func()) {
	clocks := c.observer.clocks
	c.logf("the clocks of %v leap by %v", machines, by)
	clocks.leaping = true
	clocks.fell = clocks.fell || by < 0
	for _, m := range c.machines {
		if m.process != nil && m.process.node.Stats().Clocks.Unconfirmed {
			clocks.started()
		}
	}
	for _, m := range machines {
		m.skew += by
	}
	return func() {
		c.logf("the clocks of %v are put right", machines)
		for _, m := range machines {
			m.skew -= by
		}
		// The last heartbeats that showed the leap may be late.
		c.after(c.scenario.Network.Lateness+time.Second, func() { clocks.leaping = false })
	}
}

// believedTime is the time of day that a node has reason to believe.
func (p *process) believedTime() meta.Time {
	if p.observer.clocks.sound {
		return 0 // Only the true time counts.
	}
	return p.node.Time()
}

// checkClock fails if, with sound clocks, a node's time runs ahead. That would expire keys and discard history early, and
// revisions would stay ahead.
func (p *process) checkClock() {
	const revisionLead = 2 * time.Second
	if !p.observer.clocks.sound || p.tampered {
		return
	}
	if clock := p.node.Clock(); clock > epoch.Add(p.now+p.faults.Skew+revisionLead) {
		failf("%v's revisions, at %d, are far ahead of the true time, %d", p.id, clock, trueTime(p.now))
	}
}
