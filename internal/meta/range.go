package meta

import "fmt"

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

func (r Range) endsAbove(key string) bool { return r.End == "" || key < r.End }

func (r Range) String() string { return fmt.Sprintf("[%q, %q)", r.Start, r.End) }
