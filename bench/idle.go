package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/shirou/gopsutil/v4/process"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/workload"
)

const (
	fewShards  = "3 shards"
	manyShards = "10,000 shards"
	// settleTime lets groups fall quiet before they are watched.
	settleTime = 3 * time.Second
)

var (
	creation      = metric{manyShards + ": time to create", seconds}
	trafficGrowth = metric{"traffic, 10,000 against 3", factor}
)

func cpuShare(shards string, node client.NodeID) metric {
	return metric{fmt.Sprintf("%s: %v, share of a core", shards, node), percent}
}

func idleTargets() []target {
	// The margin is for gossip, which picks its times and peers at random.
	targets := []target{atMost(trafficGrowth, 1.1, absolute)}
	for node := range client.NodeID(nodeCount) {
		targets = append(targets, atMost(cpuShare(manyShards, node+1), 3, absolute))
	}
	return targets
}

// idle watches a cluster that nobody calls, before and after its shards are multiplied.
func idle(ctx context.Context, t trial) ([]figure, error) {
	c := t.cluster.(*sharddCluster)
	few := t
	few.profiles = ""
	before, trafficBefore, err := watchIdle(ctx, few, c, fewShards)
	if err != nil {
		return nil, err
	}
	began := time.Now()
	// These lie beside the two boundaries that are there already, which makes 10,000 shards in all.
	if err := c.split(ctx, workload.Dataset{Prefix: "idle/", Keys: 1_000_000}.Boundaries(10_000-2)); err != nil {
		return nil, err
	}
	created := figure{creation, time.Since(began).Seconds()}
	after, trafficAfter, err := watchIdle(ctx, t, c, manyShards)
	return slices.Concat(before, []figure{created}, after, []figure{{trafficGrowth, trafficAfter / trafficBefore}}), err
}

// watchIdle also returns the bytes that all nodes send in a second.
func watchIdle(ctx context.Context, t trial, c *sharddCluster, shards string) (_ []figure, traffic float64, err error) {
	sleep(ctx, settleTime)
	sentBefore, err := c.counters(ctx)
	if err != nil {
		return nil, 0, err
	}
	// Asking for the counters is work for the nodes, so their CPU time is read inside the two questions.
	began := time.Now()
	before, errBefore := usageOf(ctx, c)
	finishProfiles := t.profile(ctx)
	sleep(ctx, t.duration)
	after, errAfter := usageOf(ctx, c)
	elapsed := time.Since(began).Seconds()
	sentAfter, err := c.counters(ctx)
	finishProfiles()
	if err := errors.Join(err, errBefore, errAfter); err != nil {
		return nil, 0, err
	}
	traffic = float64(sentAfter.sentBytes-sentBefore.sentBytes) / sentAfter.at.Sub(sentBefore.at).Seconds()
	figures := []figure{{metric{shards + ": traffic between nodes", bytesPerSecond}, traffic}}
	var resident uint64
	for node := client.NodeID(1); node <= nodeCount; node++ {
		figures = append(figures, figure{cpuShare(shards, node), 100 * (after[node].cpuSeconds - before[node].cpuSeconds) / elapsed})
		resident = max(resident, after[node].residentBytes)
	}
	return append(figures, figure{metric{shards + ": memory, largest node", bytes}, float64(resident)}), traffic, nil
}

type processUsage struct {
	cpuSeconds    float64
	residentBytes uint64
}

func usageOf(ctx context.Context, c *sharddCluster) (map[client.NodeID]processUsage, error) {
	usages := map[client.NodeID]processUsage{}
	for _, node := range c.Nodes {
		p := process.Process{Pid: int32(node.PID())}
		cpu, cpuErr := p.TimesWithContext(ctx)
		memory, memoryErr := p.MemoryInfoWithContext(ctx)
		if err := errors.Join(cpuErr, memoryErr); err != nil {
			return nil, fmt.Errorf("read the usage of %v: %w", node.ID, err)
		}
		usages[node.ID] = processUsage{cpuSeconds: cpu.User + cpu.System, residentBytes: memory.RSS}
	}
	return usages, nil
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
