package main

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"github.com/shardd/shardd/internal/flow"
)

const (
	// busyGCPercent lets a busy heap grow to five times what is live, or to the memory limit, between collections.
	busyGCPercent = 400
	idleGCPercent = 50

	sampleInterval = time.Second
	// busyBytes is the allocation in one interval that makes a process busy, far above what heartbeats and gossip need.
	busyBytes = 2 << 20
	// idleIntervals is how many quiet intervals in a row make it idle again.
	idleIntervals = 5
)

// governMemory sets Go's memory limit and paces the collector by the load, until the function that it returns is called.
// A busy process spends its budget on collecting rarely; an idle one gives back what it does not need. GOGC, if set,
// overrides the pacing.
func governMemory(limit int64) (stop func()) {
	debug.SetMemoryLimit(limit)
	ctx, stop := context.WithCancel(context.Background())
	if os.Getenv("GOGC") == "" {
		go paceCollector(ctx)
	}
	return stop
}

// paceCollector samples the rate of allocation, and switches the collector between busyGCPercent and idleGCPercent.
func paceCollector(ctx context.Context) {
	debug.SetGCPercent(busyGCPercent)
	for last, quiet := allocated(), 0; flow.Sleep(ctx, sampleInterval); {
		now := allocated()
		quiet++
		if now-last >= busyBytes {
			if quiet > idleIntervals {
				debug.SetGCPercent(busyGCPercent)
			}
			quiet = 0
		} else if quiet == idleIntervals {
			debug.SetGCPercent(idleGCPercent)
			debug.FreeOSMemory()
			now = allocated() // A collection brings the count up to date, which is no new load.
		}
		last = now
	}
}

// allocated returns the bytes that the process has allocated since it started.
func allocated() uint64 {
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}
