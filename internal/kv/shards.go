package kv

import (
	"context"
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/router"
)

// Shards makes the administrative calls that go to a shard's leader.
type Shards struct{ calls caller }

// Split makes each key the start of a shard. A failure after some splits are done is ErrUnknownOutcome.
func (s Shards) Split(ctx context.Context, keys []string) error {
	if err := checkKeys("split at", keys); err != nil || len(keys) == 0 {
		return err
	}
	return Prefixed("split", s.calls.do(ctx, &router.SplitOp{Keys: slices.Compact(slices.Sorted(slices.Values(keys)))}))
}

// SplitLoosely is Split at keys that ascend strictly, for boundaries that the cluster may remove again.
func (s Shards) SplitLoosely(ctx context.Context, keys []string) error {
	if len(keys) == 0 {
		return nil
	}
	return s.calls.do(ctx, &router.SplitOp{Keys: keys, Loose: true})
}

// Merge returns once no shard starts at key. The two shards that meet there must be on the same nodes.
func (s Shards) Merge(ctx context.Context, key string) error {
	return s.calls.do(ctx, &router.MergeOp{Key: key})
}

// Move returns once the shard has a replica on the node to, and none on the node from.
func (s Shards) Move(ctx context.Context, shard meta.Descriptor, from, to meta.NodeID) error {
	return s.calls.do(ctx, &router.MoveOp{Shard: shard, From: from, To: to})
}

// Transfer returns once a node leads the shard.
func (s Shards) Transfer(ctx context.Context, shard meta.Descriptor, to meta.NodeID) error {
	return s.calls.do(ctx, &router.TransferOp{Shard: shard, To: to})
}

// Check runs a consistency check on the replicas of the shard that holds a key, or of the system shard.
func (s Shards) Check(ctx context.Context, key string, system bool) (*api.Checked, error) {
	op := &router.CheckOp{Key: key, System: system}
	err := s.calls.do(ctx, op)
	return op.Result, err
}
