//go:build etcd

package main

import (
	"flag"
	"fmt"
	"maps"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/test/command"
	"github.com/shardd/shardd/internal/test/expect"
	"github.com/shardd/shardd/internal/test/processes"
)

var rewrite = flag.Bool("rewrite", false, "replace testdata/etcd.json with a new dump")

// etcd is a real one, on loopback.
type etcd struct {
	t   *testing.T
	url string
}

func freeURLs(t *testing.T) (urls [2]string) {
	for i := range urls {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		expect.NoError(t, err)
		defer listener.Close()
		urls[i] = "http://" + listener.Addr().String()
	}
	return urls
}

func startEtcd(t *testing.T) etcd {
	dir, urls := t.TempDir(), freeURLs(t)
	clients, peers := urls[0], urls[1]
	process, err := processes.StartProcess(filepath.Join(dir, "log"), "etcd", "--name=one", "--data-dir="+filepath.Join(dir, "data"),
		"--listen-client-urls="+clients, "--advertise-client-urls="+clients,
		"--listen-peer-urls="+peers, "--initial-advertise-peer-urls="+peers, "--initial-cluster=one="+peers)
	expect.NoError(t, err)
	t.Cleanup(process.Kill)
	e := etcd{t, clients}
	for deadline := time.Now().Add(generous); e.command("", "endpoint", "health").Run() != nil; time.Sleep(50 * time.Millisecond) {
		if process.Exited() || time.Now().After(deadline) {
			t.Fatalf("etcd does not serve:\n%s", process.LogTail())
		}
	}
	return e
}

func (e etcd) command(stdin string, args ...string) *exec.Cmd {
	cmd := exec.Command("etcdctl", append([]string{"--endpoints", e.url, "--command-timeout", generous.String()}, args...)...)
	cmd.Stdin, cmd.Env = strings.NewReader(stdin), []string{"ETCDCTL_API=3"}
	return cmd
}

func (e etcd) ctl(stdin string, args ...string) string {
	var stderr strings.Builder
	cmd := e.command(stdin, args...)
	cmd.Stderr = &stderr
	printed, err := cmd.Output()
	if err != nil {
		e.t.Fatalf("etcdctl %q: %v\n%s", args, err, &stderr)
	}
	return string(printed)
}

// put goes through txn, whose quoted strings can hold any bytes.
func (e etcd) put(pairs map[string]string) {
	for chunk := range slices.Chunk(slices.Sorted(maps.Keys(pairs)), 100) {
		var script strings.Builder
		for _, key := range chunk {
			fmt.Fprintf(&script, "put -- %s %s\n", escaped(key), escaped(pairs[key]))
		}
		e.ctl("\n"+script.String()+"\n\n", "txn")
	}
}

func escaped(text string) string {
	var b strings.Builder
	for _, c := range []byte(text) {
		fmt.Fprintf(&b, `\x%02x`, c)
	}
	return `"` + b.String() + `"`
}

func (e etcd) dump(options ...string) string {
	return e.ctl("", append([]string{"get", "", "--prefix", "-w", "json"}, options...)...)
}

func TestKeysFromEtcdArriveIdentical(t *testing.T) {
	e := startEtcd(t)
	s, db := loneSession(t)
	importsAs(s, db, e.dump(), 0, nil)

	e.put(awkwardPairs)
	lease := strings.Fields(e.ctl("", "lease", "grant", "3600"))[1]
	e.ctl("", "put", "leased", "1", "--lease", lease)
	if *rewrite {
		expect.NoError(t, os.WriteFile("testdata/etcd.json", []byte(e.dump()), 0o644))
	}
	want := map[string]string{strings.Repeat("k", meta.MaxKeyBytes): "the longest key"}
	for b := range 256 {
		want[string([]byte{'b', byte(b)})] = strings.Repeat(string([]byte{byte(b)}), b)
	}
	e.put(want)
	for i := range 5 { // More than an import stores at a time.
		key := fmt.Sprint("large/", i)
		want[key] = strings.Repeat("\x00\xff"+key, 120_000)
		e.ctl(want[key], "put", key)
	}
	maps.Copy(want, awkwardPairs)
	importsAs(s, db, e.dump(), 1, want)
	importsAs(s, db, e.dump("--order", "DESCEND"), 1, want)
	expect.Equal(t, "a dump with a limit", command.Object[importedJSON](s.reading(e.dump("--limit", "2")).ok("import - --json")), importedJSON{Keys: 2, Limited: true})
}
