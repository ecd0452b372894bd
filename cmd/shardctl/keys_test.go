package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/shardd/shardd/shardtest"
)

func TestKeyCommands(t *testing.T) {
	t.Parallel()
	t.Run("ordinary", func(t *testing.T) { keyCommands(t, shardtest.Start(t)) })
	t.Run("etcd", func(t *testing.T) { keyCommands(t, shardtest.StartEtcd(t)) })
}

func keyCommands(t *testing.T, cluster *shardtest.Cluster) {
	endpoints := strings.Join(cluster.Endpoints, ",")
	for name, test := range map[string]func(session){
		"put, get and del": putGetDel, "conditions": conditions, "any bytes": anyBytes, "add": counters, "scan": scanRanges,
	} {
		t.Run(name, func(t *testing.T) { test(session{t: t, endpoints: endpoints}) })
	}
}

func putGetDel(ctl session) {
	revision := ctl.revision("put greeting <hello>")
	ctl.ok("get greeting").Prints("<hello>")
	ctl.ok("--json get greeting").Printsf(`{"key":"greeting","value":"<hello>","revision":%d}`+"\n", revision)

	ctl.reading("two\nlines\n").ok("put greeting")
	ctl.ok("get greeting").Prints("two\nlines\n")
	ctl.reading("not this").runArgs("put", "greeting", "").Want(exitDone)
	ctl.ok("get greeting --json").Shows(`"value":""`)

	if deleted := ctl.revision("del greeting"); deleted <= revision {
		ctl.t.Errorf("the deletion's revision %d is not above the put's, %d", deleted, revision)
	}
	ctl.run("get greeting").Want(exitNo, "greeting", "not found").Prints("")
	ctl.ok("del greeting")
}

func conditions(ctl session) {
	first := fmt.Sprint(ctl.revision("put owner alice --if-absent"))
	ctl.run("put owner bob --if-absent").Want(exitNo, first)
	ctl.run("put owner bob --if-revision=0").Want(exitNo, first)
	second := fmt.Sprint(ctl.revision("put owner carol --if-revision %s", first))
	ctl.run("del owner --if-revision %s", first).Want(exitNo, second)
	ctl.ok("get owner").Prints("carol")
	ctl.ok("del owner --if-revision %s", second)
	ctl.run("get owner").Want(exitNo)
}

func anyBytes(ctl session) {
	ctl.ok("put --hex ff00 c0ffee")
	ctl.ok("get --hex ff00").Prints("c0ffee")
	ctl.ok("get --hex ff00 --json").Shows(`{"key_base64":"/wA=","value_base64":"wP/u","revision":`)
	ctl.ok("scan --hex --prefix ff").Prints("ff00\tc0ffee\n")
	ctl.ok("scan --prefix \xff").Prints(`"\xff\x00"` + "\t" + `"\xc0\xff\xee"` + "\n")

	ctl.ok("put esc/\x1b[2J a\tb\n")
	ctl.ok("scan --prefix esc/").Prints(`"esc/\x1b[2J"` + "\t" + `"a\tb\n"` + "\n")
	ctl.run("get absent\x1b[2J").Want(exitNo, `absent\x1b[2J`)

	ctl.ok("put -- -k --json")
	ctl.ok("get -- -k").Prints("--json")

	key, value := strings.Repeat("k", 4096), strings.Repeat("\x00\xff", 2<<20)
	ctl.reading(value).ok("put %s", key)
	ctl.ok("get %s", key).Prints(value)
}

func counters(ctl session) {
	ctl.ok("add stock +7").Prints("7\n")
	ctl.ok("add stock -5").Prints("2\n")
	ctl.ok("add stock -5 --json").Prints(`{"key":"stock","value":"-3"}` + "\n")
	ctl.ok("--timeout 1m add stock -- -1").Prints("-4\n")
	ctl.run("add stock -9223372036854775808").Want(exitBadInput, "64 bits")
	ctl.ok("get stock").Prints("-4")
	ctl.ok("put word five")
	ctl.run("add word 1").Want(exitBadInput, "word", "integer")
}

func scanRanges(ctl session) {
	for _, key := range []string{"r", "r/a", "r/b", "r/c", "r/d", "r0"} {
		ctl.ok("put %s %s", key, strings.ToUpper(key))
	}
	ctl.ok("split r/c")
	for flags, want := range map[string]string{
		"--prefix r/":                                 "r/a\tR/A\nr/b\tR/B\nr/c\tR/C\nr/d\tR/D\n",
		"--from r/b --to r/d --keys-only":             "r/b\nr/c\n",
		"--prefix r/ --reverse --limit 3 --keys-only": "r/d\nr/c\nr/b\n",
		"--prefix r/ --count":                         "4\n",
		"--prefix r/ --count --limit 2 --json":        `{"count":2}` + "\n",
		"--from r/b --to r/b":                         "",
		"--prefix none/ --json":                       "",
	} {
		ctl.ok("scan %s", flags).Prints(want)
	}
	ctl.ok("scan --prefix r/a --json").Shows(`{"key":"r/a","value":"R/A","revision":`)
	ctl.ok("scan --prefix r/a --json --keys-only").Shows(`{"key":"r/a","revision":`)
}
