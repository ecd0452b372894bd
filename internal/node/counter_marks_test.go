package node

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

func TestCounterMarksStayBoundedAndErrOnlyALittleAndOnlyEarly(t *testing.T) {
	const step, count = 20 * time.Millisecond, 200_000
	momentOf := func(revision meta.Revision) meta.Revision {
		return meta.Revision(1).Add(time.Duration(revision) * step)
	}
	var marks counterMarks
	for revision := meta.Revision(1); revision <= count; revision++ {
		marks.note(momentOf(revision), revision)
	}
	if len(marks) > maxCounterMarks {
		t.Fatalf("there are %d marks", len(marks))
	}
	for want := meta.Revision(count / 100); want <= count; want += 7 {
		slack := (count-want)/markShare + 1
		if got := marks.revisionAt(momentOf(want)); got > want || got < want-slack {
			t.Fatalf("at the moment of revision %d it gives %d", want, got)
		}
		if got := marks.momentOf(want); got < momentOf(want) || got > momentOf(want+slack) {
			t.Fatalf("revision %d was at %d, and is said to be at %d", want, momentOf(want), got)
		}
	}
	if early, late := marks.revisionAt(1), marks.momentOf(count+1); early != firstRevision || late != 0 {
		t.Errorf("outside the marks it gives revision %d and moment %d", early, late)
	}
	if early := marks[1:].revisionAt(1); early != 0 {
		t.Errorf("a node that joined later gives revision %d for the time before", early)
	}
}

func TestATimeFindsItsRevisionOfAnEtcdClusterAfterARestart(t *testing.T) {
	r := newEtcdRig(t)
	times := map[int64]meta.Time{int64(firstRevision): r.node.Time().Add(-time.Hour)}
	for range 3 {
		revision := r.put("k", "v")
		r.wait(time.Second)
		times[revision] = r.node.Time()
		r.wait(time.Second)
	}
	r.wait(saveMarksEvery)
	r.node = Open(r.store, Config{Limits: LimitsFor(64 << 20), Rand: rand.New(rand.NewPCG(2, 0))}, r.now)
	r.wait(2 * time.Second)
	for want, at := range times {
		if got := r.node.RevisionAt(&api.RevisionAtRequest{Time: new(int64(at))}); got.Revision != want {
			t.Errorf("the time of revision %d gives %v", want, got)
		}
	}
}
