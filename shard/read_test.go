package shard

import (
	"cmp"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/shardd/shardd/api"
)

func TestGetAnswersAsManyKeysAsFit(t *testing.T) {
	r := newRig(t)
	r.send(r.put("a", strings.Repeat("x", 100)))
	r.send(r.put("b", strings.Repeat("y", 100)))
	keys := [][]byte{[]byte("a"), []byte("b"), []byte("a"), []byte("b")}
	for limit, want := range map[int]int{1: 1, 150: 2, 250: 3, 1000: 4} {
		results := r.shards[0].Get(keys, limit)
		if len(results) != want {
			t.Errorf("within %d bytes there are %d results, want %d", limit, len(results), want)
		}
		for i, got := range results {
			r.expectValue(string(keys[i]), string(got.Value))
		}
	}
}

func TestPagesOfAnySizeAddUpToTheScan(t *testing.T) {
	eachSeed(t, func(r *rig, random *rand.Rand) {
		var want []string
		for _, key := range []string{"a", "b", "b\x00", "c", "d", "e", "f", "g"} {
			r.reshuffle(random, someKey(random))
			r.send(r.put(key, key))
			if random.IntN(3) == 0 {
				r.send(r.remove(key))
			} else if key >= "b" && key < "g" {
				want = append(want, key+"="+key)
			}
		}
		revision := r.now
		r.send(r.put("c", "later"))
		r.send(r.put("cc", "later"))
		for _, reverse := range []bool{false, true} {
			for _, limit := range []int{0, 2} {
				request := &api.ScanPage{Start: []byte("b"), End: []byte("g"), Revision: int64(revision), Reverse: reverse, Limit: int64(limit)}
				got := r.scan(request, 1+random.IntN(4*rowCost))
				if wanted := want[:min(cmp.Or(limit, len(want)), len(want))]; !slices.Equal(got, wanted) {
					r.Fatalf("with limit %d (reverse: %v) the pages hold %q, want %q", limit, reverse, got, wanted)
				}
			}
			slices.Reverse(want)
		}
	})
}

func TestAShardPicksTheSnapshotOnlyForAScanThatEndsInIt(t *testing.T) {
	r := newRig(t)
	r.send(r.put("a", "1"))
	r.send(r.put("b", "2"))
	r.split("m")
	for _, c := range []struct {
		request *api.ScanPage
		rows    int
	}{
		{&api.ScanPage{End: []byte("m")}, 2},
		{&api.ScanPage{Limit: 2}, 2},
		{&api.ScanPage{Limit: 3}, 0},
		{&api.ScanPage{}, 0},
	} {
		page, err := r.shards[0].Scan(c.request, &Reading{AtLeast: r.now + 5}, 1000)
		if withheld := c.rows == 0; err != nil || len(page.Rows) != c.rows || page.Withheld != withheld || page.More != withheld || page.Revision != int64(r.now+5) {
			t.Errorf("%v gave %v, %v", c.request, page, err)
		}
	}
	for _, request := range []*api.ScanPage{{Start: []byte("m")}, {End: []byte("n"), Reverse: true}} {
		if _, err := r.shards[0].Scan(request, &Reading{}, 1000); !errors.Is(err, ErrElsewhere) {
			t.Errorf("%v, which starts in the next shard, gave %v", request, err)
		}
	}
}
