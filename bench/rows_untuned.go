package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/shardd/shardd/internal/workload"
)

var untunedRows = slices.Concat(
	getAndPut("tiny", "values of 8 bytes", setup{data: shaped(16, 8)}, 1024),
	getAndPut("1k", "values of 1 KiB", setup{data: shaped(16, 1<<10)}, 1024),
	getAndPut("32k", "10,000 values of 32 KiB", setup{data: withKeys(shaped(16, 32<<10), 10_000), fullSize: true}, 64),
	getAndPut("long-keys", "keys of 512 bytes", setup{data: shaped(512, 128)}, 1024),
	getAndPut("5-replicas", "five replicas", setup{replicas: 5}, 1024),
	[]*row{
		{
			name: "get-clients", title: "get, 256 clients of one caller each", setup: manyClients, duration: medium,
			measure: separateCalls(workload.Get, 256),
		},
		{
			name: "put-clients", title: "put, 256 clients of one caller each", setup: manyClients, duration: medium,
			measure: separateCalls(workload.Put, 256),
		},
		{
			name: "get-delay-1", title: "get, 2 ms each way, 1 caller", setup: slowNetwork, duration: medium,
			measure: calls(workload.Get, 1),
		},
		{
			name: "get-delay", title: "get, 2 ms each way, 1,024 callers", setup: slowNetwork, duration: medium,
			measure: calls(workload.Get, 1024),
		},
		{
			name: "put-delay-1", title: "put, 2 ms each way, 1 caller", setup: slowNetwork, duration: medium,
			measure: calls(workload.Put, 1),
		},
		{
			name: "put-delay", title: "put, 2 ms each way, 1,024 callers", setup: slowNetwork, duration: medium,
			measure: calls(workload.Put, 1024),
		},
		{
			name: "put-50k", title: "put, 50,000 callers", setup: emptyCluster(3), duration: medium,
			measure: calls(workload.Put, 50_000), targets: []target{atLeast(rate, 0.7, ofBaseline)},
			baseline: threeShards, sharddOnly: true,
		},
		movesInOneShard,
		{
			name: "rename-balanced", title: "those moves, cluster left to itself", setup: &setup{}, duration: movesInOneShard.duration,
			measure: moves, targets: []target{atLeast(rate, 0.9, ofBaseline)},
			baseline: movesInOneShard, sharddOnly: true,
		},
	},
)

// movesInOneShard lasts long enough for a cluster that balances to split, and to judge the split.
var movesInOneShard = &row{
	name: "rename", title: "move keys between prefixes, 32 callers", setup: emptyCluster(1), duration: 20 * time.Second,
	measure: moves, sharddOnly: true,
}

var (
	manyClients = &setup{shards: 3, loaded: true}
	slowNetwork = &setup{shards: 3, loaded: true, delay: 2 * time.Millisecond}
)

// getAndPut is two rows on one loaded cluster of three shards.
func getAndPut(name, title string, s setup, callers int) (rows []*row) {
	s.shards = 3
	s.loaded = true
	for _, kind := range []workload.Kind{workload.Get, workload.Put} {
		rows = append(rows, &row{
			name: fmt.Sprintf("%s-%s", kind, name), title: fmt.Sprintf("%s, %s, %s callers", kind, title, number.format(float64(callers))),
			setup: &s, duration: medium, measure: calls(kind, callers),
		})
	}
	return rows
}

func ycsbRows() (rows []*row) {
	// In YCSB's own order, which has those that insert last.
	s := &setup{shards: 3, loaded: true}
	for _, kind := range []workload.Kind{workload.YCSBA, workload.YCSBB, workload.YCSBC, workload.YCSBF, workload.YCSBD, workload.YCSBE} {
		rows = append(rows, &row{name: string(kind), title: string(kind) + ", 256 callers", setup: s, duration: medium, measure: calls(kind, 256)})
	}
	return rows
}
