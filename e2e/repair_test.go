package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/test/command"
	"github.com/shardd/shardd/internal/test/expect"
	"github.com/shardd/shardd/internal/test/processes"
	"github.com/shardd/shardd/store"
	"github.com/shardd/shardd/store/pebbledb"
)

// alter changes a stored value in a stopped node's directory, with every checksum in order. It reports whether it found one.
func alter(t *testing.T, node *processes.Node, from, to string) (found bool) {
	engine, err := pebbledb.Open(node.Data, pebbledb.Options{Memory: 32 << 20})
	expect.NoError(t, err)
	users := store.Span{Start: []byte("u"), End: []byte("v")}
	it, batch := engine.NewIterator(users), engine.NewBatch(0)
	for ok := it.SeekGE(users.Start); ok; ok = it.Next() {
		if bytes.HasSuffix(it.Value(), []byte(from)) {
			batch.Set(it.Key(), bytes.Replace(it.Value(), []byte(from), []byte(to), 1))
			found = true
		}
	}
	it.Close()
	batch.Commit(true)
	expect.NoError(t, engine.Close())
	return found
}

func TestAReplicaAlteredBehindRaftsBackIsFoundAndReplaced(t *testing.T) {
	t.Parallel()
	c := startFixedCluster(t, 3)
	keys := c.cut(3)
	c.ctl.ok("put", keys[1], "the truth")
	// Hashing also makes every replica store what it has applied.
	c.ctl.ok("check").Shows("ok, the replicas agree in 3 shards")

	divergent := c.Nodes[1]
	divergent.Terminate()
	c.ctl.ok("check").Shows("4 replicas on " + divergent.ID.String() + " could not be checked")
	if !alter(t, divergent, "the truth", "a mistake") {
		t.Fatal("the node has not stored the value")
	}
	expect.NoError(t, divergent.Start())
	c.awaitHealthy()
	shard := c.locate(keys[1])
	c.ctl.run("check").Want(1, "the replicas of 1 shard differ").Shows(fmt.Sprint(shard.ID), "replacing the replica on "+divergent.ID.String())

	type verdict struct {
		Agree  bool
		Hashes map[string]string
	}
	await(t, func() error {
		for _, v := range command.Objects[verdict](c.ctl.run("check", "--json")) {
			if !v.Agree || len(v.Hashes) != 3 {
				return fmt.Errorf("a shard is still %+v", v)
			}
		}
		return nil
	})
	c.transfer(c.locate(keys[1]), divergent)
	c.ctl.ok("get", keys[1]).Prints("the truth")
}

func TestAfterLosingTwoNodesOfThreeRecoverBringsTheSurvivorsDataBack(t *testing.T) {
	t.Parallel()
	c := startFixedCluster(t, 3)
	keys := c.cut(4)
	c.ctl.ok("recover").Shows("nothing to recover")
	c.ctl.ok("recover", "--apply").Shows("nothing to recover")

	// The survivor may never hear that the last writes were committed, so the plan dates its losses by these.
	for _, key := range keys {
		_, err := c.db.Put(testContext(t), key, []byte("earlier"))
		expect.NoError(t, err)
	}
	c.ctl.ok("check")

	// With one node down, every acknowledged write is on both the others.
	survivor, lost := c.Nodes[0], c.Nodes[1:3:3]
	lost[0].Kill()
	var last int64
	for _, key := range keys {
		var err error
		last, err = c.db.Put(testContext(t), key, []byte("kept "+key))
		expect.NoError(t, err)
	}
	lost[1].Kill()
	watched := make(chan error, 1)
	go func() {
		for _, err := range c.db.Watch(testContext(t), client.Range{}, last) {
			if err != nil {
				watched <- err
				return
			}
		}
	}()

	plan := c.ctl.ok("recover")
	plan.Shows("system - - "+survivor.ID.String(), keys[1]+" "+keys[2]+" "+survivor.ID.String()+" writes after", "This plan writes off")
	plan.Shows("grants may be withheld")
	c.ctl.run("status", "--json").Want(1).Shows(`"nodes":3`, `"unavailable":4`, "see shardctl recover")
	if _, err := c.db.Admin().Recover(testContext(t), client.Recovery{WriteOff: []client.NodeID{lost[0].ID}}); !errors.Is(err, client.ErrUnavailable) ||
		!strings.Contains(err.Error(), lost[1].ID.String()+" is down too") {
		t.Fatalf("a recovery that would write off a node beyond its plan ended with %v", err)
	}
	// A node that is cut off takes live ones for lost.
	rival := client.Recovery{WriteOff: []client.NodeID{survivor.ID, lost[0].ID, lost[1].ID}}
	if _, err := c.db.Admin().Recover(testContext(t), rival); !errors.Is(err, client.ErrUnavailable) ||
		!strings.Contains(err.Error(), survivor.ID.String()+" answers at") {
		t.Fatalf("a recovery that would write off a live node ended with %v", err)
	}
	done := command.Object[struct {
		Applied  bool
		WriteOff []string `json:"write_off"`
		Losses   []struct{ Survivor string }
	}](c.ctl.ok("recover", "--apply", "--json"))
	if !done.Applied || len(done.WriteOff) != 2 || len(done.Losses) != 5 {
		t.Fatalf("recover did %+v", done)
	}
	for _, key := range keys {
		c.ctl.ok("get", key).Prints("kept " + key)
	}
	if revision, err := c.db.Put(testContext(t), keys[0], []byte("after")); err != nil || revision <= last {
		t.Fatalf("the client from before wrote revision %d after %d, with error %v", revision, last, err)
	}
	if err := <-watched; !errors.Is(err, client.ErrCompacted) {
		t.Errorf("a watch from before ended with %v", err)
	}

	// Together they would be a majority of every shard as it was.
	for _, node := range lost {
		expect.NoError(t, node.Start())
	}
	for _, node := range lost {
		node.Wait()
		if !strings.Contains(node.Log(), "retired") {
			t.Errorf("%v came back, and logged:\n%s", node.ID, node.LogTail())
		}
		expect.NoError(t, node.Wipe())
	}
	c.awaitHealthy()
	c.ctl.ok("split", "the system shard works too")
	c.ctl.ok("check").Shows("agree in 5 shards")
	survivor.Kill()
	c.ctl.ok("get", keys[0]).Prints("after")
}
