package e2e

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

type revisionJSON struct{ Revision int64 }

type shardJSON struct {
	ID                 int
	Start, End, Leader string
	Replicas           []string
}

func TestDataCommands(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3)
	for name, test := range map[string]func(shardctl){
		"put, get and del": putGetDel,
		"conditions":       conditions,
		"any bytes":        anyBytes,
		"add":              add,
		"scan":             scan,
		"closed pipe":      closedPipe,
	} {
		t.Run(name, func(t *testing.T) { test(c.ctl.with(t)) })
	}
}

func putGetDel(ctl shardctl) {
	revision := object[revisionJSON](ctl.ok("put", "greeting", "<hello>", "--json")).Revision
	ctl.ok("get", "greeting").prints("<hello>")
	ctl.ok("--json", "get", "greeting").prints(fmt.Sprintf(`{"key":"greeting","value":"<hello>","revision":%d}`+"\n", revision))
	ctl.reading("two\nlines\n").ok("put", "greeting")
	ctl.ok("get", "greeting").prints("two\nlines\n")
	ctl.reading("not this").ok("put", "greeting", "")
	ctl.ok("get", "greeting", "--json").shows(`"value":""`)

	if deleted := object[revisionJSON](ctl.ok("del", "greeting", "--json")).Revision; deleted <= revision {
		ctl.t.Errorf("the deletion's revision %d is not above the put's, %d", deleted, revision)
	}
	ctl.run("get", "greeting").want(1, "greeting", "not found").prints("")
	ctl.ok("del", "greeting")
}

func conditions(ctl shardctl) {
	first := fmt.Sprint(object[revisionJSON](ctl.ok("put", "owner", "alice", "--if-absent", "--json")).Revision)
	ctl.run("put", "owner", "bob", "--if-absent").want(1, first)
	ctl.run("put", "owner", "bob", "--if-revision=0").want(1, first)
	second := fmt.Sprint(object[revisionJSON](ctl.ok("put", "owner", "carol", "--if-revision", first, "--json")).Revision)
	ctl.run("del", "owner", "--if-revision", first).want(1, second)
	ctl.ok("get", "owner").prints("carol")
	ctl.ok("del", "owner", "--if-revision", second)
	ctl.run("get", "owner").want(1)
}

func anyBytes(ctl shardctl) {
	ctl.ok("put", "--hex", "ff00", "c0ffee")
	ctl.ok("get", "--hex", "ff00").prints("c0ffee")
	ctl.ok("get", "--hex", "ff00", "--json").shows(`{"key_base64":"/wA=","value_base64":"wP/u","revision":`)
	ctl.ok("scan", "--hex", "--prefix", "ff").prints("ff00\tc0ffee\n")
	ctl.ok("scan", "--prefix", "\xff").prints(`"\xff\x00"` + "\t" + `"\xc0\xff\xee"` + "\n")

	ctl.ok("put", "esc/\x1b[2J", "a\tb\n")
	ctl.ok("scan", "--prefix", "esc/").prints(`"esc/\x1b[2J"` + "\t" + `"a\tb\n"` + "\n")
	ctl.run("get", "absent\x1b[2J").want(1, `absent\x1b[2J`)

	ctl.ok("put", "--", "-k", "--json")
	ctl.ok("get", "--", "-k").prints("--json")

	key, value := strings.Repeat("k", 4096), strings.Repeat("\x00\xff", 2<<20)
	ctl.reading(value).ok("put", key)
	ctl.ok("get", key).prints(value)
}

func add(ctl shardctl) {
	ctl.ok("add", "stock", "+7").prints("7\n")
	ctl.ok("add", "stock", "-5").prints("2\n")
	ctl.ok("add", "stock", "-5", "--json").prints(`{"key":"stock","value":"-3"}` + "\n")
	ctl.ok("--timeout", "1m", "add", "stock", "--", "-1").prints("-4\n")
	ctl.run("add", "stock", "-9223372036854775808").want(2, "64 bits")
	ctl.ok("get", "stock").prints("-4")
	ctl.ok("put", "word", "five")
	ctl.run("add", "word", "1").want(2, "word", "integer")
}

func scan(ctl shardctl) {
	for _, key := range []string{"r", "r/a", "r/b", "r/c", "r/d", "r0"} {
		ctl.ok("put", key, strings.ToUpper(key))
	}
	ctl.ok("split", "r/c")
	for flags, want := range map[string]string{
		"--prefix r/":                                 "r/a\tR/A\nr/b\tR/B\nr/c\tR/C\nr/d\tR/D\n",
		"--from r/b --to r/d --keys-only":             "r/b\nr/c\n",
		"--prefix r/ --reverse --limit 3 --keys-only": "r/d\nr/c\nr/b\n",
		"--prefix r/ --count":                         "4\n",
		"--prefix r/ --count --limit 2 --json":        `{"count":2}` + "\n",
		"--from r/b --to r/b":                         "",
		"--prefix none/ --json":                       "",
	} {
		ctl.ok(append([]string{"scan"}, strings.Fields(flags)...)...).prints(want)
	}
	ctl.ok("scan", "--prefix", "r/a", "--json").shows(`{"key":"r/a","value":"R/A","revision":`)
	ctl.ok("scan", "--prefix", "r/a", "--json", "--keys-only").shows(`{"key":"r/a","revision":`)
}

