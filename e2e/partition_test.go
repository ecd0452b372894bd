package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/rpc"
	"github.com/shardd/shardd/internal/test/expect"
	"github.com/shardd/shardd/internal/test/processes"
)

// startProxiedCluster has three nodes with links that can be cut, and keeps its layout.
func startProxiedCluster(t *testing.T) *cluster {
	t.Helper()
	nodes, err := processes.StartProxied(program(t, "shardd"), 3)
	expect.NoError(t, err)
	c := adopt(t, nodes).init()
	c.set("balance", "off")
	return c
}

// rawStream is a client's stream to one node, without the client's resending.
func rawStream(t *testing.T, node *processes.Node) api.Batch_ExchangeClient {
	t.Helper()
	socket, err := rpc.Dial(node.Address)
	expect.NoError(t, err)
	t.Cleanup(func() { socket.Close() })
	stream, err := api.NewBatchClient(socket).Exchange(testContext(t))
	expect.NoError(t, err)
	_, err = stream.Recv()
	expect.NoError(t, err)
	return stream
}

func TestADeposedLeaderAnswersNoQueuedReadFromItsOwnState(t *testing.T) {
	t.Parallel()
	c := startProxiedCluster(t)
	c.ctl.ok("put", "k", "old")
	shard := c.locate("k")
	deposed := c.Node(shard.Leader)
	stream := rawStream(t, deposed)

	// It wakes with a read waiting, and hears nothing of its successor.
	deposed.Freeze()
	c.Network.Isolate(deposed, c.Nodes...)
	_, err := c.db.Put(testContext(t), "k", []byte("new"))
	expect.NoError(t, err)
	read := &api.Request{Id: 1, Shard: uint64(shard.ID), Op: &api.Request_Gets{Gets: &api.Gets{Keys: [][]byte{[]byte("k")}}}}
	expect.NoError(t, stream.Send(&api.RequestFrame{Requests: []*api.Request{read}}))
	deposed.Thaw()

	var frame *api.ReplyFrame
	for len(frame.GetReplies()) == 0 {
		frame, err = stream.Recv()
		expect.NoError(t, err)
	}
	if reply := frame.Replies[0]; reply.Refusal == nil {
		t.Errorf("the deposed leader answered %v", reply)
	}
}

func TestReplicasAgreeAfterCutsThatHealDuringWrites(t *testing.T) {
	t.Parallel()
	c := startProxiedCluster(t)
	keys := c.cut(3)
	writers := startCounters(t, c.db, keys...)
	for _, cut := range []func(leader, other *processes.Node){
		func(leader, other *processes.Node) { c.Network.Isolate(leader, other) },
		c.Network.Cut,
		func(leader, other *processes.Node) { c.Network.Cut(other, leader) },
	} {
		leader := c.Node(c.locate(keys[0]).Leader)
		for _, other := range c.Nodes {
			if other != leader {
				cut(leader, other)
			}
		}
		writers.awaitProgress()
		c.Network.Heal()
		writers.awaitProgress()
		c.awaitHealthy()
	}
	writers.stop()
	for _, node := range c.Nodes {
		for _, shard := range c.shards() {
			c.transfer(shard, node)
		}
		writers.verify(c.db)
	}
}

func TestStatusNamesABrokenLinkBetweenTwoOtherNodes(t *testing.T) {
	t.Parallel()
	c := startProxiedCluster(t)
	observer, a, b := c.ctl, c.Node(2), c.Node(3)
	observer.endpoints = c.Node(1).Address
	c.Network.Isolate(a, b)
	await(t, func() error {
		if out := observer.run("status").Stdout; !strings.Contains(out, "the link between n2 and n3 is broken") {
			return fmt.Errorf("status prints:\n%s", out)
		}
		return nil
	})
	observer.run("status").Want(1).Shows("3 of 3 live")

	c.Network.Heal()
	observer.ok("status", "--wait")
	for _, target := range []*processes.Node{a, b, a} {
		c.transfer(c.locate("k"), target)
	}
}

// transfer makes reads of a shard come from one node's replica. The node may have to catch up first.
func (c *cluster) transfer(shard client.Shard, to *processes.Node) {
	c.t.Helper()
	expect.NoError(c.t, c.db.Admin().Transfer(testContext(c.t), shard.ID, to.ID))
}

func TestABareMajorityAfterAFullStopShrinksNoShard(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3)
	keys := c.cut(4)
	c.set("repair-after", "1s")
	for _, node := range c.Nodes {
		node.Kill()
	}
	for _, node := range c.Nodes[:2] {
		expect.NoError(t, node.Start())
	}
	writers := startCounters(t, c.db, keys...)
	writers.awaitProgress()
	for began := time.Now(); time.Since(began) < 3*time.Second; { // Well past the time for a repair.
		writers.awaitProgress()
		for _, shard := range c.allShards() {
			if !slices.Equal(shard.Replicas, []client.NodeID{1, 2, 3}) {
				t.Fatalf("with a node down, a shard has become %+v", shard)
			}
		}
	}
	expect.NoError(t, c.Nodes[2].Start())
	c.awaitHealthy()
	writers.verify(c.db)
}
