package main

import (
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/test/command"
	"github.com/shardd/shardd/internal/test/expect"
	"github.com/shardd/shardd/internal/test/processes"
	"github.com/shardd/shardd/internal/test/short"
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
		if printed := got.Stdout + got.Stderr; got.Code != step.code || !strings.Contains(printed, step.words) {
			t.Errorf("shardctl %s exited %d with %q; want %d and %q", step.line, got.Code, printed, step.code, step.words)
		}
	}
}

func TestListingSplittingAndMovingShards(t *testing.T) {
	t.Parallel()
	cluster := shardtest.Start(t)
	address := func(id client.NodeID) string { return cluster.Endpoints[id-1] }
	ctl := session{t: t, endpoints: strings.Join(cluster.Endpoints, ",")}
	ctl.ok("config set balance off")
	ctl.ok("status --wait")
	ctl.ok("status --json").Prints(
		`{"healthy":true,"nodes":4,"live":4,"shards":1,"unavailable":0,"under_replicated":0,"can_lose":1,"version":2}` + "\n")
	ctl.ok("status").Shows("status healthy", "4 of 4 live")
	ctl.ok("nodes").Shows("NODE ADDRESS", "n1 "+address(1)+" - live")
	ctl.ok("nodes --json").Shows(`{"id":"n4","address":"`+address(4)+`","zone":"","state":"live","replicas":`, `"leaders":`, `"bytes":`)
	ctl.ok("shards --system --json").Shows(`{"id":1,`)

	ctl.ok("split --file %s", ctl.file("\ufefft\r\n\r\nm").Name())
	ctl.reading("1b\n").ok("split --hex --file - ff")
	ctl.ok("status --wait")
	type listedShard struct {
		ID                 client.ShardID
		Start, End, Leader string
		Replicas           []string
	}
	starts := mapped(command.Objects[listedShard](ctl.ok("shards --json")), func(s listedShard) string { return s.Start })
	if want := []string{"", "\x1b", "m", "t", ""}; !slices.Equal(starts, want) {
		t.Errorf("the shards start at %q, want %q", starts, want)
	}
	ctl.ok("shards").Shows("SHARD START END LEADER", `"" "\x1b"`, `t "\xff"`)
	ctl.ok("locate --hex ffff --json").Shows(`"start_base64":"/w==","end":"",`, `"learners":[]`)

	shard, err := processes.Locate(t.Context(), cluster.Client.Admin(), "n")
	expect.NoError(t, err)
	var follower, outsider client.NodeID
	for id := client.NodeID(1); id <= 4; id++ {
		if !slices.Contains(shard.Replicas, id) {
			outsider = id
		} else if id != shard.Leader {
			follower = id
		}
	}
	_, port, _ := net.SplitHostPort(address(outsider))
	ctl.ok("move %d --from %s --to %v", shard.ID, address(follower), outsider)
	ctl.ok("transfer %d --to localhost:%s", shard.ID, port)
	got := command.Object[listedShard](ctl.ok("locate n --json"))
	if got.ID != shard.ID || got.Start != "m" || got.End != "t" || got.Leader != outsider.String() ||
		len(got.Replicas) != 3 || slices.Contains(got.Replicas, follower.String()) {
		t.Errorf("got %+v, want shard %d moved from %v to %v, and led there", got, shard.ID, follower, outsider)
	}

	cluster.Stop(outsider)
	ctl.ok("put n one-dead-endpoint-does-no-harm --endpoints %s,%s", address(outsider), address(follower))
	ctl.run("status").Want(exitNo).Shows("status unhealthy", "3 of 4 live", outsider.String())
	ctl.ok("nodes").Shows(address(outsider) + " - down")
}

func TestBenchLeavesNoKeysAndTouchesNoOthers(t *testing.T) {
	short.Skip(t)
	t.Parallel()
	ctl := session{t: t, endpoints: strings.Join(shardtest.Start(t).Endpoints, ",")}
	ctl.ok("put bench/00000001 mine")
	before := ctl.ok("scan --json").Stdout
	for _, kind := range []string{"put", "get", "mixed", "scan", "transfer", "ycsb-d", "ycsb-e"} {
		result := command.Object[benchJSON](ctl.ok("bench %s --keys=300 --callers=8 --duration=200ms --json", kind))
		if result.Calls == 0 || result.Errors > 0 {
			t.Errorf("bench %s: got %+v, want calls and no errors", kind, result)
		}
	}
	ctl.run("bench --prefix bench/").Want(exitBadInput, "bench/00000001")
	ctl.ok("scan --json").Prints(before)
}
