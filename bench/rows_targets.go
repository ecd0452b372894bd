package main

import (
	"time"

	"github.com/shardd/shardd/internal/workload"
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
	name: "watch", title: "put to 100 watchers in a client, one shard", setup: emptyCluster(1), duration: short,
	measure: watchDelay, targets: []target{atMost(median, 1, ofEtcd)},
}

var fullSpeed = &row{
	name: "put", title: "put, 1,024 callers", setup: emptyCluster(3), duration: 30 * time.Second,
	measure: calls(workload.Put, 1024), targets: []target{atLeast(rate, 7, ofEtcd), atMost(p99, 0.3, ofEtcd)},
}

var targetRows = []*row{
	fullSpeed,
	{
		name: "scan-after-puts", title: "scan after the 30 s of puts", setup: fullSpeed.setup, duration: medium,
		measure: afterPuts(workload.Scan, 64), targets: []target{atLeast(rate, 1.5, ofEtcd)},
		after: fullSpeed,
	},
	{
		name: "get-after-puts", title: "get after those puts and scans", setup: fullSpeed.setup, duration: medium,
		measure: afterPuts(workload.Get, 1024), after: fullSpeed,
	},
	{
		name: "put-left-alone", title: "put, cluster left to itself", setup: &setup{}, duration: fullSpeed.duration,
		measure: putsLeftAlone, targets: fullSpeed.targets,
		baseline: fullSpeed, sharddOnly: true, once: true,
	},
	{
		name: "sustain", title: "put for 3 minutes, history at 10s", setup: emptyCluster(3), duration: 3 * time.Minute,
		measure: sustain, targets: sustainTargets(),
		baseline: fullSpeed, sharddOnly: true, once: true,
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
		name: "watch-100-shards", title: "put to 100 watchers in a client, 100 shards", setup: emptyCluster(100), duration: short,
		measure: watchDelay, targets: []target{atMost(median, 1.5, ofEtcd)},
		baseline: oneShardWatch, sharddOnly: true,
	},
	{
		name: "put-1", title: "put, 1 caller", setup: lightCluster, duration: short,
		measure: calls(workload.Put, 1), targets: []target{atMost(median, 0.6, ofEtcd)},
	},
	{
		name: "put-64", title: "put, 64 callers", setup: lightCluster, duration: medium,
		measure: calls(workload.Put, 64), targets: []target{atLeast(rate, 4, ofEtcd)},
	},
	{
		name: "put-4k", title: "put of 4 KiB, 256 callers", setup: &setup{shards: 3, data: shaped(16, 4<<10)}, duration: 15 * time.Second,
		measure: calls(workload.Put, 256), targets: []target{atLeast(rate, 1.5, ofEtcd)},
	},
	threeShards,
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
		name: "idle-100k", title: "3 and 100,000 idle shards", setup: &setup{shards: 3, fullSize: true}, duration: 20 * time.Second,
		measure: idle(100_000), targets: idleTargets(),
		sharddOnly: true, once: true,
	},
}
