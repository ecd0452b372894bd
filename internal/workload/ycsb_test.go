package workload

import (
	"math"
	"math/rand/v2"
	"testing"
	"testing/synctest"
)

func TestEachKindMakesItsMixOfCalls(t *testing.T) {
	// Of a hundred calls. A read-modify-write is one call, with a get and a put.
	for kind, want := range map[Kind]struct{ gets, puts, inserts float64 }{
		YCSBA: {50, 50, 0}, YCSBB: {95, 5, 0}, YCSBC: {100, 0, 0}, YCSBD: {95, 5, 5}, YCSBE: {0, 5, 5}, YCSBF: {100, 50, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			w, store := loaded(t, kind)
			w.Duration *= 2
			got := w.Run(t.Context(), store)
			near := func(count int, percent float64) bool { // by six standard deviations
				return math.Abs(100*float64(count)/float64(got.Calls)-percent) <= 6*math.Sqrt(percent*(100-percent)/float64(got.Calls))
			}
			if got.Errors > 0 || !near(store.gets, want.gets) || !near(store.puts, want.puts) || !near(got.Inserted, want.inserts) {
				t.Errorf("%s made %d gets and %d puts in %+v, want %+v", kind, store.gets, store.puts, got, want)
			}
			w.Data.Keys += got.Inserted
			if err := w.Data.Verify(t.Context(), store, 1); err != nil || len(store.values) != w.Data.Keys {
				t.Errorf("%s left %d keys, and owns up to %d: %v", kind, len(store.values), w.Data.Keys, err)
			}
		})
	}
}

func TestRanksFollowZipfsLaw(t *testing.T) {
	const ranks, draws = 200_000, 50_000
	z, random := newZipf(ranks), rand.NewPCG(1, 2)
	weights := make([]float64, ranks+1)
	for rank := 1; rank <= ranks; rank++ {
		weights[rank] = weights[rank-1] + math.Pow(float64(rank), -skew)
	}
	for _, top := range []int{1, 2, 100, 10_000, ranks} {
		hits := 0.0
		for range draws {
			if z.rank(random.Uint64()) < top {
				hits++
			}
		}
		if got, want := hits/draws, weights[top]/weights[ranks]; math.Abs(got-want) > 0.02 {
			t.Errorf("the first %d ranks got %.3f of the draws, want %.3f", top, got, want)
		}
	}
}

func TestDistributionsChooseAmongTheKeysThatAreThere(t *testing.T) {
	for _, keys := range []int{1, 2, 3, 1000} {
		for _, distribution := range Distributions {
			w := Workload{Kind: Get, Distribution: distribution, Data: Dataset{Keys: keys}, Callers: 1}
			c, p, hits := newCaller(0, nil, w.Data, newLatencies()), w.plan(), make([]int, keys)
			for range 5 * keys {
				hits[c.choose(p)]++
			}
			if first, last := hits[0], hits[keys-1]; distribution == Sequential && (first != 5 || last != 5) ||
				distribution == Latest && keys == 1000 && last < first+100 {
				t.Errorf("%s chose the first of %d keys %d times, and the last %d", distribution, keys, first, last)
			}
		}
	}
}

func TestLoadMissingWritesOnlyTheGaps(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, store := loaded(t, Put)
		delete(store.values, w.Data.Key(7))
		if err := w.LoadMissing(t.Context(), store); err != nil || store.puts != 1 || len(store.values) != w.Data.Keys {
			t.Errorf("got %v after %d puts, with %d keys there", err, store.puts, len(store.values))
		}
	})
}
