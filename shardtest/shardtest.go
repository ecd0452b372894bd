// Package shardtest gives a test a real shardd cluster, inside the test's own process.
//
//	func TestGreeting(t *testing.T) {
//		db := shardtest.Start(t).Client
//		if _, err := db.Put(t.Context(), "greeting", []byte("hello")); err != nil {
//			t.Fatal(err)
//		}
//	}
//
// [Cluster.Stop] and [Cluster.Restart] show what the code under test makes of a failover, or of an outage.
package shardtest

import (
	"context"
	"crypto/rand"
	"slices"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/devcluster"
)

const (
	nodes        = 4
	nodeMemory   = 128 << 20
	startTimeout = time.Minute
)

// Cluster is four nodes, n1 to n4. It starts with one empty shard for all keys, which has replicas on the first three.
// Like any cluster it then moves, splits and merges shards by itself. A test that needs them to stay put calls
// Client.Admin().Set(ctx, "balance", "off").
type Cluster struct {
	Client *client.Client
	// Endpoints are the nodes' addresses in order of id, for further clients or for plain gRPC.
	Endpoints []string

	t       testing.TB
	running *devcluster.Cluster
	// order has each node's place in running, which lists them as they were started.
	order []int
}

// Start returns a new cluster that serves, or fails the test. The cluster and its data go when the test ends.
// Any number may run at once. The nodes' warnings appear in the test's log.
func Start(t testing.TB) *Cluster {
	t.Helper()
	return start(t, false)
}

// StartEtcd is [Start] for a cluster that also serves etcd's v3 API. Give its Endpoints to any etcd client.
func StartEtcd(t testing.TB) *Cluster {
	t.Helper()
	return start(t, true)
}

func start(t testing.TB, etcd bool) *Cluster {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), startTimeout)
	defer cancel()
	cluster, err := devcluster.Start(ctx, devcluster.Config{
		Nodes: nodes, Data: t.TempDir(), Memory: nodeMemory, Etcd: etcd,
		// With one name, a new node that got the port of another test's stopped one would be drawn into that cluster.
		Name:   "test-" + rand.Text(),
		Logger: zaptest.NewLogger(t, zaptest.Level(zap.WarnLevel)),
	})
	if err != nil {
		t.Fatalf("start a shardd cluster: %v", err)
	}
	t.Cleanup(func() {
		if err := cluster.Close(); err != nil {
			t.Errorf("stop the shardd cluster: %v", err)
		}
	})
	members, err := cluster.Client.Admin().Nodes(ctx)
	if err != nil {
		t.Fatalf("list the shardd cluster's nodes: %v", err)
	}
	started := &Cluster{Client: cluster.Client, t: t, running: cluster}
	for _, member := range members {
		started.Endpoints = append(started.Endpoints, member.Address)
		started.order = append(started.order, slices.Index(cluster.Endpoints, member.Address))
	}
	return started
}

// Stop takes one of n1 to n4 down and keeps its data. As after a crash, the shards that it led must elect new leaders,
// and one that has lost its majority serves nothing until a [Cluster.Restart]. Call it from the test's goroutine.
func (c *Cluster) Stop(node client.NodeID) {
	c.t.Helper()
	if err := c.running.Stop(c.find(node)); err != nil {
		c.t.Fatalf("stop the shardd node %v: %v", node, err)
	}
}

// Restart starts a node again on its data, having stopped it if it was running. It keeps its address, unless another
// program has taken that; Endpoints then has the new one. Call it from the test's goroutine.
func (c *Cluster) Restart(node client.NodeID) {
	c.t.Helper()
	i := c.find(node)
	if err := c.running.Restart(i); err != nil {
		c.t.Fatalf("restart the shardd node %v: %v", node, err)
	}
	c.Endpoints[node-1] = c.running.Endpoints[i]
}

// find gives a node's place in running, or fails the test.
func (c *Cluster) find(node client.NodeID) int {
	c.t.Helper()
	if node < 1 || node > nodes {
		c.t.Fatalf("the shardd cluster has no node %v, only n1 to n%d", node, nodes)
	}
	return c.order[node-1]
}
