package e2e

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/shardd/shardd/internal/test/expect"
	"github.com/shardd/shardd/internal/test/processes"
)

func TestStatusSaysWhetherANodeOrAZoneCanBeStopped(t *testing.T) {
	t.Parallel()
	nodes, err := processes.StartEach(program(t, "shardd"), [][]string{{"--zone=a"}, {"--zone=b"}, {"--zone=b"}})
	expect.NoError(t, err)
	c := adopt(t, nodes).init()
	c.set("balance", "off")
	alone, first, second := c.Nodes[0], c.Nodes[1], c.Nodes[2]
	for _, name := range []string{"a", alone.ID.String(), alone.Address, strings.Replace(alone.Address, "127.0.0.1", "localhost", 1)} {
		c.ctl.ok("status", "--without", name).Prints(fmt.Sprintln("status    safe to stop", alone.ID))
	}
	c.ctl.run("status", "--without", "b").Want(1).Shows("not safe", "short of a working majority")
	c.ctl.run("status", "--without", "a", "--without", first.Address, "--json").Want(1).Shows(`"safe":false`)
	c.ctl.run("status", "--without", "c").Want(2, "no node or zone")
	c.ctl.run("status", "--without", "").Want(2, "no node or zone")

	second.Kill()
	c.ctl.ok("status", "--without", second.Address, "--wait")
	c.ctl.run("status", "--without", "a").Want(1).Shows(second.Address + ") is down")
	c.ctl.run("status").Want(1).Shows("none is spare")
	expect.NoError(t, second.Start())
	c.ctl.ok("status", "--without", "a", "--wait")
}

func TestAUserWithNoRightMayAskWhetherANodeCanBeStopped(t *testing.T) {
	t.Parallel()
	certs := t.TempDir()
	nowhere(t).ok("certs", "create", certs, "--user", "rebooter")
	c := startNodes(t, 3, "--certs", filepath.Join(certs, "node"))
	c.ctl.ok("--certs", filepath.Join(certs, "root"), "--timeout", generous.String(), "init")
	c.ctl.ok("--certs", filepath.Join(certs, "root"), "status", "--wait")
	c.ctl.ok("--certs", filepath.Join(certs, "rebooter"), "status", "--without", "n1")
	c.ctl.run("--certs", filepath.Join(certs, "rebooter"), "status", "--without", "n1", "--without", "n2").Want(1)
}

func TestStatusSaysWhatOnlyADeadNodeKnew(t *testing.T) {
	t.Parallel()
	c := startNodes(t, 2)
	db, err := c.InitWith(testContext(t), 1)
	expect.NoError(t, err)
	t.Cleanup(func() { db.Close() })
	c.db = db
	c.set("balance", "off")
	dead := c.Node(3 - c.systemShard().Leader)
	c.ctl.ok("split", "a", "b", "c")
	for _, key := range []string{"a", "b", "c"} {
		if shard := c.locate(key); shard.Leader != dead.ID {
			c.ctl.ok("move", fmt.Sprint(shard.ID), "--from", shard.Leader.String(), "--to", dead.ID.String())
		}
	}
	dead.Kill()
	c.ctl.run("status").Want(1).Shows("shards unknown: 1 seen, and an unknown number in 1 range", "as seen from half of the nodes", "may be cut off")
	c.ctl.run("status", "--json").Want(1).Shows(`"unknown_ranges":1`)
	c.ctl.ok("nodes", "--json").Shows(`"unknown":["replicas","bytes",`)
	if table := strings.Join(strings.Fields(c.ctl.ok("nodes").Stdout), " "); !strings.Contains(table, "down unknown unknown unknown") {
		t.Errorf("the nodes are listed as %s", table)
	}
}

func TestStatusPrefersTheMajorityToANodeThatIsCutOff(t *testing.T) {
	t.Parallel()
	c := startProxiedCluster(t)
	isolated := c.Nodes[0]
	ctl := shardctl{t: t, endpoints: isolated.Address}
	c.Network.Isolate(isolated, c.Nodes...)
	ctl.ok("status", "--without", isolated.Address, "--wait")
	ctl.run("status").Want(1).Shows("2 of 3 live", "0 unavailable", isolated.Address+") is down")

	// Now the client is behind the partition too.
	c.Network.Isolate(nil, c.Nodes[1:]...)
	ctl.run("status").Want(1).Shows("as seen from a minority", "may be cut off from a cluster that is still serving")
	ctl.run("status", "--without", isolated.Address).Want(1).Shows("may be cut off")
}
