package main

import "fmt"

// contentionRows is the neighbours whose callers get in each other's way.
func contentionRows() []*row {
	alone := contentionRow("head-1", "the head of a queue, 1 worker", queueHead(1, 1), nil)
	rows := []*row{alone}
	for _, n := range []struct{ workers, clients int }{{5, 5}, {48, 1}, {48, 48}} {
		name, title := fmt.Sprint("head-", n.workers), fmt.Sprintf("the head of a queue, %d workers with a client each", n.workers)
		if n.clients == 1 {
			name, title = name+"-shared", fmt.Sprintf("the head of a queue, %d workers on one client", n.workers)
		}
		rows = append(rows, contentionRow(name, title, queueHead(n.workers, n.clients), alone,
			atLeast(rate, 1, ofBaseline), atMost(longestWait, 1, absolute)))
	}
	inOrder, settled := atMost(servedEarly, 0, absolute), atMost(reruns, 2, absolute)
	fewWaiters := contentionRow("lock-160", "one lock, 160 waiters", lockQueue(160), nil, inOrder)
	fewShards := contentionRow("view-100", "a View over 100 busy shards", busyView(100), nil, settled)
	return append(rows,
		fewWaiters,
		contentionRow("lock-1600", "one lock, 1,600 waiters", lockQueue(1600), fewWaiters, inOrder, atMost(cpuPerHandOver, 1.5, ofBaseline)),
		fewShards,
		contentionRow("view-1000", "a View over 1,000 busy shards", busyView(1000), fewShards, settled, atLeast(rate, 0.5, ofBaseline)),
	)
}

func contentionRow(name, title string, m measure, baseline *row, targets ...target) *row {
	return &row{
		name: name, title: title, setup: neighbourhood(), duration: short,
		measure: m, targets: neighbourTargets(targets...), baseline: baseline, sharddOnly: true,
	}
}
