package node

import (
	"slices"
	"sort"
	"time"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node/hlc"
	"github.com/shardd/shardd/internal/wire"
)

const (
	// maxCounterMarks bounds a node's marks. Thinning leaves at most keptCounterMarks, which is enough for weeks.
	maxCounterMarks  = 8192
	keptCounterMarks = 6144
	// Marks are joined if together they span at most one part in markShare of their age, or of a second.
	markShare = 256
	// saveMarksEvery is how often new marks are stored, so that a restart forgets only the last few.
	saveMarksEvery = 10 * time.Second
)

// counterMarks records when a node heard which values of the revision counter, so that the users of an etcd cluster can name a
// revision by its time. The moments are readings of the HLC, which never fall, and which its calendar turns into times of day.
//
// A write's leader hears its revision before anyone is answered. So the highest value that any node had heard by some moment
// takes in every write acknowledged by then. The marks ascend.
type counterMarks []counterMark

// counterMark says that the counter rose to a revision, in steps that were heard from one moment through another.
type counterMark struct {
	from, through meta.Revision
	revision      meta.Revision
}

// note records the counter's value at a moment.
func (marks *counterMarks) note(now, revision meta.Revision) {
	if n := len(*marks); n > 0 && (*marks)[n-1].revision >= revision {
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
		last := &kept[len(kept)-1]
		if last.revision != firstRevision && m.through.Sub(last.from) <= max(now.Sub(m.through), time.Second)/markShare {
			last.through, last.revision = m.through, m.revision
		} else {
			kept = append(kept, m)
		}
	}
	return slices.Delete(kept, 0, max(len(kept)-keptCounterMarks, 0))
}

// revisionAt gives the last value known to have been heard by a moment, or 0 if there is none. The counter's first value
// stands for all time before it.
func (marks counterMarks) revisionAt(moment meta.Revision) meta.Revision {
	switch later := sort.Search(len(marks), func(i int) bool { return marks[i].through > moment }); {
	case later > 0:
		return marks[later-1].revision
	case len(marks) > 0 && marks[0].revision == firstRevision:
		return firstRevision
	}
	return 0
}

// momentOf gives a moment by which the counter had reached a revision, or 0 if the marks do not span that.
func (marks counterMarks) momentOf(revision meta.Revision) meta.Revision {
	i := sort.Search(len(marks), func(i int) bool { return marks[i].revision >= revision })
	if i == len(marks) || i == 0 && marks[0].revision > revision {
		return 0
	}
	return marks[i].through
}

func (marks counterMarks) proto() *wire.CounterMarks {
	p, last := &wire.CounterMarks{}, counterMark{}
	for _, m := range marks {
		p.Steps = append(p.Steps, int64(m.from-last.through), int64(m.through-m.from), int64(m.revision-last.revision))
		last = m
	}
	return p
}

func counterMarksFrom(p *wire.CounterMarks) (marks counterMarks) {
	var m counterMark
	for steps := p.GetSteps(); len(steps) >= 3; steps = steps[3:] {
		m.from = m.through + meta.Revision(steps[0])
		m.through = m.from + meta.Revision(steps[1])
		m.revision += meta.Revision(steps[2])
		marks = append(marks, m)
	}
	return marks
}

// storedMarks is a node's marks, which it keeps across restarts.
type storedMarks struct {
	counterMarks
	disk *diskWriter
	// saved is the revision of the last mark that was stored, and savedAt the elapsed time then.
	saved   meta.Revision
	savedAt time.Duration
}

// save stores the marks, if there are new ones and it is time to.
func (s *storedMarks) save(clock *hlc.Clock) {
	n := len(s.counterMarks)
	if n == 0 || s.counterMarks[n-1].revision == s.saved || clock.Elapsed() < s.savedAt+saveMarksEvery {
		return
	}
	s.saved, s.savedAt = s.counterMarks[n-1].revision, clock.Elapsed()
	s.counterMarks = s.thinned(clock.Now())
	s.disk.journal.PutCounterMarks(s.proto())
}
