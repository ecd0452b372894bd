package hlc

import (
	"time"

	"github.com/shardd/shardd/internal/wire"
)

// Tick counts heartbeat intervals. Timeouts are in ticks and not in time, so that a node that has been paused itself
// does not take its peers for silent.
type Tick int64

const (
	// FailureTicks is the failure-timeout setting.
	FailureTicks = 8
	// LongTimeoutTicks is for whatever may be slow only because the disk or network is busy. Node heartbeats notice real
	// failures long before.
	LongTimeoutTicks = 5 * FailureTicks
)

// Tick counts one more interval.
func (c *Clock) Tick() { c.ticks++ }

// Ticks is the number of intervals since the node was opened.
func (c *Clock) Ticks() Tick { return c.ticks }

// Since is the number of intervals since an earlier value of Ticks.
func (c *Clock) Since(earlier Tick) Tick { return c.ticks - earlier }

// Configure takes the length of a tick from the cluster's settings.
func (c *Clock) Configure(settings *wire.Settings) {
	c.tickInterval = time.Duration(settings.GetFailureTimeoutMs()) * time.Millisecond / FailureTicks
}

// TickInterval is the time between heartbeats.
func (c *Clock) TickInterval() time.Duration { return c.tickInterval }

// SlowCommit is how long a shard may commit nothing that it is given before that counts as an outage.
// It is also the longest gap between turns that does not count as a pause.
func (c *Clock) SlowCommit() time.Duration { return 500*time.Millisecond + 2*c.tickInterval }
