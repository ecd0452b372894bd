package main

import (
	"encoding/xml"
	"slices"
	"testing"
	"time"
)

func TestEachNameMeansOneThing(t *testing.T) {
	var names []string
	for _, g := range groups {
		names = append(names, g.name)
		for _, r := range g.rows {
			if slices.Contains(names, r.name) {
				t.Errorf("%q is taken twice", r.name)
			}
			names = append(names, r.name)
		}
	}
}

func TestChosenRowsBringWhatTheyNeed(t *testing.T) {
	rows, err := chooseRows("scan-after-puts")
	if err != nil || len(rows) != 2 || rows[0] != fullSpeed || len(bySetup(rows)) != 1 {
		t.Errorf("got %v and %v, want the puts first, on the same cluster", rows, err)
	}
	if rows, err := chooseRows("also"); err != nil || !slices.Contains(rows, threeShards) {
		t.Errorf("a group came without its baseline: %v", err)
	}
	if _, err := chooseRows("put,nothing"); err == nil {
		t.Error("an unknown row was accepted")
	}
}

func TestOnlySyncsWithinAPutCountForIt(t *testing.T) {
	between := func(from, to int64) span { return span{time.Unix(from, 0), time.Unix(to, 0)} }
	puts := []span{between(10, 20), between(30, 40), between(50, 60)}
	nodes := [][]span{
		{between(11, 12), between(31, 32), between(33, 34), between(51, 52)},
		{between(13, 14), between(29, 35)},
		{between(55, 61)},
	}
	if got := withoutMajority(puts, nodes); got != 2 {
		t.Errorf("%d puts lack a majority, want the last two", got)
	}
}

func TestChartTurnsTimesSoThatMoreIsBetter(t *testing.T) {
	r := &row{title: "a < b", targets: []target{atLeast(rate, 7, ofEtcd), atMost(p99, 0.25, ofEtcd), atMost(p99, 1, absolute)}}
	measured := newResults()
	measured.add(r, shardd, []figure{{rate, 800}, {p99, 1}})
	measured.add(r, etcd, []figure{{rate, 100}, {p99, 2}})
	var picture struct {
		Texts []string `xml:"text"`
	}
	if err := xml.Unmarshal([]byte(chart(measured.bars([]*row{r}))), &picture); err != nil {
		t.Fatal(err)
	}
	want := []string{"a < b", "8x", "a < b: p99", "2x, missed"}
	if got := picture.Texts[len(picture.Texts)-len(want):]; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
