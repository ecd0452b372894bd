package main

import (
	"strings"
	"testing"

	"github.com/shardd/shardd/shardtest"
)

func TestAnOperatorsCommands(t *testing.T) {
	ctl := session{t: t, endpoints: shardtest.Start(t).Endpoints[0]}
	for _, step := range []struct {
		line  string
		code  exitCode
		words string
	}{
		{"config set balance off", 0, "balance is off"},
		{"config get balance", 0, "off\n"},
		{"config get", 0, "256MiB"},
		{"config get history --json", 0, `{"name":"history","value":"5m","default":"5m"}`},
		{"config", 2, "config set NAME VALUE"},
		{"config sett history 1h", 2, "config set NAME VALUE"},
		{"config get histroy", 2, "shard-size, history"},
		{"config set histroy 1h", 2, "shard-size, history"},
		{"config set history -5s", 2, "from 5s"},
		{"config set replicas 5", 2, "the cluster has 4"},
		{"split m", 0, "ok"},
		{"shards", 0, "HOTTEST"},
		{"shards --json", 0, `"load":0,"hottest_key":""`},
		{"merge x", 2, "no shard starts there"},
		{"merge m", 0, "ok"},
		{"decommission n9", 2, "no node"},
		{"decommission n2", 0, "n2 is retired"},
		{"decommission n2 --json", 0, `{"id":"n2","state":"retired"}`},
		{"decommission n3", 2, "too few nodes"},
		{"nodes", 0, "retired"},
		{"nodes --json", 0, `"load":`},
		{"nodes --json", 0, `"used_bytes":`},
		{"compact", 0, "FREED"},
		{"compact --json", 0, `{"id":"n4","done":true,"before_bytes":`},
		{"status --wait --json", 0, `"nodes":3,"live":3,"shards":1`},
	} {
		got := ctl.run("%s", step.line)
		if printed := got.stdout + got.stderr; got.code != step.code || !strings.Contains(printed, step.words) {
			t.Errorf("shardctl %s exited %d with %q; want %d and %q", step.line, got.code, printed, step.code, step.words)
		}
	}
}
