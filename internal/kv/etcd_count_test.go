package kv

import (
	"testing"

	"github.com/shardd/shardd/internal/meta"
)

func TestTheNextPageOfAListIsCountedFromTheNearestOneBefore(t *testing.T) {
	var counts recentCounts
	for _, c := range []counted{
		{meta.Range{Start: "c", End: "z"}, 5, 30}, {meta.Range{Start: "a", End: "z"}, 5, 50}, {meta.Range{Start: "e", End: "z"}, 5, 10},
		{meta.Range{Start: "d", End: "z"}, 6, 21}, {meta.Range{Start: "cc", End: "zz"}, 5, 99},
	} {
		counts.note(c)
	}
	rest := meta.Range{Start: "d", End: "z"}
	nearest, _ := counts.take(rest, 5)
	if passed, _ := nearest.passedBefore(rest); nearest.count != 30 || passed != (meta.Range{Start: "c", End: "d"}) {
		t.Errorf("it goes by %+v, and counts %v", nearest, passed)
	}
}

func TestAPageThatFollowsTheLastAsksNoShardForItsCount(t *testing.T) {
	conn := &Conn{} // It would panic at any call.
	view, rest := conn.ViewAt(5), meta.Range{Start: "d", End: "z"}
	for range 2 * maxCounted {
		view.NoteRest(rest, 7)
	}
	if count, err := view.Count(t.Context(), rest); count != 7 || err != nil || len(conn.counts.recent) != maxCounted-1 {
		t.Errorf("the count is %d (%v), with %d remembered", count, err, len(conn.counts.recent))
	}
}
