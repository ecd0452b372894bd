package node

import (
	"slices"
	"sort"
	"time"

	"github.com/shardd/shardd/internal/meta"
)

const (
	// maxCounterMarks bounds a node's marks. Thinning leaves at most keptCounterMarks, which is enough for weeks.
	maxCounterMarks  = 8192
	keptCounterMarks = 6144
	// Marks are joined if together they span at most one part in markShare of their age, or of a second.
	markShare = 256
)

// counterMarks records when a node heard which values of the revision counter, so that the users of an etcd cluster can name a
// revision by its time. The moments are readings of the HLC, which never fall, and which its calendar turns into times of day.
//
// A write's leader hears its revision before anyone is answered. So the highest value that any node had heard by some moment
// takes in every write acknowledged by then. The marks are in memory only, and ascend.
type counterMarks []counterMark

// counterMark says that the counter rose to a revision, in steps that were heard from one moment through another.
type counterMark struct {
	from, through meta.Revision
	revision      meta.Revision
}

// note records the counter's value at a moment.
func (marks *counterMarks) note(now, revision meta.Revision) {
	if n := len(*marks); n > 0 && (*marks)[n-1].revision == revision {
		return
	}
	if len(*marks) == maxCounterMarks {
		*marks = marks.thinned(now)
	}
	*marks = append(*marks, counterMark{from: now, through: now, revision: revision})
}

func (marks counterMarks) thinned(now meta.Revision) counterMarks {
	kept := marks[:1]
	for _, m := range marks[1:] {
		if last := &kept[len(kept)-1]; m.through.Sub(last.from) <= max(now.Sub(m.through), time.Second)/markShare {
			last.through, last.revision = m.through, m.revision
		} else {
			kept = append(kept, m)
		}
	}
	return slices.Delete(kept, 0, max(len(kept)-keptCounterMarks, 0))
}

// revisionAt gives the last value known to have been heard by a moment, or 0 if there is none.
func (marks counterMarks) revisionAt(moment meta.Revision) meta.Revision {
	later := sort.Search(len(marks), func(i int) bool { return marks[i].through > moment })
	if later == 0 {
		return 0
	}
	return marks[later-1].revision
}

// momentOf gives a moment by which the counter had reached a revision, or 0 if the marks do not span that.
func (marks counterMarks) momentOf(revision meta.Revision) meta.Revision {
	i := sort.Search(len(marks), func(i int) bool { return marks[i].revision >= revision })
	if i == len(marks) || i == 0 && marks[0].revision > revision {
		return 0
	}
	return marks[i].through
}
