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
}

var fewWide = &row{
	name: "wide-100", title: "transactions over 500 shards, 100 callers", setup: neighbourhood(), duration: 10 * time.Second,
	measure: wideCommits(100), targets: neighbourTargets(),
	sharddOnly: true,
}
