package meta

import (
	"bytes"
	"fmt"
	"slices"
	"sort"
	"strings"

	"github.com/shardd/shardd/api"
)

// Range is the keys from Start up to, but without, End. An empty End is unbounded.
type Range struct{ Start, End string }

// Prefix is the range of the keys that begin with p.
func Prefix(p string) Range {
	end := []byte(p)
	for len(end) > 0 && end[len(end)-1] == 0xff {
		end = end[:len(end)-1]
	}
	if len(end) > 0 {
		end[len(end)-1]++
	}
	return Range{Start: p, End: string(end)}
}

// Only is the range that holds one key.
func Only(key string) Range { return Range{Start: key, End: key + "\x00"} }

// Separator is the shortest boundary that leaves below on its left and above, which is the higher key, on its right.
// It is a prefix of above, so a boundary gives away as little of a key as it can.
func Separator(below, above string) string {
	shared := 0
	for shared < len(below) && below[shared] == above[shared] {
		shared++
	}
	return above[:shared+1]
}

// GroupLength is how much of a key ends with the first delimiter after its prefix, or 0 if there is none.
func GroupLength(key []byte, prefixLength int, delimiter []byte) int {
	if len(delimiter) > 0 && prefixLength < len(key) {
		if i := bytes.Index(key[prefixLength:], delimiter); i >= 0 {
			return prefixLength + i + len(delimiter)
		}
	}
	return 0
}

// RangeFrom is the reverse of Range.Proto.
func RangeFrom(span *api.Span) Range {
	return Range{Start: string(span.GetStart()), End: string(span.GetEnd())}
}

// Proto is the range as it is sent and stored.
func (r Range) Proto() *api.Span { return &api.Span{Start: []byte(r.Start), End: []byte(r.End)} }

// Contains reports whether key lies in the range.
func (r Range) Contains(key string) bool { return key >= r.Start && r.endsAbove(key) }

// ContainsBelow reports whether the keys just below end lie in the range. An empty end is the end of the key space.
func (r Range) ContainsBelow(end string) bool {
	if end == "" {
		return r.End == ""
	}
	return end > r.Start && (r.End == "" || end <= r.End)
}

// Covers reports whether all of other lies in the range.
func (r Range) Covers(other Range) bool { return r.Contains(other.Start) && r.ContainsBelow(other.End) }

// Overlaps reports whether the two ranges, neither empty, share a key.
func (r Range) Overlaps(other Range) bool {
	return r.endsAbove(other.Start) && other.endsAbove(r.Start)
}

// Empty reports whether the range holds no key.
func (r Range) Empty() bool { return !r.endsAbove(r.Start) }

// Intersect is the keys that lie in both ranges.
func (r Range) Intersect(other Range) Range {
	r.Start = max(r.Start, other.Start)
	if other.End != "" && r.endsAbove(other.End) {
		r.End = other.End
	}
	return r
}

// Past is the part of the range that lies after other, or in reverse before other: what is left for a scan that has
// gone through other. The result may be empty.
func (r Range) Past(other Range, reverse bool) Range {
	switch {
	case reverse && other.Start != "":
		return r.Intersect(Range{End: other.Start})
	case !reverse && other.End != "":
		return r.Intersect(Range{Start: other.End})
	}
	return Range{Start: "\x00", End: "\x00"}
}

// Edge is the bound at which a scan of the range begins: Start, or in reverse End.
func (r Range) Edge(reverse bool) string {
	if reverse {
		return r.End
	}
	return r.Start
}

// Hull is the smallest range that covers both.
func (r Range) Hull(other Range) Range {
	both := Range{Start: min(r.Start, other.Start)}
	if r.End != "" && other.End != "" {
		both.End = max(r.End, other.End)
	}
	return both
}

// Union gives the keys of some ranges as the fewest ranges, in order.
func Union(ranges []Range) (union []Range) {
	for _, r := range slices.SortedFunc(slices.Values(ranges), func(a, b Range) int { return strings.Compare(a.Start, b.Start) }) {
		switch last := len(union) - 1; {
		case r.Empty():
		case last >= 0 && (union[last].End == r.Start || union[last].Overlaps(r)):
			union[last] = union[last].Hull(r)
		default:
			union = append(union, r)
		}
	}
	return union
}

// Gaps lists the keys that none of the ranges holds. The ranges are in key order and do not overlap.
func Gaps(ranges []Range) (missing []Range) {
	covered := ""
	for _, r := range ranges {
		if r.Start > covered {
			missing = append(missing, Range{Start: covered, End: r.Start})
		}
		covered = r.End
	}
	if len(ranges) == 0 || covered != "" {
		missing = append(missing, Range{Start: covered})
	}
	return missing
}

// AnyContains reports whether one of some ranges holds key. The ranges ascend and do not overlap.
func AnyContains(ranges []Range, key string) bool {
	above := sort.Search(len(ranges), func(i int) bool { return ranges[i].Start > key })
	return above > 0 && ranges[above-1].Contains(key)
}

// Spans is Range.Proto for a list.
func Spans(ranges []Range) []*api.Span {
	spans := make([]*api.Span, len(ranges))
	for i, r := range ranges {
		spans[i] = r.Proto()
	}
	return spans
}

// Ranges is the reverse of Spans.
func Ranges(spans []*api.Span) []Range {
	ranges := make([]Range, len(spans))
	for i, span := range spans {
		ranges[i] = RangeFrom(span)
	}
	return ranges
}

func (r Range) endsAbove(key string) bool { return r.End == "" || key < r.End }

func (r Range) String() string { return fmt.Sprintf("[%q, %q)", r.Start, r.End) }

// lastKey is the highest key that can be stored.
var lastKey = strings.Repeat("\xff", MaxKeyBytes)

// Words names the range in a message.
func (r Range) Words() string {
	if r.End > lastKey {
		r.End = ""
	}
	switch {
	case r == Range{}:
		return "all keys"
	case r == Only(r.Start):
		return fmt.Sprintf("the key %.100q", r.Start)
	case r == Prefix(r.Start):
		return fmt.Sprintf("the keys under %.100q", r.Start)
	case r.End == "":
		return fmt.Sprintf("the keys from %.100q on", r.Start)
	}
	return fmt.Sprintf("the keys from %.100q to %.100q", r.Start, r.End)
}
