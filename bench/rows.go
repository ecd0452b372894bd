package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"
)

// measure runs a row's experiment once.
type measure func(context.Context, trial) ([]figure, error)

// row is one experiment.
type row struct {
	name, title string
	// setup is the cluster that it needs. Neighbours with the same setup run on one cluster, in the table's order.
	setup    *setup
	duration time.Duration
	measure  measure
	targets  []target
	// baseline, if set, is the row to compare with: for targets ofBaseline, and for etcd, which has no shards to vary.
	baseline *row
	// after, if set, is the row that must have run on its cluster first.
	after *row

	sharddOnly bool
	// once keeps a long row to the first round.
	once bool
}

const (
	short  = 3 * time.Second
	medium = 4 * time.Second
	// fewCallers is few enough that queues do not add to a pause.
	fewCallers = 32
)

// group is rows that can be chosen by one name.
type group struct {
	name, about string
	rows        []*row
}

// groups begins with the default.
var groups = []group{
	{"targets", "the figures that shardd is held to", targetRows},
	{"also", "the other calls and commands, to run at -scale 1 and 10", alsoRows},
	{"untuned", "other sizes, clients, replicas and networks", untunedRows},
	{"ycsb", "the Yahoo! Cloud Serving Benchmark's mixes", ycsbRows()},
	{"neighbours", "what hard loads do to another client, to run at -scale 0.1 and 1", slices.Concat(neighbourRows, contentionRows())},
	{"history", "what replaced and deleted keys cost the present", historyRows},
	{"inside", "what a node does for a call", insideRows},
	{"large", "more data than --memory", largeRows},
	{"long", "cases too large for the tests", longRows},
}

// chooseRows keeps the table's order, on which the sharing of clusters depends. A group brings its rows' baselines along.
func chooseRows(list string) ([]*row, error) {
	var all []*row
	meanings := map[string][]*row{}
	for _, g := range groups {
		all = append(all, g.rows...)
		for _, r := range g.rows {
			meanings[r.name] = []*row{r, r.after}
			meanings[g.name] = append(meanings[g.name], r, r.after, r.baseline)
		}
	}
	var chosen []*row
	for name := range strings.SplitSeq(list, ",") {
		if meanings[name] == nil {
			return nil, fmt.Errorf("there is no row or group %q: -help lists them", name)
		}
		chosen = append(chosen, meanings[name]...)
	}
	return slices.DeleteFunc(all, func(r *row) bool { return !slices.Contains(chosen, r) }), nil
}
