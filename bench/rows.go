package main

import (
	"context"
	"time"

	"github.com/shardd/shardd/internal/workload"
)

// row is one experiment.
type row struct {
	name, title string
	// setup is the cluster that it needs. Rows with the same setup run on one cluster, in the table's order.
	setup    *setup
	duration time.Duration
	measure  func(context.Context, trial) ([]figure, error)
	targets  []target
	// baseline, if set, is the row to compare with: for targets ofBaseline, and for etcd, which has no shards to vary.
	baseline *row

	sharddOnly, optional bool
}

// setup describes a fresh cluster.
type setup struct {
	// shards is shardd's number of shards. With 0 it gets no command after init, and splits and balances as it sees fit.
	shards int
	// spareNodes is how many nodes shardd has beyond those that hold its shards.
	spareNodes int
	// loaded says that the standard dataset is written first.
	loaded bool
	// tls says that shardd runs with certificates.
	tls bool
}

func emptyCluster(shards int) *setup { return &setup{shards: shards} }

const (
	short  = 3 * time.Second
	medium = 4 * time.Second
	// fewCallers is few enough that queues do not add to a pause.
	fewCallers = 32
)

var (
	// readCluster serves its read rows straight after loading, and the rows that also write last.
	readCluster = &setup{shards: 3, loaded: true}
	// lightCluster serves the write rows that leave too little behind to slow the next.
	lightCluster = emptyCluster(3)
)

// threeShards runs as long as the rows with many shards. The first row would flatter them, as compaction slows it down.
var threeShards = &row{
	name: "put-3-shards", title: "put over 3 shards, 1,024 callers", setup: emptyCluster(3), duration: medium,
	measure: calls(workload.Put, 1024),
}

var crossShardTransfers = &row{
	name: "transfer", title: "transfer across shards, 256 callers", setup: readCluster, duration: medium,
	measure: transfers, targets: []target{atLeast(rate, 1.5, ofEtcd)},
}

var oneShardWatch = &row{
	name: "watch", title: "put to 100 watchers, one shard", setup: emptyCluster(1), duration: short,
	measure: watchDelay, targets: []target{atMost(median, 1, ofEtcd)},
}

var fullSpeed = &row{
	name: "put", title: "put, 1,024 callers", setup: emptyCluster(3), duration: 30 * time.Second,
	measure: calls(workload.Put, 1024), targets: []target{atLeast(rate, 7, ofEtcd), atMost(p99, 0.3, ofEtcd)},
}

