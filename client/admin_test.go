package client_test

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/test/expect"
	"github.com/shardd/shardd/internal/test/short"
)

func follower(shard client.Shard) client.NodeID {
	return shard.Replicas[(slices.Index(shard.Replicas, shard.Leader)+1)%len(shard.Replicas)]
}

// outsider is a node without a replica of the shard.
func outsider(ctx context.Context, t *testing.T, admin *client.Admin, shard client.Shard) client.NodeID {
	nodes, err := admin.Nodes(ctx)
	expect.NoError(t, err)
	i := slices.IndexFunc(nodes, func(node client.Node) bool { return !slices.Contains(shard.Replicas, node.ID) })
	if i < 0 {
		t.Fatalf("all of %+v hold %+v", nodes, shard)
	}
	return nodes[i].ID
}

// reshape splits at a key, gives the new shard another leader, and then moves that leader's replica.
func reshape(ctx context.Context, t *testing.T, admin *client.Admin, key string) {
	expect.NoError(t, admin.Split(ctx, key))
	shard, err := admin.Locate(ctx, key)
	expect.NoError(t, err)
	same(t, "start", shard.Range.Start, key)

	from, to := follower(shard), outsider(ctx, t, admin, shard)
	expect.NoError(t, admin.Transfer(ctx, shard.ID, from))
	shard, err = admin.Locate(ctx, key)
	expect.NoError(t, err)
	same(t, "leader", shard.Leader, from)

	expect.NoError(t, admin.Move(ctx, shard.ID, from, to))
	shard, err = admin.Locate(ctx, key)
	expect.NoError(t, err)
	if len(shard.Replicas) != 3 || slices.Contains(shard.Replicas, from) || !slices.Contains(shard.Replicas, to) {
		t.Fatalf("after a move from %v to %v the shard is %+v", from, to, shard)
	}
}

func TestAdminDescribesTheCluster(t *testing.T) {
	ctx, c := start(t)
	admin := c.Admin()
	created, err := admin.Init(ctx, 3, nil)
	expect.NoError(t, err)
	same(t, "a second init created a cluster", created, false)

	expect.NoError(t, admin.Split(ctx, "t", "g", "t"))
	expect.NoError(t, admin.Split(ctx, "g"))
	shards, err := admin.Shards(ctx)
	expect.NoError(t, err)
	var ranges []client.Range
	for _, shard := range shards {
		ranges = append(ranges, shard.Range)
	}
	same(t, "ranges", fmt.Sprintf("%q", ranges), `[{"" "g"} {"g" "t"} {"t" ""}]`)

	system, err := admin.SystemShards(ctx)
	expect.NoError(t, err)
	same(t, "system shards", len(system), 1)

	status, err := admin.Status(ctx)
	expect.NoError(t, err)
	nodes, err := admin.Nodes(ctx)
	expect.NoError(t, err)
	same(t, "shards", status.Shards, 3)
	same(t, "live nodes", status.Live, len(nodes))
	same(t, "state", nodes[0].State, client.NodeLive)
}

func TestHopelessChangesAreExplained(t *testing.T) {
	ctx, c := start(t)
	admin := c.Admin()
	shard, err := admin.Locate(ctx, "k")
	expect.NoError(t, err)
	holder, other, free := shard.Replicas[0], shard.Replicas[1], outsider(ctx, t, admin, shard)
	wantError(t, admin.Move(ctx, 0, holder, free), client.ErrInvalid, "shard 0")
	wantError(t, admin.Move(ctx, 99, holder, free), client.ErrInvalid, "shard 99")
	wantError(t, admin.Move(ctx, shard.ID, holder, 99), client.ErrInvalid, "no node n99")
	wantError(t, admin.Move(ctx, shard.ID, holder, other), client.ErrInvalid, "already has a replica")
	wantError(t, admin.Move(ctx, shard.ID, free, free), client.ErrInvalid, "no replica to move")
	wantError(t, admin.Transfer(ctx, shard.ID, free), client.ErrInvalid, "no voting replica")
}

func TestLoadAndTheHottestKeyShow(t *testing.T) {
	short.Skip(t)
	ctx, c := start(t)
	for {
		for range 100 {
			expect.NoError(t, errorOf(c.Add(ctx, "hot", 1)))
		}
		shard, err := c.Admin().Locate(ctx, "hot")
		expect.NoError(t, err)
		nodes, err := c.Admin().Nodes(ctx)
		expect.NoError(t, err)
		if shard.Load > 0 && shard.HottestKey == "hot" && nodes[shard.Leader-1].Load > 0 {
			return
		}
	}
}
