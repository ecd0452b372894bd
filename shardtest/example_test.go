package shardtest_test

import (
	"testing"

	"github.com/shardd/shardd/shardtest"
)

// testFailover checks that a write outlasts the leader that acknowledged it.
func testFailover(t *testing.T) {
	cluster := shardtest.Start(t)
	ctx, db := t.Context(), cluster.Client
	shard, err := db.Admin().Locate(ctx, "greeting")
	if err != nil {
		t.Fatal(err)
	}
	if _, err := db.Put(ctx, "greeting", []byte("hello")); err != nil {
		t.Fatal(err)
	}

	cluster.Stop(shard.Leader)
	if kv, err := db.Get(ctx, "greeting"); string(kv.Value) != "hello" {
		t.Errorf("after the failover, got %q, %v", kv.Value, err)
	}
}

func Example() {
	// Start needs a test. Copy the function above as TestFailover, and run go test.
}
