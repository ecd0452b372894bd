package wire

import (
	"slices"
	"sort"

	"github.com/shardd/shardd/internal/meta"
)

// Wants reports whether a version above the filter's revision is one that it asks for.
func (s *VersionFilter) Wants(key []byte, revision meta.Revision, link meta.Link) bool {
	if s.Everything {
		return true
	}
	tie, linked := link.Read(key)
	if !linked {
		return false
	}
	if _, found := slices.BinarySearch(s.Attempts, uint64(tie.Attempt)); found {
		return true
	}
	if _, found := slices.BinarySearch(s.Revisions, int64(revision)); found && tie.Attempt == 0 {
		return true
	}
	return len(Gaps(s.Gaps).Lacking(tie.Next, revision)) > 0 || Gaps(s.Gaps).Holding(key, revision) != nil
}

// Gaps is the ranges that may have lost writes in a disaster. They ascend, and do not overlap.
type Gaps []*Gap

// Lacking lists the gaps that overlap some keys, and may lack a write at a revision.
func (g Gaps) Lacking(keys meta.Range, revision meta.Revision) (lacking Gaps) {
	first := sort.Search(len(g), func(i int) bool { return len(g[i].Keys.End) == 0 || string(g[i].Keys.End) > keys.Start })
	for _, gap := range g[first:] {
		if !meta.RangeFrom(gap.Keys).Overlaps(keys) {
			break
		}
		if meta.Revision(gap.After) < revision {
			lacking = append(lacking, gap)
		}
	}
	return lacking
}

// Holding is the gap that holds a key and may lack a write at a revision, or nil.
func (g Gaps) Holding(key []byte, revision meta.Revision) *Gap {
	if lacking := g.Lacking(meta.Only(string(key)), revision); len(lacking) > 0 {
		return lacking[0]
	}
	return nil
}
