package main

import (
	"crypto/rand"
	"strings"
	"testing"

	"github.com/shardd/shardd/internal/test/expect"
	"github.com/shardd/shardd/internal/test/short"
	"github.com/shardd/shardd/server"
)

func TestInitGivesUpAtTheTimeout(t *testing.T) {
	short.Skip(t)
	t.Parallel()
	node, err := server.Start(server.Config{Data: t.TempDir(), Listen: "127.0.0.1:0", Memory: 64 << 20})
	expect.NoError(t, err)
	defer node.Close()
	ctl := session{t: t, endpoints: node.Addr()}
	if o := ctl.run("init --timeout 2s"); o.Code == exitDone || !strings.Contains(o.Stderr, "2 more nodes") {
		t.Errorf("init with one node of three: exit %d: %s", o.Code, o.Stderr)
	}
}

func TestAClusterThatIsNotInitialisedSaysSo(t *testing.T) {
	t.Parallel()
	var endpoints []string
	for name := rand.Text(); len(endpoints) < 3; {
		node, err := server.Start(server.Config{Data: t.TempDir(), Listen: "127.0.0.1:0", Join: endpoints, Cluster: name, Memory: 64 << 20})
		expect.NoError(t, err)
		defer node.Close()
		endpoints = append(endpoints, node.Addr())
	}
	ctl := session{t: t, endpoints: strings.Join(endpoints, ",")}
	for _, line := range []string{"get k", "put k v", "scan", "status", "nodes", "split m"} {
		// With this --timeout, waiting for it would fail the test.
		ctl.run("%s --timeout=1h", line).Want(exitUnchanged, "shardctl init")
	}
	ctl.ok("init --json").Prints(`{"created":true}` + "\n")
	ctl.ok("put k v")
	ctl.ok("init --replicas=5 --json").Prints(`{"created":false}` + "\n")
	ctl.run("init --etcd").Want(exitBadInput, "founded without --etcd")
	ctl.ok("get k").Prints("v")
}
