package main

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/test/command"
)

func sizesByPrefix(ctl session) {
	for _, key := range []string{"du/a/1", "du/a/2", "du/b:1", "du/\x1b[2J/1", "du/\xff/1"} {
		ctl.ok("put %s four", key)
	}
	ctl.ok("du --prefix du/").Prints(`         KEYS      SIZE  PREFIX
            1      13 B  "du/\x1b[2J/"
            2      20 B  du/a/
            1      10 B  "du/\xff/"
            1      10 B  (ungrouped)
            5      53 B  (total)
`)
	ctl.ok("du --prefix du/ --delimiter : --json").Prints(`{"prefix":"du/b:","keys":1,"bytes":10}
{"prefix":"du/","keys":4,"bytes":43,"ungrouped":true}
`)
	ctl.ok("du --hex --prefix 64752fff").Shows("1 10 B 64752fff2f")
	ctl.ok("du --prefix du/ --delimiter=").Prints("         KEYS      SIZE  PREFIX\n            5      53 B  (total)\n")
	ctl.ok("du --prefix du/none").Shows("0 0 B (total)")
}

func topTables(ctl session) {
	ctl.ok("put top\x1b[2J/deep/k %s", strings.Repeat("v", 3<<20))
	ctl.ok("top --window 1m --sort bytes --limit 1").Shows("calls/s", "USER", "(none)", "ADDRESS", " 127.", `"top\x1b[2J/"`, "(others)")
	top := command.Object[topJSON](ctl.ok("top --window 1m --sort bytes --depth 2 --json"))
	if first := top.Prefixes[0]; *first.Name != "top\x1b[2J/deep/" || first.Calls != 1 || first.BytesIn < 1<<20 || first.WaitSeconds <= 0 {
		ctl.t.Errorf("the heaviest prefix is %q with %+v", *first.Name, first.costJSON)
	}
	if len(top.Users) != 1 || top.Users[0].costJSON != top.Total || len(top.Connections) <= len(top.Addresses) {
		ctl.t.Errorf("top has %+v", top)
	}
}

func TestTopTurnsSumsIntoRates(t *testing.T) {
	busy := client.Usage{Name: "(others)", Calls: 25_000, BytesIn: 20 << 20, BytesOut: 10, Wait: 31 * time.Second}
	top := client.Top{Span: 10 * time.Second, Total: busy, Users: client.UsageTable{Rows: []client.Usage{busy}}, Silent: []client.NodeID{3}}
	lines := strings.Split(topFlags{}.describe(top, asText), "\n")
	for _, want := range []string{
		"In the last 10s: 2,500 calls/s, 2.0 MiB/s in, 1 B/s out, 3.10 waiting",
		"No answer from n3, whose calls are missing.",
		`    2,500   2.0 MiB       1 B     3.10   1.24ms  "(others)"`,
	} {
		if !slices.Contains(lines, want) {
			t.Errorf("the line %q is not among %q", want, lines)
		}
	}
}
