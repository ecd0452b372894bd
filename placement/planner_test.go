package placement

import (
	"fmt"
	"strings"
	"testing"

	"github.com/shardd/shardd/internal/meta"
)

func TestPlannerKeepsTheNewestReportOfEachKey(t *testing.T) {
	report := func(id meta.ShardID, start, end string, generation meta.Generation, term uint64) Shard {
		return Shard{Descriptor: meta.Descriptor{ID: id, Range: meta.Range{Start: start, End: end}, Generation: generation}, Term: term}
	}
	system, whole := report(1, "", "", 9, 1), report(2, "", "", 1, 5)
	left, middle, right := report(2, "", "g", 2, 5), report(3, "g", "m", 2, 1), report(4, "m", "", 2, 1)
	merged := report(2, "", "m", 3, 5)

	for _, c := range []struct {
		name     string
		reports  []Shard
		want     string // id/generation/term
		complete bool
	}{
		{"nothing", []Shard{system}, "", false},
		{"no system shard", []Shard{whole}, "2/1/5", false},
		{"the system shard overlaps nothing", []Shard{whole, system, whole}, "2/1/5", true},
		{"a later term wins", []Shard{report(2, "", "", 1, 6), whole}, "2/1/6", false},
		{"a later generation outranks a term", []Shard{report(2, "", "", 2, 1), whole}, "2/2/1", false},
		{"a child evicts its parent", []Shard{system, whole, middle}, "3/2/1", false},
		{"a late parent is dropped", []Shard{system, right, whole}, "4/2/1", false},
		{"gap at the end", []Shard{system, left, middle}, "2/2/5 3/2/1", false},
		{"gap in the middle", []Shard{system, left, right}, "2/2/5 4/2/1", false},
		{"a whole split", []Shard{system, whole, right, left, middle, left}, "2/2/5 3/2/1 4/2/1", true},
		{"a merge evicts both sides for good", []Shard{system, left, middle, right, merged, middle, left}, "2/3/5 4/2/1", true},
	} {
		t.Run(c.name, func(t *testing.T) {
			p := NewPlanner()
			for _, r := range c.reports {
				p.Learn(r)
			}
			var got []string
			for r := range p.byRange.All() {
				got = append(got, fmt.Sprintf("%d/%d/%d", r.ID, r.Generation, r.Term))
			}
			if got := strings.Join(got, " "); got != c.want || p.knowsEveryKey() != c.complete {
				t.Errorf("got %q, complete %v; want %q, %v", got, p.knowsEveryKey(), c.want, c.complete)
			}
		})
	}
}