var allRows = []*row{
	fullSpeed,
	{
		name: "put-left-alone", title: "the same, cluster left to itself", setup: &setup{}, duration: fullSpeed.duration,
		measure: putsLeftAlone, targets: fullSpeed.targets,
		baseline: fullSpeed, sharddOnly: true,
	},
	{
		name: "get", title: "get, 1,024 callers", setup: readCluster, duration: medium,
		measure: calls(workload.Get, 1024), targets: []target{atLeast(rate, 13, ofEtcd)},
	},
	{
		name: "get-1", title: "get, 1 caller", setup: readCluster, duration: short,
		measure: calls(workload.Get, 1), targets: []target{atMost(median, 0.4, ofEtcd)},
	},
	{
		name: "scan", title: "scan of 100 rows, 64 callers", setup: readCluster, duration: medium,
		measure: calls(workload.Scan, 64), targets: []target{atLeast(rate, 3, ofEtcd)},
	},
	{
		name: "grpc-get", title: "plain gRPC get, 64 callers", setup: readCluster, duration: short,
		measure: plainCalls(workload.Get, 64), targets: []target{atLeast(rate, 1, ofEtcd)},
	},
	{
		name: "grpc-get-1", title: "plain gRPC get, 1 caller", setup: readCluster, duration: short,
		measure: plainCalls(workload.Get, 1), targets: []target{atMost(median, 1, ofEtcd)},
	},
	{
		name: "mixed", title: "half put, half get, 1,024 callers", setup: readCluster, duration: medium,
		measure: calls(workload.Mixed, 1024), targets: []target{atLeast(rate, 8, ofEtcd)},
	},
	crossShardTransfers,
	{
		name: "transfer-1-shard", title: "transfer in one shard, 256 callers", setup: &setup{shards: 1, loaded: true}, duration: medium,
		measure: transfers, targets: []target{atLeast(rate, 3, ofEtcd)},
		baseline: crossShardTransfers, sharddOnly: true,
	},
	oneShardWatch,
	{
		name: "watch-100-shards", title: "put to 100 watchers, 100 shards", setup: emptyCluster(100), duration: short,
		measure: watchDelay, targets: []target{atMost(median, 1.5, ofEtcd)},
		baseline: oneShardWatch, sharddOnly: true,
	},
	{
		name: "put-1", title: "put, 1 caller", setup: lightCluster, duration: short,
		measure: calls(workload.Put, 1), targets: []target{atMost(median, 0.6, ofEtcd)},
	},
	{
		name: "grpc-put-1", title: "plain gRPC put, 1 caller", setup: lightCluster, duration: short,
		measure: plainCalls(workload.Put, 1), targets: []target{atMost(median, 1, ofEtcd)},
	},
	{
		name: "grpc-put", title: "plain gRPC put, 64 callers", setup: lightCluster, duration: short,
		measure: plainCalls(workload.Put, 64), targets: []target{atLeast(rate, 1, ofEtcd)},
	},
	{
		name: "put-64", title: "put, 64 callers", setup: lightCluster, duration: medium,
		measure: calls(workload.Put, 64), targets: []target{atLeast(rate, 4, ofEtcd)},
	},
	{
		name: "put-4k", title: "put of 4 KiB, 256 callers", setup: emptyCluster(3), duration: medium,
		measure: largePuts(4<<10, 256), targets: []target{atLeast(rate, 1.5, ofEtcd)},
	},
	threeShards,
	{
		name: "put-50k", title: "the same, 50,000 callers", setup: emptyCluster(3), duration: medium,
		measure: calls(workload.Put, 50_000), targets: []target{atLeast(rate, 0.7, ofBaseline)},
		baseline: threeShards, sharddOnly: true,
	},
	{
		name: "put-tls", title: "put with TLS and a grant, 1,024 callers", setup: &setup{shards: 3, tls: true}, duration: medium,
		measure: grantedPuts, baseline: threeShards, sharddOnly: true,
	},
	{
		name: "put-48-shards", title: "put over 48 shards, 1,024 callers", setup: emptyCluster(48), duration: medium,
		measure: calls(workload.Put, 1024), targets: []target{atLeast(rate, 0.75, ofBaseline)},
		baseline: threeShards, sharddOnly: true,
	},
	{
		name: "put-1000-shards", title: "put over 1,000 shards, 1,024 callers", setup: emptyCluster(1000), duration: medium,
		measure: calls(workload.Put, 1024), targets: []target{atLeast(rate, 3, ofEtcd), atLeast(rate, 0.4, ofBaseline)},
		baseline: threeShards, sharddOnly: true,
	},
	{
		name: "kill", title: "leader killed, 32 callers", setup: emptyCluster(3), duration: short,
		measure: leaderKilled, targets: []target{atMost(longestPause, 0.1, ofEtcd), atMost(failedCalls, 0, absolute)},
	},
	{
		name: "freeze", title: "leader frozen, 32 callers", setup: emptyCluster(3), duration: short,
		measure: leaderFrozen, targets: []target{atMost(longestPause, 0.45, ofEtcd), atMost(failedCalls, 0, absolute)},
	},
	{
		name: "soak", title: "full load on a healthy cluster", setup: emptyCluster(3), duration: 5 * time.Minute,
		measure: soak, targets: []target{atMost(elections, 0, absolute), atMost(failedCalls, 0, absolute)},
		sharddOnly: true, optional: true,
	},
	{
		name: "idle", title: "3 and 10,000 idle shards", setup: emptyCluster(3), duration: 20 * time.Second,
		measure: idle(10_000), targets: idleTargets(),
		sharddOnly: true, optional: true,
	},
	{
		name: "idle-100k", title: "3 and 100,000 idle shards", setup: emptyCluster(3), duration: 20 * time.Second,
		measure: idle(100_000), targets: idleTargets(),
		sharddOnly: true, optional: true,
	},
	{
		name: "churn", title: "load 2 GB, delete nine tenths", setup: &setup{}, duration: 30 * time.Second,
		measure: churn, targets: []target{atMost(largestShard, churnShardBytes, absolute), atMost(shardsKept, 50, absolute)},
		sharddOnly: true, optional: true,
	},
	{
		name: "sustain", title: "put for 20 times history, 1,024 callers", setup: emptyCluster(3), duration: 200 * time.Second,
		measure: sustain, targets: sustainTargets(),
		baseline: fullSpeed, sharddOnly: true, optional: true,
	},
	{
		name: "split-pause", title: "8 splits of 400,000 keys, 32 callers", setup: emptyCluster(1), duration: 16 * time.Second,
		measure: splitPause, targets: []target{atMost(worstSplitPause, 0.020, absolute)},
		sharddOnly: true, optional: true,
	},
	{
		name: "move", title: "move of 1 million small rows", setup: &setup{shards: 1, spareNodes: 1}, duration: medium,
		measure: move(1_000_000, 128), targets: moveTargets,
		sharddOnly: true, optional: true,
	},
	{
		name: "move-4k", title: "move of 50,000 rows of 4 KiB", setup: &setup{shards: 1, spareNodes: 1}, duration: medium,
		measure: move(50_000, 4<<10), targets: moveTargets,
		sharddOnly: true, optional: true,
	},
	{
		name: "big-txn", title: "100,000 writes over 50 shards at once", setup: emptyCluster(50),
		measure:    bigTransaction,
		sharddOnly: true, optional: true,
	},
	{
		name: "slow-scan", title: "scan of 5 million keys, outlasting history", setup: emptyCluster(1), duration: 4 * minHistory,
		measure: slowScan, targets: []target{atLeast(historiesScanned, 1, absolute), atMost(clientGrowth, levelMargin, absolute), atMost(memoryGrowth, levelMargin, absolute)},
		sharddOnly: true, optional: true,
	},
	{
		name: "listing", title: "listing of 100 small and 100 large groups", setup: emptyCluster(1), duration: time.Second,
		measure:    listing,
		sharddOnly: true, optional: true,
	},
	{
		name: "delete-range", title: "deletion of 200,000 and 2 million keys", setup: emptyCluster(1),
		measure:    deleteRange,
		sharddOnly: true, optional: true,
	},
	{
		name: "backup", title: "backup, restore and import of 1 million keys", setup: &setup{}, duration: 10 * time.Second,
		measure: backUpAndBack(1_000_000), targets: backupTargets(),
		sharddOnly: true, optional: true,
	},
	{
		name: "backup-10m", title: "the same, of 10 million keys", setup: &setup{}, duration: 10 * time.Second,
		measure: backUpAndBack(10_000_000), targets: backupTargets(),
		sharddOnly: true, optional: true,
	},
	{
		name: "expiry", title: "1 million keys expire within a minute", setup: &setup{}, duration: time.Minute,
		measure: expiry, targets: []target{atMost(earlyKeys, 0, absolute), atMost(worstLateness, 5, absolute)},
		sharddOnly: true, optional: true,
	},
	{
		name: "watchers", title: "put under 10,000 watchers, 1,024 callers", setup: emptyCluster(1), duration: medium,
		measure: manyWatchers, targets: []target{atLeast(rateKept, 2.0/3, absolute)},
		sharddOnly: true, optional: true,
	},
	{
		name: "resume", title: "watcher cut off under full load", setup: emptyCluster(3), duration: time.Minute,
		measure:    resume,
		sharddOnly: true, optional: true,
	},
}
