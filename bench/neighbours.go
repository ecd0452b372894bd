package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/shirou/gopsutil/v4/process"

	"github.com/shardd/shardd/client"
)

const (
	// bystanderKey sorts before the keys of every load.
	bystanderKey = "!bystander"
	// bystanderInterval is the time from the start of one of the bystander's puts to the start of the next.
	bystanderInterval = 10 * time.Millisecond
	// idleTime is how long the bystander has the cluster to itself.
	idleTime = 2 * time.Second
	// The bystander's 99th percentile may rise to toleratedSlowdown times that on the idle cluster, or to toleratedLatency.
	toleratedSlowdown = 5
	toleratedLatency  = 100 * time.Millisecond
	// memoryInterval is the time between two samples of the nodes' memory.
	memoryInterval = 20 * time.Millisecond
	// neighbourMemory is the nodes' --memory in a neighbourhood.
	neighbourMemory = 512 << 20
)

var (
	bystanderHarm = metric{"bystander's p99, against its allowance", factor}
	memoryUsed    = metric{"peak memory, against --memory", factor}
)

// neighbourhood is a fresh cluster of one shard, which splits and balances only when it is told to.
func neighbourhood() *setup { return &setup{shards: 1, memory: neighbourMemory} }

// neighbourTargets is what every load must leave to others, followed by a row's own targets.
func neighbourTargets(own ...target) []target {
	return append([]target{atMost(bystanderHarm, 1, absolute), atMost(memoryUsed, 1.25, absolute)}, own...)
}

// load is work that might disturb other callers. It lasts about the trial's duration, and returns its own figures.
type load func(context.Context) ([]figure, error)

// beside measures a load, and what it does to a bystander: another client, which puts to a key of its own.
// prepare lays the cluster out and returns the load. The cluster must be idle until that is called.
func beside(prepare func(context.Context, trial) (load, error)) measure {
	return func(ctx context.Context, t trial) ([]figure, error) {
		c := t.shardd()
		ctx, cancel := context.WithTimeout(ctx, t.duration+waitLimit)
		defer cancel()
		run, err := prepare(ctx, t)
		if err != nil {
			return nil, err
		}
		bystander, err := c.dial(ctx)
		if err != nil {
			return nil, err
		}
		defer bystander.Close()
		idle, err := putWhile(ctx, bystander, func() { sleep(ctx, idleTime) })
		if err != nil {
			return nil, err
		}

		defer t.profile(ctx)()
		var figures []figure
		var loadErr error
		stopSampling := c.samplePeakMemory(ctx)
		busy, err := putWhile(ctx, bystander, func() { figures, loadErr = run(ctx) })
		peak := stopSampling()
		allowance := max(toleratedSlowdown*idle.p99(), toleratedLatency)
		return append(figures,
			figure{metric{"bystander's p99, idle", seconds}, idle.p99().Seconds()},
			figure{metric{"bystander's p99", seconds}, busy.p99().Seconds()},
			figure{metric{"bystander's longest put", seconds}, slices.Max(busy).Seconds()},
			figure{bystanderHarm, float64(busy.p99()) / float64(allowance)},
			figure{metric{"peak memory, largest node", bytes}, peak},
			figure{memoryUsed, peak / float64(c.memory)},
		), errors.Join(loadErr, err)
	}
}

// latencies is the time that each of some calls took.
type latencies []time.Duration

func (l latencies) p99() time.Duration { return slices.Sorted(slices.Values(l))[len(l)*99/100] }

// putWhile puts to the bystander's key for as long as an event takes. Each put starts on time, even if earlier ones are
// unanswered. Otherwise a long stall would count as only one slow put.
func putWhile(ctx context.Context, db *client.Client, event func()) (took latencies, failure error) {
	var mu sync.Mutex
	var puts sync.WaitGroup
	stop := every(bystanderInterval, func() {
		puts.Go(func() {
			ctx, cancel := context.WithTimeout(ctx, callTimeout)
			defer cancel()
			began := time.Now()
			_, err := db.Put(ctx, bystanderKey, nil)
			mu.Lock()
			defer mu.Unlock()
			took = append(took, time.Since(began))
			if err != nil {
				failure = fmt.Errorf("the bystander's put: %w", err)
			}
		})
	})
	event()
	stop()
	puts.Wait()
	return took, failure
}

// samplePeakMemory follows the nodes' resident memory. The function that it returns stops that, and gives the most
// bytes that any node had.
func (c *sharddCluster) samplePeakMemory(ctx context.Context) (stop func() float64) {
	var peak uint64
	stopSampling := every(memoryInterval, func() {
		for _, node := range c.Nodes {
			p := process.Process{Pid: int32(node.PID())}
			if memory, err := p.MemoryInfoWithContext(ctx); err == nil { // A load may have killed the node.
				peak = max(peak, memory.RSS)
			}
		}
	})
	return func() float64 {
		stopSampling()
		return float64(peak)
	}
}

// every calls do at once and then at intervals, until the function that it returns is called.
func every(interval time.Duration, do func()) (stop func()) {
	var stopped atomic.Bool
	var running sync.WaitGroup
	do()
	running.Go(func() {
		ticker := time.NewTicker(interval)
		defer ticker.Stop()
		for <-ticker.C; !stopped.Load(); <-ticker.C {
			do()
		}
	})
	return func() {
		stopped.Store(true)
		running.Wait()
	}
}
