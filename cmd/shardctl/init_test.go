package main

import (
	"strings"
	"testing"

	"github.com/shardd/shardd/server"
)

func TestInitGivesUpAtTheTimeout(t *testing.T) {
	t.Parallel()
	node, err := server.Start(server.Config{Data: t.TempDir(), Listen: "127.0.0.1:0", Memory: 64 << 20})
	check(t, err)
	defer node.Close()
	ctl := session{t: t, endpoints: node.Addr()}
	if o := ctl.run("init --timeout 2s"); o.code == exitDone || !strings.Contains(o.stderr, "2 more nodes") {
		t.Errorf("init with one node of three: exit %d: %s", o.code, o.stderr)
	}
}
