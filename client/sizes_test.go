package client_test

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/test/expect"
	"github.com/shardd/shardd/shardtest"
)

func sizesOf(ctx context.Context, t testing.TB, c *client.Client, prefix, delimiter string) (sizes []client.GroupSize) {
	for size, err := range c.Sizes(ctx, prefix, delimiter) {
		if err != nil {
			t.Fatal(err)
		}
		sizes = append(sizes, size)
	}
	return sizes
}

// modelSizes is what Sizes promises for some keys with the lengths of their values.
func modelSizes(stored map[string]int, prefix, delimiter string) (sizes []client.GroupSize) {
	groups := map[string]client.GroupSize{}
	for key, length := range stored {
		rest, under := strings.CutPrefix(key, prefix)
		if !under {
			continue
		}
		name := prefix
		if head, _, grouped := strings.Cut(rest, delimiter); grouped && delimiter != "" {
			name += head + delimiter
		}
		groups[name] = client.GroupSize{Prefix: name, Keys: groups[name].Keys + 1, Bytes: groups[name].Bytes + int64(len(key)+length)}
	}
	for _, name := range slices.Sorted(maps.Keys(groups)) {
		sizes = append(sizes, groups[name])
	}
	if len(sizes) > 0 && sizes[0].Prefix == prefix {
		sizes = append(sizes[1:], sizes[0])
	}
	return sizes
}

func importKeys(ctx context.Context, t testing.TB, c *client.Client, count int, row func(i int) client.KV) {
	_, err := c.Admin().Import(ctx, func(yield func(client.KV, error) bool) {
		for i := range count {
			if !yield(row(i), nil) {
				return
			}
		}
	}, nil)
	if err != nil {
		t.Fatal(err)
	}
}

func TestSizesMatchAModel(t *testing.T) {
	ctx, c := start(t)
	random, stored := rand.New(rand.NewPCG(1, 2)), map[string]int{}
	word := func(most int) string {
		letters := make([]byte, 1+random.IntN(most))
		for i := range letters {
			letters[i] = "ab/:\xff"[random.IntN(5)]
		}
		return string(letters)
	}
	check := func(prefix, delimiter string) {
		t.Helper()
		if got, want := sizesOf(ctx, t, c, prefix, delimiter), modelSizes(stored, prefix, delimiter); !slices.Equal(got, want) {
			t.Fatalf("under %q by %q there are %d groups, want %d:\n%.500s\n%.500s", prefix, delimiter, len(got), len(want), fmt.Sprint(got), fmt.Sprint(want))
		}
	}
	check("", "/")
	for range 4 {
		for range 40 {
			key, length := word(4), random.IntN(50)
			if _, present := stored[key]; present && length < 25 {
				expect.NoError(t, errorOf(c.Delete(ctx, key)))
				delete(stored, key)
			} else {
				expect.NoError(t, errorOf(c.Put(ctx, key, make([]byte, length))))
				stored[key] = length
			}
		}
		expect.NoError(t, c.Admin().Split(ctx, word(4), word(4), word(3), word(3), word(2)))
		for _, delimiter := range []string{"", "/", ":", "a/", "\xff"} {
			for _, prefix := range []string{"", word(1), word(2), "\xff"} {
				check(prefix, delimiter)
			}
		}
	}

	// These take several pages of a shard, and have more groups than a shard gathers ahead of its turn.
	importKeys(ctx, t, c, 40_000, func(i int) client.KV {
		key := fmt.Sprintf("many/%05d/%d", i/3, i%3)
		stored[key] = 0
		return client.KV{Key: key}
	})
	expect.NoError(t, c.Admin().Split(ctx, "many/00100/1"))
	check("many/", "/")
	check("", "/")
	for range c.Sizes(ctx, "many/", "/") {
		break // The shards that were asked ahead must not be waited for.
	}
}

var sizesKeys = flag.Int("keys", 1_000_000, "how many keys BenchmarkSizes stores")

// BenchmarkSizes is shardctl du over keys with values of 100 bytes, in 100 groups.
func BenchmarkSizes(b *testing.B) {
	c, value := shardtest.Start(b).Client, make([]byte, 100)
	perGroup := max(1, *sizesKeys/100)
	importKeys(b.Context(), b, c, *sizesKeys, func(i int) client.KV {
		return client.KV{Key: fmt.Sprintf("tenant%03d/%010d", i/perGroup, i), Value: value}
	})
	for b.Loop() {
		var keys int64
		for _, size := range sizesOf(b.Context(), b, c, "", "/") {
			keys += size.Keys
		}
		if keys != int64(*sizesKeys) {
			b.Fatalf("counted %d keys of %d", keys, *sizesKeys)
		}
	}
	b.ReportMetric(float64(*sizesKeys)*float64(b.N)/b.Elapsed().Seconds(), "keys/s")
}
