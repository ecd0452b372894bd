package e2e

import (
	"fmt"
	"slices"
	"testing"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/test/expect"
	"github.com/shardd/shardd/internal/test/processes"
)

func TestLosingAWholeZoneLeavesEveryShardAvailable(t *testing.T) {
	t.Parallel()
	var flags [][]string
	zones := []string{"east", "east", "north", "north", "west", "west"}
	for _, zone := range zones {
		flags = append(flags, []string{"--zone", zone})
	}
	nodes, err := processes.StartEach(program(t, "shardd"), flags)
	expect.NoError(t, err)
	c := adopt(t, nodes).init()
	zoneOf := map[client.NodeID]string{}
	for i, node := range c.Nodes {
		zoneOf[node.ID] = zones[i]
	}
	keys := c.cut(12)
	writers := startCounters(t, c.db, keys...)

	step(t, "spread over the nodes", c.awaitEven)
	for _, shard := range c.allShards() {
		in := map[string]bool{}
		for _, id := range shard.Replicas {
			in[zoneOf[id]] = true
		}
		if len(in) != 3 {
			t.Fatalf("%+v is only in the zones %v", shard, in)
		}
	}

	zone := zoneOf[c.systemShard().Leader]
	lost := slices.DeleteFunc(slices.Clone(c.Nodes), func(node *processes.Node) bool { return zoneOf[node.ID] != zone })
	step(t, "lose a zone", func() {
		for _, node := range lost {
			node.Kill()
		}
		writers.awaitProgress()
	})
	c.ctl.run("status", "--json").Want(1).Shows(`"live":4`, `"unavailable":0`, `"under_replicated":12`, `"can_lose":0`)
	c.ctl.ok("scan", "--count").Prints(fmt.Sprintln(len(keys)))
	c.ctl.ok("split", "the system shard works too")

	for _, node := range lost {
		expect.NoError(t, node.Start())
	}
	c.awaitHealthy()
	writers.verify(c.db)
}

func TestTheSystemShardLosingItsMajorityStopsNoReadOrWrite(t *testing.T) {
	t.Parallel()
	c := startFixedCluster(t, 5)
	system := c.systemShard()
	follower, _ := c.Roles(system)
	lost := []*processes.Node{c.Node(system.Leader), follower}
	kept := slices.DeleteFunc(slices.Clone(c.Nodes), func(node *processes.Node) bool { return slices.Contains(lost, node) })
	c.gather(c.locate("any"), kept)
	keys := c.cut(4)
	writers := startCounters(t, c.db, keys...)
	writers.awaitProgress()

	for _, node := range lost {
		node.Kill()
	}
	writers.awaitProgress()
	// Each kill after the first leaves a majority only if the node before has come back to work.
	for i, node := range kept {
		step(t, fmt.Sprint("kill and restart ", node.ID), func() {
			node.Kill()
			writers.awaitProgress()
			expect.NoError(t, node.Start())
			// shardctl starts with no routes, and is told of this node alone.
			alone := shardctl{t: t, endpoints: node.Address}
			alone.ok("add", "by-shardctl", "1").Prints(fmt.Sprintln(i + 1))
			alone.ok("scan", "--prefix", "part/", "--count").Prints(fmt.Sprintln(len(keys)))
		})
	}
	writers.verify(c.db)
	c.ctl.run("status").Want(1).Shows("system shard")

	for _, node := range lost {
		expect.NoError(t, node.Start())
	}
	c.awaitHealthy()
	c.ctl.ok("split", "the system shard is back")
}

// gather moves a shard's replicas onto these nodes.
func (c *cluster) gather(shard client.Shard, nodes []*processes.Node) {
	c.t.Helper()
	sources := slices.Clone(shard.Replicas)
	var targets []client.NodeID
	for _, node := range nodes {
		if at := slices.Index(sources, node.ID); at >= 0 {
			sources = slices.Delete(sources, at, at+1)
		} else {
			targets = append(targets, node.ID)
		}
	}
	for i, from := range sources {
		expect.NoError(c.t, c.db.Admin().Move(testContext(c.t), shard.ID, from, targets[i]))
	}
}
