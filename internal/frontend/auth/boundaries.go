package auth

import (
	"slices"
	"sort"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// A shard's boundary is a stored key, or a prefix of one. So a user is told only of the boundaries within their grants.
// No answer may depend on where another boundary lies, or the user could find it bit by bit by asking about chosen keys.

// Confine shrinks a range to the smallest one that holds all its readable keys. It denies a range that has none.
func (r *Rights) Confine(asked meta.Range) (meta.Range, error) {
	readable := slices.DeleteFunc(slices.Clone(r.readable), func(granted meta.Range) bool { return asked.Intersect(granted).Empty() })
	if len(readable) == 0 {
		return asked, r.lacks(api.Right_READ, asked)
	}
	return asked.Intersect(readable[0].Hull(readable[len(readable)-1])), nil
}

// Narrow gives a shard's range as the user may see it: a bound outside the grants is moved inwards to the nearest granted
// key. The range is never widened, so two routes that overlap are still ordered by their generations. A shard with no
// granted key is not shown.
func (r *Rights) Narrow(shard meta.Range) (keys meta.Range, shown bool) {
	first, past := r.endingAbove(shard.Start), len(r.readable)
	if shard.End != "" {
		past = sort.Search(past, func(i int) bool { return r.readable[i].Start >= shard.End })
	}
	if first >= past {
		return meta.Range{}, false
	}
	keys = shard.Intersect(r.readable[first].Hull(r.readable[past-1]))
	// The ends of the key space are no secret.
	if shard.Start == "" {
		keys.Start = ""
	}
	if shard.End == "" {
		keys.End = ""
	}
	return keys, true
}

// endingAbove is the index of the first readable range that ends above a key, or the number of ranges if none does.
func (r *Rights) endingAbove(key string) int {
	return sort.Search(len(r.readable), func(i int) bool { return r.readable[i].End == "" || r.readable[i].End > key })
}

// GapAt finds the ungranted range that holds a key or, if below is set, the keys just below it. It finds none if those
// keys are readable.
func (r *Rights) GapAt(key string, below bool) (gap meta.Range, found bool) {
	next, holds := r.endingAbove(key), meta.Range.Contains
	if below {
		next = sort.Search(len(r.readable), func(i int) bool { return r.readable[i].End == "" || key != "" && r.readable[i].End >= key })
		holds = meta.Range.ContainsBelow
	}
	if next < len(r.readable) {
		if holds(r.readable[next], key) {
			return gap, false
		}
		gap.End = r.readable[next].Start
	}
	if next > 0 {
		gap.Start = r.readable[next-1].End
	}
	return gap, true
}
