package e2e

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/test/expect"
	"github.com/shardd/shardd/internal/test/processes"
)

// evenWithin is how far a node's replicas and leaderships may be from the mean.
const evenWithin = 0.10

func TestAClusterGrowsIsRepairedShrinksAndRestartsUnderLoad(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3)
	writers := startCounters(t, c.db, c.cut(60)...)
	stage := func(name string, run func()) {
		writers.awaitProgress()
		step(t, name, run)
	}

	stage("grow from 3 nodes to 6", func() {
		for range 3 {
			expect.NoError(t, c.Add())
		}
		c.awaitHealthy()
		c.awaitEven()
	})

	// The system shard's leader is the hardest to lose, since it is the one that plans repairs.
	dead := c.Node(c.systemShard().Leader)
	stage("kill one for good", func() {
		c.set("repair-after", "2s")
		c.Abandon(dead)
		c.awaitVacated(dead)
		c.awaitHealthy()
		c.set("repair-after", "5m")
	})

	stage("decommission the dead one", func() { c.ctl.ok("decommission", dead.ID.String()) })
	stage("decommission a live one", func() { c.decommissionLive(c.Node(c.systemShard().Leader)) })

	for _, node := range c.Nodes {
		stage(fmt.Sprint("restart ", node.ID), func() { c.restart(node) })
	}
	stage("even out again", c.awaitEven)
	writers.verify(c.db)
	c.ctl.ok("status", "--wait", "--json").Shows(`"nodes":4`, `"live":4`)
}

// awaitEven waits until no move is under way, and every node is within evenWithin of the mean.
func (c *cluster) awaitEven() {
	c.t.Helper()
	var replicas, leaders []int
	await(c.t, func() error {
		shards := c.shards()
		replicas, leaders = make([]int, len(c.Nodes)), make([]int, len(c.Nodes))
		loads := make([]int, len(c.Nodes))
		for _, shard := range shards {
			if len(shard.Replicas) != 3 || len(shard.Learners) > 0 || shard.Leader == 0 {
				return fmt.Errorf("a shard is changing: %+v", shard)
			}
			for i, node := range c.Nodes {
				if slices.Contains(shard.Replicas, node.ID) {
					replicas[i]++
				}
				if shard.Leader == node.ID {
					leaders[i]++
					loads[i] += shard.Load
				}
			}
		}
		if !even(replicas, 3*len(shards)) || !even(leaders, len(shards)) {
			return fmt.Errorf("the nodes have %v replicas, %v leaders and %v calls a second", replicas, leaders, loads)
		}
		return nil
	})
	c.t.Logf("the nodes have %v replicas and %v leaders", replicas, leaders)
}

func even(counts []int, total int) bool {
	mean := float64(total) / float64(len(counts))
	return !slices.ContainsFunc(counts, func(count int) bool { return math.Abs(float64(count)-mean) > evenWithin*mean })
}

// awaitVacated waits until no shard, the system's included, has a replica on the node.
func (c *cluster) awaitVacated(node *processes.Node) {
	c.t.Helper()
	await(c.t, func() error {
		for _, shard := range c.allShards() {
			if slices.Contains(shard.Replicas, node.ID) {
				return fmt.Errorf("%v still has a replica of %+v", node.ID, shard)
			}
		}
		return nil
	})
}

func (c *cluster) decommissionLive(node *processes.Node) {
	c.t.Helper()
	var seen []client.DecommissionProgress
	expect.NoError(c.t, c.db.Admin().Decommission(testContext(c.t), node.ID, func(p client.DecommissionProgress) { seen = append(seen, p) }))
	if len(seen) < 2 || seen[0].Replicas == 0 || seen[len(seen)-1].Replicas != 0 {
		c.t.Errorf("the progress was %+v, want replicas that go down to none", seen)
	}
	if code := c.awaitExit(node); code != 2 || !strings.Contains(node.Log(), "retired") {
		c.t.Errorf("%v exited with %d once it was retired, want 2 and the reason in its log", node.ID, code)
	}
	c.Abandon(node)
	c.awaitVacated(node)
	c.awaitHealthy()
	runShardd(c.t, "start", "--data", node.Data, "--listen", node.Address).Want(2, node.Data, "retired")
}

func (c *cluster) awaitExit(node *processes.Node) (code int) {
	c.t.Helper()
	await(c.t, func() error {
		if !node.Exited() {
			return fmt.Errorf("%v is still running", node.ID)
		}
		return nil
	})
	return node.Wait()
}

// restart is one step of a rolling restart, which has only /readyz to go by.
func (c *cluster) restart(node *processes.Node) {
	c.t.Helper()
	if code := node.Terminate(); code != 0 {
		c.t.Errorf("%v exited with %d after SIGTERM, want 0", node.ID, code)
	}
	expect.NoError(c.t, node.Start())
	expect.NoError(c.t, node.AwaitReady(testContext(c.t)))
}
