package client_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/test/expect"
	"github.com/shardd/shardd/internal/test/short"
)

func wantStarts(ctx context.Context, t *testing.T, admin *client.Admin, want ...string) {
	t.Helper()
	shards, err := admin.Shards(ctx)
	expect.NoError(t, err)
	var starts []string
	for _, shard := range shards {
		starts = append(starts, shard.Range.Start)
	}
	same(t, "starts", fmt.Sprintf("%q", starts), fmt.Sprintf("%q", want))
}

func TestMergeMovesTheSmallerShard(t *testing.T) {
	ctx, c := start(t)
	admin := c.Admin()
	expect.NoError(t, errorOf(c.Put(ctx, "a", []byte("small"))))
	reshape(ctx, t, admin, "m")
	large := strings.Repeat("v", 1<<16)
	expect.NoError(t, errorOf(c.Put(ctx, "x", []byte(large))))
	before, err := admin.Locate(ctx, "x")
	expect.NoError(t, err)

	expect.NoError(t, admin.Merge(ctx, "m"))
	wantStarts(ctx, t, admin, "")
	after, err := admin.Locate(ctx, "x")
	expect.NoError(t, err)
	same(t, "replicas", fmt.Sprint(after.Replicas), fmt.Sprint(before.Replicas))
	wantValue(ctx, t, c, "a", "small")
	wantValue(ctx, t, c, "x", large)
}

func TestMergeNeedsABoundary(t *testing.T) {
	ctx, c := start(t)
	admin := c.Admin()
	wantError(t, admin.Merge(ctx, "m"), client.ErrInvalid, "no shard starts there", "shard 2")
	wantError(t, admin.Merge(ctx, ""), client.ErrInvalid, "empty")
	wantError(t, admin.Merge(ctx, strings.Repeat("k", 4097)), client.ErrTooLarge)

	keys := []string{"\x00", "l" + strings.Repeat("\xff", 4095), "m", "m\x00", "\xff"}
	expect.NoError(t, admin.Split(ctx, keys...))
	for _, i := range []int{3, 2, 0, 1, 0} {
		expect.NoError(t, admin.Merge(ctx, keys[i]))
		wantError(t, admin.Merge(ctx, keys[i]), client.ErrInvalid, "no shard starts there")
		keys = slices.Delete(keys, i, i+1)
		wantStarts(ctx, t, admin, append([]string{""}, keys...)...)
	}
}

func TestOperatorsMergeAtOnceUnderWrites(t *testing.T) {
	short.Skip(t)
	ctx, c := start(t)
	admin := c.Admin()
	keys := []string{"g", "m", "t"}
	for _, key := range keys {
		reshape(ctx, t, admin, key)
	}
	var operators sync.WaitGroup
	for _, key := range slices.Concat(keys, keys) {
		operators.Go(func() {
			// The second at a key may come too late to see the boundary.
			if err := admin.Merge(ctx, key); err != nil && !errors.Is(err, client.ErrInvalid) {
				t.Error(err)
			}
		})
		operators.Go(func() {
			for range 50 {
				if _, err := c.Add(ctx, key, 1); err != nil {
					t.Error(err)
				}
			}
		})
	}
	operators.Wait()
	wantStarts(ctx, t, admin, "")
	for _, key := range keys {
		wantValue(ctx, t, c, key, "100")
	}
}
