package client_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/test/expect"
	"github.com/shardd/shardd/internal/test/short"
	"github.com/shardd/shardd/shardtest"
)

// binaryKeys is every key of up to three bytes that an encoding might get wrong, in order.
func binaryKeys() []string {
	keys := []string{""}
	for i := 0; len(keys[i]) < 3; i++ {
		for _, b := range []string{"\x00", "\x01", "a", "\xfe", "\xff"} {
			keys = append(keys, keys[i]+b)
		}
	}
	slices.Sort(keys)
	return keys[1:]
}

// fill stores each key as its own value.
func fill(ctx context.Context, t testing.TB, c *client.Client, keys []string) {
	var puts errgroup.Group
	for _, key := range keys {
		puts.Go(func() error { return errorOf(c.Put(ctx, key, []byte(key))) })
	}
	expect.NoError(t, puts.Wait())
}

func TestScansOverManyShardsMatchASortedList(t *testing.T) {
	short.Skip(t)
	ctx, cluster := hangGuard(t), shardtest.Start(t)
	random := rand.New(rand.NewPCG(1, 1))
	bounds := binaryKeys()
	some := func(in int) []string {
		return slices.DeleteFunc(slices.Clone(bounds), func(string) bool { return random.IntN(in) != 0 })
	}
	stored := some(2)
	stale := dial(ctx, t, cluster.Endpoints[0])
	fill(ctx, t, stale, stored)
	expect.NoError(t, cluster.Client.Admin().Split(ctx, some(3)...))

	for i := range 200 {
		c, r := stale, client.Range{Start: bounds[random.IntN(len(bounds))], End: bounds[random.IntN(len(bounds))]}
		switch i % 5 {
		case 0:
			r.Start = ""
		case 1:
			r.End = ""
		case 2:
			r = client.Prefix(r.Start[:1+random.IntN(len(r.Start))])
		}
		if i%21 == 0 {
			c = dial(ctx, t, cluster.Endpoints[0])
		}
		checkScan(ctx, t, c, stored, r, random.IntN(2)*random.IntN(12), random.IntN(2) == 0, random.IntN(2) == 0)
	}
}

func checkScan(ctx context.Context, t *testing.T, c *client.Client, stored []string, r client.Range, limit int, reverse, keysOnly bool) {
	want := slices.DeleteFunc(slices.Clone(stored), func(key string) bool { return key < r.Start || r.End != "" && key >= r.End })
	opts := []client.ReadOption{client.Limit(limit)}
	if reverse {
		slices.Reverse(want)
		opts = append(opts, client.Reverse())
	}
	if keysOnly {
		opts = append(opts, client.KeysOnly())
	}
	if limit > 0 {
		want = want[:min(limit, len(want))]
	}
	rows, err := collect(ctx, c, r, opts...)
	expect.NoError(t, err)
	matches := func(row client.KV, key string) bool {
		return row.Key == key && row.Revision > 0 && (keysOnly && len(row.Value) == 0 || !keysOnly && string(row.Value) == key)
	}
	if !slices.EqualFunc(rows, want, matches) {
		t.Fatalf("%q, limit %d, reverse %v, keys only %v:\ngot  %#v\nwant %q", r, limit, reverse, keysOnly, rows, want)
	}
}

func TestScanKeepsItsSnapshotThroughWritesAndSplits(t *testing.T) {
	ctx, c := start(t)
	keys := []string{"a", "b", "c", "d", "e", "f"}
	fill(ctx, t, c, keys)
	expect.NoError(t, c.Admin().Split(ctx, "b", "c", "d"))
	var seen []string
	for kv, err := range c.Scan(ctx, client.Range{}) {
		expect.NoError(t, err)
		if seen = append(seen, string(kv.Value)); len(seen) == 1 {
			expect.NoError(t, errorOf(c.Put(ctx, "d", []byte("changed"))))
			expect.NoError(t, errorOf(c.Delete(ctx, "e")))
			expect.NoError(t, c.Admin().Split(ctx, "f"))
			expect.NoError(t, errorOf(c.Put(ctx, "g", nil)))
		}
	}
	same(t, "values", fmt.Sprint(seen), fmt.Sprint(keys))
}

func TestScanHoldsEveryAcknowledgedWriteAndNoGap(t *testing.T) {
	short.Skip(t)
	ctx, cluster := hangGuard(t), shardtest.Start(t)
	writer, reader := cluster.Client, dial(ctx, t, cluster.Endpoints...)
	expect.NoError(t, writer.Admin().Split(ctx, "m"))
	shard, err := writer.Admin().Locate(ctx, "m")
	expect.NoError(t, err)
	expect.NoError(t, writer.Admin().Transfer(ctx, shard.ID, follower(shard)))

	var acknowledged atomic.Int64
	var writes errgroup.Group
	done := make(chan struct{})
	writes.Go(func() error {
		defer close(done)
		for range 200 {
			if err := errors.Join(errorOf(writer.Add(ctx, "z", 1)), errorOf(writer.Add(ctx, "a", 1))); err != nil {
				return err
			}
			acknowledged.Add(1)
		}
		return nil
	})
	for {
		select {
		case <-done:
			expect.NoError(t, writes.Wait())
			return
		default:
		}
		before := acknowledged.Load()
		rows, err := collect(ctx, reader, client.Range{})
		expect.NoError(t, err)
		counts := map[string]int64{}
		for _, row := range rows {
			counts[row.Key], _ = strconv.ParseInt(string(row.Value), 10, 64)
		}
		if a, z := counts["a"], counts["z"]; a < before || z < a || z > a+1 {
			t.Fatalf("a is %d and z is %d, after %d rounds were acknowledged", a, z, before)
		}
	}
}

func TestScanEndsEarly(t *testing.T) {
	ctx, c := start(t)
	fill(ctx, t, c, []string{"a", "b", "c"})
	expect.NoError(t, c.Admin().Split(ctx, "b", "c"))
	for kv, err := range c.Scan(ctx, client.Range{}) {
		expect.NoError(t, err)
		same(t, "the first key", kv.Key, "a")
		break
	}

	cancellable, cancel := context.WithCancel(ctx)
	defer cancel()
	var last error
	for _, last = range c.Scan(cancellable, client.Range{}) {
		cancel()
	}
	wantError(t, last, client.ErrUnavailable)
	same(t, "wraps the context's error", errors.Is(last, context.Canceled), true)
}
