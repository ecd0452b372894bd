package main

import (
	"slices"
	"strings"
	"testing"
)

func TestTableShowsMediansRatiosAndVerdicts(t *testing.T) {
	base := &row{name: "put", title: "few", targets: []target{atLeast(rate, 7, ofEtcd), atMost(failedCalls, 0, absolute)}}
	many := &row{title: "many", baseline: base, targets: []target{atLeast(rate, 3, ofEtcd), atLeast(rate, 0.75, ofBaseline)}}
	measured := newResults()
	measured.add(base, shardd, []figure{{rate, 900}, {failedCalls, 0}})
	measured.add(base, shardd, []figure{{rate, 100}, {failedCalls, 2}})
	measured.add(base, shardd, []figure{{rate, 800}, {failedCalls, 0}})
	measured.add(base, etcd, []figure{{rate, 100}})
	measured.add(many, shardd, []figure{{rate, 400}, {median, 0.0012345}})

	var table strings.Builder
	if err := measured.print(&table, []*row{base, many}); err != nil {
		t.Fatal(err)
	}
	var got []string
	for line := range strings.Lines(strings.TrimSpace(table.String())) {
		got = append(got, strings.Join(strings.Fields(line), " "))
	}
	want := []string{
		"WORKLOAD FIGURE SHARDD ETCD RATIO TARGET",
		"few rate 800/s 100/s 8x >= 7x: met",
		"errors 2 - - <= 0: MISSED",
		"many rate 400/s 100/s 4x >= 3x: met; >= 0.75x of row put: MISSED at 0.5x",
		"median 1.23ms - -",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}
