package main

import "time"

var longRows = []*row{
	{
		name: "soak", title: "full load on a healthy cluster", setup: emptyCluster(3), duration: 5 * time.Minute,
		measure: soak, targets: []target{atMost(elections, 0, absolute), atMost(failedCalls, 0, absolute)},
		sharddOnly: true,
	},
	{
		name: "idle", title: "3 and 10,000 idle shards", setup: emptyCluster(3), duration: 20 * time.Second,
		measure: idle(10_000), targets: idleTargets(),
		sharddOnly: true,
	},
	{
		name: "churn", title: "load 2 GB, delete nine tenths", setup: &setup{}, duration: 30 * time.Second,
		measure: churn, targets: []target{atMost(largestShard, churnShardBytes, absolute), atMost(shardsKept, 50, absolute)},
		sharddOnly: true,
	},
	{
		name: "big-txn", title: "100,000 writes over 50 shards at once", setup: emptyCluster(50),
		measure:    bigTransaction,
		sharddOnly: true,
	},
	{
		name: "slow-scan", title: "scan of 5 million keys, outlasting history", setup: emptyCluster(1), duration: 4 * minHistory,
		measure: slowScan, targets: []target{atLeast(historiesScanned, 1, absolute), atMost(clientGrowth, levelMargin, absolute), atMost(memoryGrowth, levelMargin, absolute)},
		sharddOnly: true,
	},
	{
		name: "listing", title: "listing of 100 small and 100 large groups", setup: emptyCluster(1), duration: time.Second,
		measure:    listing,
		sharddOnly: true,
	},
	{
		name: "backup-10m", title: "backup, restore and import of 10 million keys", setup: &setup{fullSize: true}, duration: 10 * time.Second,
		measure: backUpAndBack(10_000_000), targets: backupTargets(),
		sharddOnly: true,
	},
	{
		name: "increment-10m", title: "increment after changing 1% of 10 million keys", setup: &setup{fullSize: true},
		measure: incrementAndBack(10_000_000), targets: incrementTargets(),
		sharddOnly: true,
	},
	{
		name: "expiry", title: "1 million keys expire within a minute", setup: &setup{}, duration: time.Minute,
		measure: expiry, targets: []target{atMost(earlyKeys, 0, absolute), atMost(worstLateness, 5, absolute)},
		sharddOnly: true,
	},
	{
		name: "watchers", title: "put under 10,000 watchers, 1,024 callers", setup: emptyCluster(1), duration: medium,
		measure: manyWatchers, targets: []target{atLeast(rateKept, 2.0/3, absolute)},
		sharddOnly: true,
	},
	{
		name: "resume", title: "watcher cut off under full load", setup: emptyCluster(3), duration: time.Minute,
		measure:    resume,
		sharddOnly: true,
	},
}
