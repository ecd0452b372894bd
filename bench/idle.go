package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/test/processes"
	"github.com/shardd/shardd/internal/workload"
)

const (
	fewShards  = "3 shards"
	manyShards = "many shards"
	// settleTime lets groups quiesce, and placement finish with new shards, before they are watched.
	settleTime = 10 * time.Second
)

var (
	creation      = metric{manyShards + ": time to create", seconds}
	trafficGrowth = metric{"traffic, many against 3", factor}
	slowestAnswer = metric{"after a kill: slowest answer", seconds}
	untilServing  = metric{"after a restart: time to serve", seconds}
	untilReady    = metric{"after a restart: time to be ready", seconds}
)

func cpuShare(shards string, node client.NodeID) metric {
	return metric{fmt.Sprintf("%s: %v, share of a core", shards, node), percent}
}

func idleMemory(shards string) metric { return metric{shards + ": memory, largest node", bytes} }

func idleTargets() []target {
	targets := []target{
		atMost(creation, 60, absolute), atMost(idleMemory(manyShards), 500e6, absolute),
		atMost(trafficGrowth, 1.1, absolute), // The margin is for gossip, which picks its times and peers at random.
		atMost(slowestAnswer, 1, absolute), atMost(failedCalls, 0, absolute), atMost(untilServing, 10, absolute),
	}
	for node := range client.NodeID(nodeCount) {
		targets = append(targets, atMost(cpuShare(manyShards, node+1), 3, absolute))
	}
	return targets
}

// idle watches a cluster that nobody calls, before and after its shards are multiplied, and then loses a node of it.
// Balancing is on, so that what it costs is counted. Boundaries made by hand keep the number of shards.
func idle(shards int) measure {
	return func(ctx context.Context, t trial) ([]figure, error) {
		c, few := t.shardd(), t
		if err := c.set(ctx, "balance", "on"); err != nil {
			return nil, err
		}
		few.profiles = ""
		before, trafficBefore, err := watchIdle(ctx, few, fewShards)
		if err != nil {
			return nil, err
		}
		boundaries := workload.Standard().Boundaries(t.scaled(shards))
		created, err := timed(ctx, func(ctx context.Context) error { return c.split(ctx, boundaries) })
		if err != nil {
			return nil, err
		}
		after, trafficAfter, err := watchIdle(ctx, t, manyShards)
		if err != nil {
			return nil, err
		}
		count, err := c.shardCount(ctx)
		if err != nil {
			return nil, err
		}
		outage, err := killAndRestart(ctx, t)
		totals := []figure{{trafficGrowth, trafficAfter / trafficBefore}, {finalShards, count}}
		return slices.Concat(before, []figure{{creation, created}}, after, totals, outage), err
	}
}

// watchIdle also returns the bytes that all nodes send in a second.
func watchIdle(ctx context.Context, t trial, shards string) (_ []figure, traffic float64, err error) {
	c := t.shardd()
	sleep(ctx, settleTime)
	sentBefore, err := c.counters(ctx)
	if err != nil {
		return nil, 0, err
	}
	// Asking for the counters is work for the nodes, so their CPU time is read inside the two questions.
	began := time.Now()
	before, errBefore := c.footprints(ctx)
	finishProfiles := t.profile(ctx)
	sleep(ctx, t.duration)
	after, errAfter := c.footprints(ctx)
	elapsed := time.Since(began).Seconds()
	sentAfter, err := c.counters(ctx)
	finishProfiles()
	if err := errors.Join(err, errBefore, errAfter); err != nil {
		return nil, 0, err
	}
	traffic = float64(sentAfter.sentBytes-sentBefore.sentBytes) / sentAfter.at.Sub(sentBefore.at).Seconds()
	figures := []figure{{metric{shards + ": traffic between nodes", bytesPerSecond}, traffic}}
	for node := client.NodeID(1); node <= nodeCount; node++ {
		figures = append(figures, figure{cpuShare(shards, node), 100 * (after[node].cpuSeconds - before[node].cpuSeconds) / elapsed})
	}
	return append(figures, figure{idleMemory(shards), after.largest().residentBytes}), traffic, nil
}

// killAndRestart has callers write random keys from the moment of a kill, when every shard is still quiesced.
func killAndRestart(ctx context.Context, t trial) ([]figure, error) {
	c, key := t.shardd(), workload.Standard().Key(0)
	shard, err := c.locate(ctx, key)
	if err != nil {
		return nil, err
	}
	victim := c.Node(shard.Leader)
	result, _ := over(workload.Standard()).During(ctx, c.native(), func() error {
		victim.Kill()
		sleep(ctx, t.duration/2)
		return nil
	})
	if err := victim.Start(); err != nil {
		return nil, err
	}
	serving, err := timed(ctx, func(ctx context.Context) error {
		return processes.Await(ctx, func() error { return c.writeThrough(ctx, victim, shard.ID, key) })
	})
	if err != nil {
		return nil, err
	}
	ready, err := timed(ctx, victim.AwaitReady)
	return []figure{
		{slowestAnswer, result.LongestPause.Seconds()}, {failedCalls, float64(result.Errors)},
		{untilServing, serving}, {untilReady, serving + ready},
	}, err
}

// writeThrough has a node lead the key's shard, since any other call could be answered without it.
func (c *sharddCluster) writeThrough(ctx context.Context, node *processes.Node, shard client.ShardID, key string) error {
	if err := c.db.Admin().Transfer(ctx, shard, node.ID); err != nil {
		return err
	}
	_, err := c.db.Delete(ctx, key)
	return err
}
