package backup

import (
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"
	"slices"
	"sort"
	"strings"
	"testing"

	"github.com/shardd/shardd/internal/meta"
)

// rowsOf yields a row for each "key=value", and an error for any other text.
func rowsOf(pairs ...string) iter.Seq2[meta.Row, error] {
	return func(yield func(meta.Row, error) bool) {
		for _, pair := range pairs {
			var err error
			key, value, found := strings.Cut(pair, "=")
			if !found {
				err = errors.New(pair)
			}
			if !yield(meta.Row{Key: []byte(key), Value: []byte(value)}, err) {
				return
			}
		}
	}
}

func TestBatchesAreSortedAndAKeysLastRowWins(t *testing.T) {
	const threeRows = 18
	var got []string
	for batch, err := range Batches(rowsOf("b=1", "a=2", "b=3", "a=4", "broken", "c=5"), threeRows) {
		for row := range batch.Rows.All() {
			got = append(got, fmt.Sprintf("%s=%s", row.Key, row.Value))
		}
		got = append(got, fmt.Sprintf("(%d replaced, %v)", batch.Replaced, err))
	}
	if got, want := strings.Join(got, " "), "a=2 b=3 (1 replaced, <nil>) a=4 (0 replaced, <nil>) (0 replaced, broken)"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestLayoutKeepsShardsNearTheirSize(t *testing.T) {
	const keys, batchKeys, target = 4000, 100, 6 << 10
	shuffled := rand.New(rand.NewPCG(1, 2)).Perm(keys)
	for name, order := range map[string]func(int) int{
		"ascending":  func(i int) int { return i },
		"descending": func(i int) int { return keys - i },
		"shuffled":   func(i int) int { return shuffled[i] },
	} {
		var input []string
		for i := range keys {
			input = append(input, fmt.Sprintf("%06d=0123456789", order(i)))
		}
		starts := []string{"", "000600"}
		layout, all := NewLayout(starts, target), meta.Rows{}
		for batch := range Batches(rowsOf(input...), batchKeys*20) {
			starts, all = append(starts, layout.Add(batch.Rows)...), append(all, batch.Rows...)
		}
		slices.Sort(starts)
		sizes := make([]int, len(starts))
		for row := range all.All() {
			sizes[sort.SearchStrings(starts, string(row.Key)+"\x00")-1] += len(all) / keys
		}
		if slices.Max(sizes) > 2*target || len(starts) > 3*len(all)/target {
			t.Errorf("%s keys make shards of %v bytes", name, sizes)
		}
	}
}
