package main

import (
	"time"

	"github.com/shardd/shardd/internal/workload"
)

var (
	// otherReads ends with the row that deletes its keys.
	otherReads  = &setup{shards: 3, loaded: true}
	plainWrites = emptyCluster(3)
	hugeValues  = &setup{shards: 3, loaded: true, data: workload.Dataset{Prefix: workload.Standard().Prefix, Keys: 1000, ValueBytes: 1 << 20}, fullSize: true}
)

var alsoRows = []*row{
	{
		name: "shardctl", title: "shardctl from start to exit", setup: &setup{shards: 3, spareNodes: 1, loaded: true}, duration: 5 * time.Second,
		measure: commands, targets: []target{atMost(commandTime("get"), 0.030, absolute)},
		sharddOnly: true,
	},
	{
		name: "grpc-get", title: "plain gRPC get, 64 callers", setup: otherReads, duration: short,
		measure: plainCalls(workload.Get, 64), targets: []target{atLeast(rate, 1, ofEtcd)},
	},
	{
		name: "grpc-get-1", title: "plain gRPC get, 1 caller", setup: otherReads, duration: short,
		measure: plainCalls(workload.Get, 1), targets: []target{atMost(median, 1, ofEtcd)},
	},
	{
		name: "grpc-scan", title: "plain gRPC scan of 100 rows, 64 callers", setup: otherReads, duration: short,
		measure: plainCalls(workload.Scan, 64), targets: []target{atLeast(rate, 1, ofEtcd)},
	},
	{
		name: "grpc-rest", title: "the other plain gRPC calls, 1 caller", setup: otherReads, duration: short,
		measure: plainRest, sharddOnly: true,
	},
	{
		name: "get-zipfian", title: "get of zipfian keys, 1,024 callers", setup: otherReads, duration: medium,
		measure: drawn(workload.Zipfian, workload.Get),
	},
	{
		name: "get-sequential", title: "get of sequential keys, 1,024 callers", setup: otherReads, duration: medium,
		measure: drawn(workload.Sequential, workload.Get),
	},
	{
		name: "grpc-txn", title: "plain gRPC transfer, 64 callers", setup: otherReads, duration: short,
		measure: plainTransfers, targets: []target{atLeast(rate, 1, ofEtcd)},
	},
	{
		name: "grpc-delete", title: "plain gRPC delete, 64 callers", setup: otherReads, duration: short,
		measure: plainDeletes, targets: []target{atLeast(rate, 1, ofEtcd)},
	},
	{
		name: "grpc-put-1", title: "plain gRPC put, 1 caller", setup: plainWrites, duration: short,
		measure: plainCalls(workload.Put, 1), targets: []target{atMost(median, 1, ofEtcd)},
	},
	{
		name: "grpc-put", title: "plain gRPC put, 64 callers", setup: plainWrites, duration: short,
		measure: plainCalls(workload.Put, 64), targets: []target{atLeast(rate, 1, ofEtcd)},
	},
	{
		name: "put-zipfian", title: "put of zipfian keys, 1,024 callers", setup: emptyCluster(3), duration: medium,
		measure: drawn(workload.Zipfian, workload.Put),
	},
	{
		name: "put-sequential", title: "put of sequential keys, 1,024 callers", setup: emptyCluster(3), duration: medium,
		measure: drawn(workload.Sequential, workload.Put),
	},
	{
		name: "get-1m", title: "get of 1 MiB, 16 callers", setup: hugeValues, duration: medium,
		measure: calls(workload.Get, 16),
	},
	{
		name: "put-1m", title: "put of 1 MiB, 16 callers", setup: hugeValues, duration: medium,
		measure: calls(workload.Put, 16),
	},
	{
		name: "put-tls", title: "put with TLS and a grant, 1,024 callers", setup: &setup{shards: 3, tls: true}, duration: medium,
		measure: grantedPuts, baseline: threeShards, sharddOnly: true,
	},
	{
		name: "split-pause", title: "8 splits of 400,000 keys, 32 callers", setup: emptyCluster(1), duration: 16 * time.Second,
		measure: splitPause, targets: []target{atMost(worstSplitPause, 0.020, absolute)},
		sharddOnly: true,
	},
	{
		name: "move", title: "move of 1 million small rows", setup: &setup{shards: 1, spareNodes: 1}, duration: medium,
		measure: move(1_000_000, 128), targets: moveTargets,
		sharddOnly: true,
	},
	{
		name: "move-4k", title: "move of 50,000 rows of 4 KiB", setup: &setup{shards: 1, spareNodes: 1}, duration: medium,
		measure: move(50_000, 4<<10), targets: moveTargets,
		sharddOnly: true,
	},
	{
		name: "delete-range", title: "deletion of 200,000 and 2 million keys", setup: &setup{shards: 1, fullSize: true},
		measure:    deleteRange,
		sharddOnly: true,
	},
	{
		name: "backup", title: "backup, restore and import of 1 million keys", setup: &setup{}, duration: 10 * time.Second,
		measure: backUpAndBack(1_000_000), targets: backupTargets(),
		sharddOnly: true,
	},
}

// beyondMemory holds 1.4 GB on each node, whose budget is the default of 1 GiB.
var beyondMemory = &setup{shards: 3, loaded: true, data: sized(10_000_000), fullSize: true}

var largeRows = []*row{
	{
		name: "get-10m", title: "get over 10 million keys, 1,024 callers", setup: beyondMemory, duration: 20 * time.Second,
		measure: withFootprint(calls(workload.Get, 1024)), sharddOnly: true, once: true,
	},
	{
		name: "scan-10m", title: "scan over 10 million keys, 64 callers", setup: beyondMemory, duration: 20 * time.Second,
		measure: withFootprint(calls(workload.Scan, 64)), sharddOnly: true, once: true,
	},
	{
		name: "mixed-10m", title: "mixed over 10 million keys, 1,024 callers", setup: beyondMemory, duration: 20 * time.Second,
		measure: withFootprint(calls(workload.Mixed, 1024)), sharddOnly: true, once: true,
	},
	{
		name: "put-10m", title: "put over 10 million keys, 1,024 callers", setup: beyondMemory, duration: 20 * time.Second,
		measure: withFootprint(calls(workload.Put, 1024)), sharddOnly: true, once: true,
	},
}
