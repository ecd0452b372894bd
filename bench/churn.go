package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/test/processes"
	"github.com/shardd/shardd/internal/workload"
)

const (
	churnBytes      = 2_000_000_000
	churnValueBytes = 4000
	churnShardBytes = 16 << 20
	// keptStep leaves one key in ten, all over the range, so that every shard shrinks and none empties.
	keptStep = 10
)

var (
	largestShard = metric{"split: largest shard", bytes}
	shardsKept   = metric{"merged: shards, against split", percent}
)

// churn fills a cluster that is left to itself, and then nearly empties it.
// The trial's duration is the rest at the end, in which the engine gives space back.
func churn(ctx context.Context, t trial) ([]figure, error) {
	c := t.shardd()
	if err := errors.Join(c.set(ctx, "shard-size", strconv.Itoa(churnShardBytes)), c.limitHistory(ctx, "10s")); err != nil {
		return nil, err
	}
	w := over(workload.Standard())
	w.Data.Keys = t.scaled(churnBytes / churnValueBytes)
	w.Data.ValueBytes = churnValueBytes
	admin, store, dataBytes := c.db.Admin(), workload.Client{Client: c.db}, int64(t.scaled(churnBytes))

	var figures []figure
	var split, merged []client.Shard
	for _, stage := range []struct {
		name string
		run  func(context.Context) error
	}{
		{"loaded", func(ctx context.Context) error { return w.Load(ctx, store) }},
		{"split", func(ctx context.Context) (err error) {
			split, err = processes.AwaitSplit(ctx, admin, client.Range{}, churnShardBytes, dataBytes)
			return err
		}},
		{"deleted", func(ctx context.Context) error { return w.Thin(ctx, store, keptStep) }},
		{"merged", func(ctx context.Context) (err error) {
			merged, err = processes.AwaitMerged(ctx, admin, client.Range{}, churnShardBytes, 2*dataBytes/keptStep)
			return err
		}},
		{"rested", func(ctx context.Context) error { sleep(ctx, t.duration); return nil }},
	} {
		measured, err := c.stage(ctx, stage.name, stage.run)
		figures = append(figures, measured...)
		if err != nil {
			return nil, err
		}
	}
	largest := slices.MaxFunc(split, func(a, b client.Shard) int { return cmp.Compare(a.Bytes, b.Bytes) })
	figures = append(figures, figure{largestShard, float64(largest.Bytes)}, figure{shardsKept, 100 * float64(len(merged)) / float64(len(split))})
	return figures, w.Data.Verify(ctx, store, keptStep)
}

// stage times a step, and describes the cluster after it.
func (c *sharddCluster) stage(ctx context.Context, name string, run func(context.Context) error) ([]figure, error) {
	took, err := timed(ctx, run)
	if err != nil {
		return nil, fmt.Errorf("before it was %s: %w", name, err)
	}
	shards, shardsErr := c.shardCount(ctx)
	nodes, nodesErr := c.footprints(ctx)
	return []figure{
		{metric{name + ": after a further", seconds}, took},
		{metric{name + ": shards", number}, shards},
		{metric{name + ": disk, largest node", bytes}, nodes.largest().diskBytes},
	}, errors.Join(shardsErr, nodesErr)
}
