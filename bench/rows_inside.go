package main

import (
	"time"

	"github.com/shardd/shardd/internal/workload"
)

var insideRows = []*row{
	{
		name: "loop-get", title: "the leader's loop under gets, 1,024 callers", setup: oneLeader, duration: 10 * time.Second,
		measure: loopShare(workload.Get), targets: []target{atMost(loopCPU, 25, absolute)},
		sharddOnly: true,
	},
	{
		name: "loop-put", title: "the leader's loop under puts, 1,024 callers", setup: oneLeader, duration: 10 * time.Second,
		measure: loopShare(workload.Put), targets: []target{atMost(loopCPU, 25, absolute)},
		sharddOnly: true,
	},
	{
		name: "syncs", title: "syncs seen by strace, 1 caller", setup: emptyCluster(3), duration: 5 * time.Second,
		measure: syncs, targets: []target{atMost(unsyncedPuts, 0, absolute)},
		sharddOnly: true, once: true,
	},
	{
		name: "slow-syncs", title: "syncs of two nodes delayed by 20 ms, 1,024 callers", setup: emptyCluster(3), duration: 5 * time.Second,
		measure: slowSyncs, targets: []target{atLeast(fastestPut, syncDelay.Seconds(), absolute)},
		sharddOnly: true, once: true,
	},
}

var oneLeader = &setup{shards: 1, loaded: true}
