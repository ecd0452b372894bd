package processes

import (
	"context"
	"fmt"
	"slices"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/meta"
)

// smallPair is the part of shard-size below which two neighbours must merge: a third, less the error in reported sizes.
const smallPair = 0.3

// Locate waits until the key's shard has a leader.
func Locate(ctx context.Context, admin *client.Admin, key string) (shard client.Shard, err error) {
	err = Await(ctx, func() (err error) {
		shard, err = admin.Locate(ctx, key)
		if err == nil && shard.Leader == 0 {
			return fmt.Errorf("shard %d has no leader", shard.ID)
		}
		return err
	})
	return shard, err
}

// AwaitSplit waits until the shards of some keys hold at least dataBytes between them, and none is above shardBytes.
// The first shows that those just split have been counted.
func AwaitSplit(ctx context.Context, admin *client.Admin, keys client.Range, shardBytes, dataBytes int64) ([]client.Shard, error) {
	return awaitShards(ctx, admin, keys, func(shards []client.Shard) error {
		for _, shard := range shards {
			if shard.Bytes > shardBytes {
				return fmt.Errorf("shard %d of %d has %d bytes, and is not split", shard.ID, len(shards), shard.Bytes)
			}
		}
		if total := TotalBytes(shards); total < dataBytes {
			return fmt.Errorf("%d shards hold %d bytes, and %d were written", len(shards), total, dataBytes)
		}
		return nil
	})
}

// AwaitMerged waits until the shards of some keys hold at most dataBytes between them, and no neighbours are small
// enough to merge. The first shows that what was deleted has been cleaned up.
func AwaitMerged(ctx context.Context, admin *client.Admin, keys client.Range, shardBytes, dataBytes int64) ([]client.Shard, error) {
	return awaitShards(ctx, admin, keys, func(shards []client.Shard) error {
		if total := TotalBytes(shards); total > dataBytes {
			return fmt.Errorf("%d shards still hold %d bytes, and should hold at most %d", len(shards), total, dataBytes)
		}
		for i := range len(shards) - 1 {
			if pair := shards[i : i+2]; float64(TotalBytes(pair)) < smallPair*float64(shardBytes) {
				return fmt.Errorf("of %d shards, these are not merged: %+v", len(shards), pair)
			}
		}
		return nil
	})
}

// awaitShards judges only lists in which the shards follow each other without gap or overlap.
func awaitShards(ctx context.Context, admin *client.Admin, keys client.Range, check func([]client.Shard) error) ([]client.Shard, error) {
	var shards []client.Shard
	err := Await(ctx, func() (err error) {
		shards, err = admin.Shards(ctx)
		if err != nil {
			return err
		}
		for i, shard := range shards {
			if before := shards[(i+len(shards)-1)%len(shards)]; shard.Range.Start != before.Range.End {
				return fmt.Errorf("%+v does not follow %+v", shard, before)
			}
		}
		shards = Within(shards, keys)
		return check(shards)
	})
	return shards, err
}

// Within keeps the shards that hold any of the keys.
func Within(shards []client.Shard, keys client.Range) []client.Shard {
	return slices.DeleteFunc(shards, func(shard client.Shard) bool { return !meta.Range(shard.Range).Overlaps(meta.Range(keys)) })
}

// TotalBytes is the size of one replica of each shard.
func TotalBytes(shards []client.Shard) (total int64) {
	for _, shard := range shards {
		total += shard.Bytes
	}
	return total
}
