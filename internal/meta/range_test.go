package meta

import (
	"slices"
	"strings"
	"testing"
)

func TestABoundPastEveryKeyIsWordedAsNoBound(t *testing.T) {
	past := strings.Repeat("\xff", MaxKeyBytes+1)
	for keys, want := range map[Range]string{
		{End: past}:             "all keys",
		{Start: "m", End: past}: `the keys from "m" on`,
		{Start: "a", End: "m"}:  `the keys from "a" to "m"`,
	} {
		if got := keys.Words(); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

// sampleKeys has each bound of sampleRanges, and a key between each two.
var sampleKeys = []string{"", "0", "a", "aa", "b", "bb", "c", "cc", "d", "dd"}

// sampleRanges lists every range over a few bounds, the empty and the unbounded included.
func sampleRanges() (ranges []Range) {
	bounds := []string{"", "a", "b", "c", "d"}
	for _, start := range bounds {
		for _, end := range bounds {
			ranges = append(ranges, Range{Start: start, End: end})
		}
	}
	return ranges
}

func TestRangeOperationsHoldExactlyTheRightKeys(t *testing.T) {
	for _, a := range sampleRanges() {
		for _, b := range slices.DeleteFunc(sampleRanges(), Range.Empty) {
			for i, key := range sampleKeys[1:] {
				either := func(key string) bool { return a.Contains(key) || b.Contains(key) }
				between := slices.ContainsFunc(sampleKeys[:i+2], either) && slices.ContainsFunc(sampleKeys[i+1:], either)
				for name, agrees := range map[string]bool{
					"Intersect":    a.Intersect(b).Contains(key) == (a.Contains(key) && b.Contains(key)),
					"Hull":         a.Empty() || a.Hull(b).Contains(key) == between,
					"Past":         a.Past(b, false).Contains(key) == (a.Contains(key) && b.End != "" && key >= b.End),
					"reverse Past": a.Past(b, true).Contains(key) == (a.Contains(key) && key < b.Start),
					"Union":        AnyContains(Union([]Range{a, b}), key) == either(key),
				} {
					if !agrees {
						t.Errorf("%s of %v and %v is wrong about %q", name, a, b, key)
					}
				}
			}
		}
	}
}

func TestUnionGivesTheFewestRangesInOrder(t *testing.T) {
	got := Union([]Range{{Start: "x"}, {"c", "d"}, {"m", "m"}, {"a", "c"}, {"y", "z"}, {"f", "h"}, {"g", "i"}})
	if want := []Range{{"a", "d"}, {"f", "i"}, {Start: "x"}}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
