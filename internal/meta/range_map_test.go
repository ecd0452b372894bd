package meta

import (
	"slices"
	"testing"
)

func mapOf(ranges ...Range) *RangeMap[Range] {
	m := &RangeMap[Range]{}
	for _, r := range ranges {
		m.Set(r)
	}
	return m
}

func TestRangeMapLookupsAgreeWithASearchOfEveryValue(t *testing.T) {
	for _, values := range [][]Range{nil, {{End: "b"}, {"b", "c"}, {Start: "d"}}, {{"a", "c"}}, {{"b", "c"}, {"c", "d"}}} {
		m := mapOf(values...)
		where := func(keep func(Range) bool) []Range {
			return slices.DeleteFunc(slices.Clone(values), func(r Range) bool { return !keep(r) })
		}
		only := func(keep func(Range) bool) Range { return append(where(keep), Range{})[0] }
		for _, key := range sampleKeys {
			below := where(func(r Range) bool { return key == "" || r.Start < key })
			slices.Reverse(below)
			for name, agrees := range map[string]bool{
				"Find":       m.Find(key) == only(func(r Range) bool { return r.Contains(key) }),
				"FindBelow":  m.FindBelow(key) == only(func(r Range) bool { return r.ContainsBelow(key) }),
				"StartingAt": m.StartingAt(key) == only(func(r Range) bool { return r.Start == key }),
				"From":       slices.Equal(slices.Collect(m.From(key)), where(func(r Range) bool { return r.endsAbove(key) })),
				"Below":      slices.Equal(slices.Collect(m.Below(key)), below),
			} {
				if !agrees {
					t.Errorf("%s(%q) is wrong in %v", name, key, values)
				}
			}
		}
		for _, keys := range sampleRanges() {
			if got := m.Overlapping(keys); !keys.Empty() && !slices.Equal(got, where(keys.Overlaps)) {
				t.Errorf("%v overlaps %v of %v", keys, got, values)
			}
		}
	}
}

func TestRangeMapEvictsAllOverlappingValuesOrNone(t *testing.T) {
	m := mapOf(Range{End: "b"}, Range{"b", "c"}, Range{Start: "c"})
	if _, ok := m.Evict(Range{"a", "c"}, func(r Range) bool { return r.Start == "" }); ok || !m.Complete() {
		t.Fatalf("a newer value did not prevent the eviction: %v", slices.Collect(m.All()))
	}
	evicted, ok := m.Evict(Range{"a", "c"}, func(Range) bool { return true })
	if !ok || !slices.Equal(evicted, []Range{{End: "b"}, {"b", "c"}}) || m.Len() != 1 {
		t.Errorf("evicted %v, and left %v", evicted, slices.Collect(m.All()))
	}
}

func TestRangeMapWithAGapIsNotComplete(t *testing.T) {
	for _, values := range [][]Range{nil, {{Start: "a"}}, {{End: "a"}}, {{End: "a"}, {Start: "b"}}} {
		if mapOf(values...).Complete() {
			t.Errorf("%v is complete", values)
		}
	}
}

func TestRangeMapFindsWithoutAllocating(t *testing.T) {
	m := mapOf(Range{End: "b"}, Range{Start: "b"})
	if allocations := testing.AllocsPerRun(10, func() { m.Find("c") }); allocations > 0 {
		t.Errorf("%v allocations", allocations)
	}
}
