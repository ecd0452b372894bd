package e2e

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/test/expect"
	"github.com/shardd/shardd/internal/test/processes"
)

func (c *cluster) copyData(node *processes.Node) string {
	c.t.Helper()
	copied, err := node.CopyData()
	expect.NoError(c.t, err)
	return copied
}

// wantRefusal takes the results of starting a node.
func (c *cluster) wantRefusal(words ...string) func(*processes.Node, error) {
	return func(node *processes.Node, err error) {
		c.t.Helper()
		expect.NoError(c.t, err)
		expect.NoError(c.t, node.AwaitRefusal(testContext(c.t)))
		for _, word := range append(words, "empty directory", "shardctl decommission") {
			if !strings.Contains(node.Log(), word) {
				c.t.Errorf("the refusal lacks %q:\n%s", word, node.LogTail())
			}
		}
	}
}

func TestACopyStartedBesideItsOriginalStopsAndDisturbsNothing(t *testing.T) {
	t.Parallel()
	c := startFixedCluster(t, 3)
	original, other := c.Nodes[0], c.Nodes[1]
	// The cluster is idle, so the copy lacks nothing, and only the original can tell.
	copied := c.copyData(original)
	c.wantRefusal()(c.StartSpare(copied))

	other.Kill() // Every write now needs the original.
	writers := startCounters(t, c.db, "k")
	writers.awaitProgress()
	writers.verify(c.db)
}

func TestAnOldCopyInANodesPlaceCannotUndoAWrite(t *testing.T) {
	t.Parallel()
	c := startFixedCluster(t, 3)
	restored, peer, laggard := c.Nodes[0], c.Nodes[1], c.Nodes[2]
	c.ctl.ok("put", "k", "old")
	laggard.Kill()
	copied := c.copyData(restored)
	c.ctl.ok("put", "k", "new")
	// A copy is refused for lacking a sync that another node has seen. The get's ReadIndex needs the peer, which so has seen this one.
	c.ctl.ok("get", "k").Prints("new")
	restored.Kill()

	// The peer is restarted, and must remember. Together, the copy and the laggard would be a majority without the write.
	peer.Terminate()
	expect.NoError(t, peer.Start())
	c.awaitAnswer(peer)
	c.wantRefusal("lacks writes that its node has acknowledged", peer.ID.String())(restored.StartOn(copied))
	peer.Kill()
	expect.NoError(t, laggard.Start())
	c.wantRefusal()(restored.StartOn(copied))

	expect.NoError(t, restored.Start())
	c.ctl.ok("get", "k").Prints("new")
	expect.NoError(t, peer.Start())
	c.awaitHealthy()
}

func TestADirectoryCanBeMovedButNotUsedTwice(t *testing.T) {
	t.Parallel()
	c := startFixedCluster(t, 3)
	node := c.Nodes[0]
	node.Terminate()
	left := node.Data
	node.Data = c.copyData(node)
	expect.NoError(t, node.Start())
	c.Nodes[1].Kill()
	c.ctl.ok("put", "k", "needs the moved node")
	node.Kill()
	c.wantRefusal("another copy of it has run")(node.StartOn(left))
}

// awaitAnswer waits until a node serves its port, whatever the state of its shards.
func (c *cluster) awaitAnswer(node *processes.Node) {
	c.t.Helper()
	shardctl{t: c.t, endpoints: node.Address}.ok("--timeout="+generous.String(), "nodes")
}

func TestAWipedVoterComesBackAsANewNodeAndCannotVoteAWriteAway(t *testing.T) {
	t.Parallel()
	c := startFixedCluster(t, 3)
	founder, holder, laggard := c.Node(1), c.Node(2), c.Node(3)
	c.ctl.ok("put", "k", "old")
	laggard.Kill()
	c.ctl.ok("put", "k", "new")
	holder.Kill()
	expect.NoError(t, founder.Wipe())
	expect.NoError(t, laggard.Start())
	c.ctl.run("--timeout=2s", "get", "k").Want(3)

	expect.NoError(t, holder.Start())
	c.ctl.ok("get", "k").Prints("new")
	expect.NoError(t, founder.AwaitReady(testContext(t)))
	shardctl{t: t, endpoints: founder.Address}.ok("get", "k").Prints("new")
	await(t, func() error {
		listed, err := c.db.Admin().Nodes(testContext(t))
		if err != nil || len(listed) != 4 || listed[0].State != client.NodeDown || listed[3].State != client.NodeLive {
			return fmt.Errorf("the nodes are %+v, with error %w; want n1 down and n4 live", listed, err)
		}
		if !strings.Contains(holder.Log()+laggard.Log(), "a call for n1 reached n4") {
			return errors.New("no node has logged that n4 answers at n1's address")
		}
		return nil
	})
	await(t, func() error { return c.db.Admin().Decommission(testContext(t), 1, nil) })
	c.awaitHealthy()
	if founder.ID != 4 {
		t.Errorf("the wiped node is %v, want n4", founder.ID)
	}
}

func TestTwoNodesSwapTheirPorts(t *testing.T) {
	t.Parallel()
	c := startFixedCluster(t, 3)
	a, b, third := c.Nodes[0], c.Nodes[1], c.Nodes[2]
	ids := fmt.Sprint(a.ID, b.ID)
	swap := func() {
		a.Kill()
		b.Kill()
		a.Place, b.Place = b.Place, a.Place
		expect.NoError(t, a.Start())
		expect.NoError(t, b.Start())
	}
	wantWhole := func() {
		c.awaitHealthy()
		if now := fmt.Sprint(a.ID, b.ID); now != ids {
			t.Errorf("%s have become %s", ids, now)
		}
	}

	step(t, "under load", func() {
		writers := startCounters(t, c.db, c.cut(3)...)
		writers.awaitProgress()
		swap()
		writers.awaitProgress()
		wantWhole()
		writers.verify(c.db)
	})
	step(t, "with no third node to tell them of each other", func() {
		c.ctl.ok("put", "k", "v")
		third.Kill()
		swap()
		c.ctl.ok("--timeout="+generous.String(), "get", "k").Prints("v")
		expect.NoError(t, third.Start())
		wantWhole()
	})
}
