// Package shardtest gives a test a real shardd cluster, inside the test's own process.
//
//	func TestGreeting(t *testing.T) {
//		db := shardtest.Start(t).Client
//		if _, err := db.Put(t.Context(), "greeting", []byte("hello")); err != nil {
//			t.Fatal(err)
//		}
//	}
package shardtest

import (
	"context"
	"crypto/rand"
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
}

// Start returns a new cluster that serves, or fails the test. The cluster and its data go when the test ends.
// Any number may run at once. The nodes' warnings appear in the test's log.
func Start(t testing.TB) *Cluster {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), startTimeout)
	defer cancel()
	cluster, err := devcluster.Start(ctx, devcluster.Config{
		Nodes: nodes, Data: t.TempDir(), Memory: nodeMemory,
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
	started := &Cluster{Client: cluster.Client}
	for _, member := range members {
		started.Endpoints = append(started.Endpoints, member.Address)
	}
	return started
}
