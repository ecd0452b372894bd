package main

import (
	"context"
	"errors"
	"math"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"go.uber.org/zap"

	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/server"
)

const unlimited = math.MaxInt64

// memoryLimits are the limits that the environment puts on the process, in bytes.
type memoryLimits struct {
	// hard is the cgroup's limit or the machine's memory, whichever is less. Beyond it the kernel kills the process.
	hard int64
	// soft is GOMEMLIMIT, if softSet. The value "off" sets it to unlimited.
	soft    int64
	softSet bool
}

func readMemoryLimits(log *zap.Logger) memoryLimits {
	return memoryLimitsFrom(log, memlimit.FromCgroup, memlimit.FromSystem)
}

// memoryLimitsFrom reads GOMEMLIMIT, and takes the least that any provider reports as the hard limit.
func memoryLimitsFrom(log *zap.Logger, providers ...memlimit.Provider) memoryLimits {
	limits := memoryLimits{hard: unlimited}
	if os.Getenv("GOMEMLIMIT") != "" {
		// The runtime has parsed the variable, and a negative argument only reads the result.
		limits.soft = debug.SetMemoryLimit(-1)
		limits.softSet = true
	}
	for _, read := range providers {
		switch bytes, err := read(); {
		case err == nil:
			limits.hard = int64(min(uint64(limits.hard), bytes))
		case errors.Is(err, memlimit.ErrNoLimit), errors.Is(err, memlimit.ErrNoCgroup), errors.Is(err, memlimit.ErrCgroupsNotSupported):
		default:
			log.Info("cannot read a limit on memory, and assumes that there is none", zap.Error(err))
		}
	}
	return limits
}

// memoryPlan is how a process will keep within its limits.
type memoryPlan struct {
	// budget sizes the caches and queues, and goLimit is where the collector holds the process.
	budget, goLimit int64
	// lowered says that the budget is less than the operator chose.
	lowered bool
}

// plan fits a budget to the limits. One that the operator has chosen is lowered only as far as it must be, while the
// default also leaves room for callers that are held back, and for the kernel's cache of files.
func (l memoryLimits) plan(wanted int64, chosen bool) memoryPlan {
	maxHeap := l.hard / 8 * 7
	if l.softSet {
		maxHeap = min(maxHeap, l.soft)
	}
	maxBudget := maxHeap
	if !chosen {
		maxBudget = min(maxBudget, l.hard/3*2)
	}
	plan := memoryPlan{budget: min(wanted, max(maxBudget, server.MinMemory)), goLimit: maxHeap}
	plan.lowered = chosen && plan.budget < wanted
	if !l.softSet {
		plan.goLimit = min(maxHeap, plan.budget)
	}
	return plan
}

// log reports the plan, as a warning if the limits leave less than was chosen or is needed.
func (p memoryPlan) log(log *zap.Logger) {
	budget, goLimit := byteSize(p.budget), byteSize(p.goLimit)
	log = log.With(zap.Stringer("memory", &budget), zap.Stringer("go_limit", &goLimit))
	switch {
	case p.goLimit < p.budget:
		log.Warn("GOMEMLIMIT or the cgroup's limit is below what a node needs; raise it")
	case p.lowered:
		log.Warn("--memory does not fit in GOMEMLIMIT, the cgroup's limit or the machine, and is lowered")
	default:
		log.Info("budgeting memory")
	}
}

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