func closedPipe(ctl shardctl) {
	ctl.reading(strings.Repeat("v", 1<<20)).ok("put", "piped")
	reader, writer, err := os.Pipe()
	check(ctl.t, err)
	defer writer.Close()
	reader.Close()
	for _, line := range []string{"scan --prefix piped", "get piped", "shards"} {
		cmd := ctl.command(strings.Fields(line)...)
		cmd.Stdout = writer
		if message := execute(ctl.t, cmd).want(0).stderr; message != "" {
			ctl.t.Errorf("%s complained of a closed pipe: %s", line, message)
		}
	}
}

func TestClusterCommands(t *testing.T) {
	t.Parallel()
	c := startFixedCluster(t, 4)
	ctl := c.ctl
	ctl.ok("status", "--json").prints(`{"healthy":true,"nodes":4,"live":4,"shards":1,"unavailable":0,"under_replicated":0,"can_lose":1,"version":2}` + "\n")
	ctl.ok("status").shows("status healthy", "4 of 4 live")
	ctl.ok("nodes").shows("NODE ADDRESS", "n1 "+c.Node(1).Address+" - live")
	ctl.ok("nodes", "--json").shows(`{"id":"n4","address":"`+c.Node(4).Address+`","zone":"","state":"live","replicas":`, `"leaders":`, `"bytes":`)
	ctl.ok("shards", "--system", "--json").shows(`{"id":1,`)

	file := filepath.Join(t.TempDir(), "keys.txt")
	check(t, os.WriteFile(file, []byte("\ufefft\r\n\r\nm"), 0o600))
	ctl.ok("split", "--file", file)
	ctl.reading("1b\n").ok("split", "--hex", "--file", "-", "ff")
	ctl.ok("status", "--wait")
	var starts []string
	for _, shard := range objects[shardJSON](ctl.ok("shards", "--json")) {
		starts = append(starts, shard.Start)
	}
	if want := []string{"", "\x1b", "m", "t", ""}; !slices.Equal(starts, want) {
		t.Errorf("the shards start at %q, want %q", starts, want)
	}
	ctl.ok("shards").shows("SHARD START END LEADER", `"" "\x1b"`, `t "\xff"`)
	ctl.ok("locate", "--hex", "ffff", "--json").shows(`"start_base64":"/w==","end":"",`, `"learners":[]`)

	shard := c.locate("n")
	id := fmt.Sprint(shard.ID)
	follower, outsider := c.Roles(shard)
	_, port, _ := net.SplitHostPort(outsider.Address)
	ctl.ok("move", id, "--from", follower.Address, "--to", outsider.ID.String())
	ctl.ok("transfer", id, "--to", "localhost:"+port)
	got := object[shardJSON](ctl.ok("locate", "n", "--json"))
	if strconv.Itoa(got.ID) != id || got.Start != "m" || got.End != "t" || got.Leader != outsider.ID.String() ||
		len(got.Replicas) != 3 || slices.Contains(got.Replicas, follower.ID.String()) {
		t.Errorf("got %+v, want shard %s moved from %v to %v, and led there", got, id, follower.ID, outsider.ID)
	}

	outsider.Kill()
	ctl.ok("put", "n", "one dead endpoint does no harm", "--endpoints", outsider.Address+","+follower.Address)
	ctl.run("status").want(1).shows("status unhealthy", "3 of 4 live", outsider.ID.String())
	ctl.ok("nodes").shows(outsider.Address + " - down")
}

func TestBenchLeavesNoKeysAndTouchesNoOthers(t *testing.T) {
	t.Parallel()
	ctl := startCluster(t, 3).ctl
	ctl.ok("put", "bench/00000001", "mine")
	before := ctl.ok("scan", "--json").stdout
	for _, kind := range []string{"put", "get", "mixed", "scan", "transfer", "ycsb-d", "ycsb-e"} {
		result := object[struct{ Calls, Errors int }](ctl.ok("bench", kind, "--keys=300", "--callers=8", "--duration=200ms", "--json"))
		if result.Calls == 0 || result.Errors > 0 {
			t.Errorf("bench %s: got %+v, want calls and no errors", kind, result)
		}
	}
	ctl.run("bench", "--prefix", "bench/").want(2, "bench/00000001")
	ctl.ok("scan", "--json").prints(before)
}

func TestVersionAndCompletionNeedNoCluster(t *testing.T) {
	t.Parallel()
	ctl := nowhere(t)
	ctl.ok("version").shows("shardctl ")
	ctl.ok("version", "--json").shows(`{"version":"`)
	for _, shell := range []string{"bash", "zsh", "fish", "powershell"} {
		ctl.ok("completion", shell).shows("shardctl")
	}
}
