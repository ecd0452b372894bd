package shardtest_test

import (
	"testing"

	"github.com/shardd/shardd/shardtest"
)

func TestStartGivesAClusterThatServes(t *testing.T) {
	cluster := shardtest.Start(t)
	revision, err := cluster.Client.Put(t.Context(), "greeting", []byte("hello"))
	if err != nil {
		t.Fatal(err)
	}
	if got, err := cluster.Client.Get(t.Context(), "greeting"); err != nil || string(got.Value) != "hello" || got.Revision != revision {
		t.Errorf("got %+v, %v after a put at revision %d", got, err, revision)
	}
	nodes, err := cluster.Client.Admin().Nodes(t.Context())
	if err != nil || len(nodes) != 4 || nodes[3].Address != cluster.Endpoints[3] || nodes[3].Replicas != 0 {
		t.Errorf("the nodes are %+v, %v; want four, the last without a replica", nodes, err)
	}
}
