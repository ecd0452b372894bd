package client

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/router"
)

// checksAtOnce is as many consistency checks as one node will lead at a time.
const checksAtOnce = 16

// Hash stands for all that can be read from a replica: its keys, values, revisions, expiries and history.
type Hash = meta.Hash

// ShardCheck is how a shard's replicas compared at one index of its log.
type ShardCheck struct {
	Shard ShardID
	// System marks the cluster's own shard, whose keys are not users'.
	System bool
	Range  Range
	Index  uint64
	Hashes map[NodeID]Hash
	// Odd is the nodes whose replicas differ from a majority, and are being replaced. It is empty if no majority agrees.
	Odd []NodeID
	// Unchecked is the nodes whose replicas gave no hash, as they are down or far behind.
	Unchecked []NodeID
}

// Agree reports whether all the hashes are the same.
func (c ShardCheck) Agree() bool {
	return len(slices.Compact(slices.Collect(maps.Values(c.Hashes)))) <= 1
}

// Check has the replicas of every shard hash themselves at one index of their log, while they go on serving. It passes
// each outcome to found, one at a time and in no order. The cluster replaces a replica that differs from a majority.
//
// A shard that has no leader is waited for, once the others are done.
func (a *Admin) Check(ctx context.Context, found func(ShardCheck)) error {
	shards, err := a.Shards(ctx)
	if err != nil {
		return fmt.Errorf("check: %w", err)
	}
	var led []meta.Range
	for _, shard := range shards {
		if shard.Leader != 0 {
			led = append(led, meta.Range(shard.Range))
		}
	}

	var mu sync.Mutex
	checking, ctx := errgroup.WithContext(ctx)
	checking.SetLimit(checksAtOnce)
	start := func(keys meta.Range, system bool) {
		checking.Go(func() error {
			return a.checkRange(ctx, keys, system, func(check ShardCheck) {
				mu.Lock()
				defer mu.Unlock()
				found(check)
			})
		})
	}
	start(meta.Range{}, true)
	for _, keys := range slices.Concat(led, meta.Gaps(led)) {
		start(keys, false)
	}
	return checking.Wait()
}

// checkRange checks the shards of a range one after another. It goes by keys, so that a split meanwhile leaves none out.
func (a *Admin) checkRange(ctx context.Context, keys meta.Range, system bool, found func(ShardCheck)) error {
	for !keys.Empty() {
		op := &router.CheckOp{Key: keys.Start, System: system}
		if err := a.conn.Do(ctx, op); err != nil {
			return fmt.Errorf("check: %w", err)
		}
		check := checkFrom(op.Result)
		found(check)
		keys = keys.Past(meta.Range(check.Range), false)
	}
	return nil
}

func checkFrom(checked *api.Checked) ShardCheck {
	shard := meta.DescriptorFrom(checked.Shard)
	check := ShardCheck{
		Shard: shard.ID, System: shard.ID == meta.SystemShard, Range: Range(shard.Range),
		Index: checked.Index, Hashes: map[NodeID]Hash{},
		Odd: meta.Convert[NodeID](checked.Divergent), Unchecked: meta.Convert[NodeID](checked.Unchecked),
	}
	for _, h := range checked.Hashes {
		check.Hashes[NodeID(h.Node)] = Hash(h.Hash)
	}
	return check
}
