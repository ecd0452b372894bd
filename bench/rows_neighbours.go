package main

import "time"

// neighbourRows each run a load that is hard on a cluster beside a bystander: see beside.
var neighbourRows = []*row{
	fewWide,
	{
		name: "wide-1000", title: "transactions over 500 shards, 1,000 callers", setup: neighbourhood(), duration: 10 * time.Second,
		measure: wideCommits(1000), targets: neighbourTargets(atLeast(commitsPerCPU, 0.8, ofBaseline)),
		baseline: fewWide, sharddOnly: true,
	},
	fewPastClients,
	{
		name: "split-after-3000", title: "a split at 4,000 keys, after 3,000 clients have come and gone", setup: neighbourhood(),
		duration: short, measure: splitAfterClients(3000), targets: neighbourTargets(atMost(splitCPU, 1.5, ofBaseline)),
		baseline: fewPastClients, sharddOnly: true,
	},
	fewStuck,
	{
		name: "dead-shard-100", title: "transactions that need a shard without a majority, 100 callers", setup: fiveNodes(),
		duration: outage, measure: deadShard(100), targets: neighbourTargets(atMost(outageCPU, 1, ofBaseline)),
		baseline: fewStuck, sharddOnly: true,
	},
	overloadRow("users-4", "overload by a user with one client and a user with 4", userShares(4)),
	overloadRow("users-40", "overload by a user with one client and a user with 40", userShares(40)),
	overloadRow("clients-4", "overload by two clients, one with 4 times the callers", clientShares(4)),
	overloadRow("clients-40", "overload by two clients, one with 40 times the callers", clientShares(40)),
	fewIdleWatches,
	{
		name: "idle-watches-140", title: "140 idle watches of 1,000 shards", setup: neighbourhood(), duration: 10 * time.Second,
		measure: idleWatches(140), targets: neighbourTargets(atMost(busyCores, 10, ofBaseline)),
		baseline: fewIdleWatches, sharddOnly: true,
	},
	fewQuietShards,
	{
		name: "lone-put-20000", title: "lone puts under a watch of 20,000 shards", setup: neighbourhood(), duration: 5 * time.Second,
		measure: lonePuts(20_000), targets: neighbourTargets(atMost(cpuPerPut, 2, ofBaseline)),
		baseline: fewQuietShards, sharddOnly: true,
	},
	fewLargeValues,
	{
		name: "large-watch-600", title: "a plain watch of 1 MiB in each of 600 shards", setup: neighbourhood(), duration: 10 * time.Second,
		measure: largeValues(600), targets: neighbourTargets(atMost(cpuPerMiB, 2, ofBaseline)),
		baseline: fewLargeValues, sharddOnly: true,
	},
}

var fewWide = &row{
	name: "wide-100", title: "transactions over 500 shards, 100 callers", setup: neighbourhood(), duration: 10 * time.Second,
	measure: wideCommits(100), targets: neighbourTargets(),
	sharddOnly: true,
}

var fewPastClients = &row{
	name: "split-after-300", title: "a split at 4,000 keys, after 300 clients have come and gone", setup: neighbourhood(),
	duration: short, measure: splitAfterClients(300), targets: neighbourTargets(),
	sharddOnly: true,
}

// outage is long enough that the bystander's 99th percentile shows more than the first try of each transaction.
const outage = 8 * time.Second

var fewStuck = &row{
	name: "dead-shard-10", title: "transactions that need a shard without a majority, 10 callers", setup: fiveNodes(),
	duration: outage, measure: deadShard(10), targets: neighbourTargets(),
	sharddOnly: true,
}

func overloadRow(name, title string, m measure) *row {
	return &row{
		name: name, title: title, setup: secureNeighbourhood(), duration: medium,
		measure: m, targets: neighbourTargets(atLeast(modestShare, 0.8, absolute)), sharddOnly: true,
	}
}

var fewIdleWatches = &row{
	name: "idle-watches-14", title: "14 idle watches of 1,000 shards", setup: neighbourhood(), duration: 10 * time.Second,
	measure: idleWatches(14), targets: neighbourTargets(),
	sharddOnly: true,
}

var fewQuietShards = &row{
	name: "lone-put-2000", title: "lone puts under a watch of 2,000 shards", setup: neighbourhood(), duration: 5 * time.Second,
	measure: lonePuts(2000), targets: neighbourTargets(),
	sharddOnly: true,
}

var fewLargeValues = &row{
	name: "large-watch-60", title: "a plain watch of 1 MiB in each of 60 shards", setup: neighbourhood(), duration: 10 * time.Second,
	measure: largeValues(60), targets: neighbourTargets(),
	sharddOnly: true,
}
