package router

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/shardd/shardd/internal/meta"
)

const letters = "abcdefghijklmnop"

// history splits, merges and moves shards at random. It returns every descriptor that there was, and the final ones.
func history(random *rand.Rand) (all, final []meta.Descriptor) {
	final = []meta.Descriptor{describe(2, "", "", 1)}
	for id := meta.ShardID(3); id < 40; id++ {
		all = append(all, final...)
		i := random.IntN(len(final))
		shard := &final[i]
		shard.Generation++
		switch key := string(letters[random.IntN(len(letters))]); {
		case shard.Range.Contains(key) && key != shard.Range.Start:
			right := describe(id, key, shard.Range.End, shard.Generation)
			shard.Range.End = key
			final = slices.Insert(final, i+1, right)
		case i+1 < len(final) && random.IntN(4) == 0:
			shard.Range.End, shard.Generation = final[i+1].Range.End, max(shard.Generation, final[i+1].Generation+1)
			final = slices.Delete(final, i+1, i+2)
		}
	}
	return append(all, final...), final
}

func TestMapConvergesWhateverTheOrderOfReports(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		all, final := history(random)
		random.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
		var m routeMap
		for _, shard := range all {
			_, evicted := m.insert(shard)
			for _, old := range evicted {
				if old.shard.Generation >= shard.Generation || !old.shard.Range.Overlaps(shard.Range) {
					t.Fatalf("seed %d: %+v evicted %+v", seed, shard, old.shard)
				}
			}
			checkLookups(t, seed, &m)
		}
		matches := func(r *route, want meta.Descriptor) bool {
			return r.shard.ID == want.ID && r.shard.Range == want.Range && r.shard.Generation == want.Generation
		}
		if !slices.EqualFunc(m.users.Overlapping(meta.Range{}), final, matches) {
			t.Fatalf("seed %d: the map does not end as %+v", seed, final)
		}
	}
}

// checkLookups compares the map's answers with those of a linear search, which also finds any overlap.
func checkLookups(t *testing.T, seed uint64, m *routeMap) {
	keys := []string{""}
	for _, letter := range letters {
		keys = append(keys, string(letter), string(letter)+"\x00")
	}
	routes := m.users.Overlapping(meta.Range{})
	for _, key := range keys {
		for _, below := range []bool{false, true} {
			var want *route
			for _, r := range routes {
				if below && r.shard.Range.ContainsBelow(key) || !below && r.shard.Range.Contains(key) {
					if want != nil {
						t.Fatalf("seed %d: %v overlaps %v", seed, want.shard.Range, r.shard.Range)
					}
					want = r
				}
			}
			if got := m.find(position{key: key, below: below}); got != want {
				t.Fatalf("seed %d: find(%q, below %v) = %v, want %v", seed, key, below, got, want)
			}
		}
	}
}
