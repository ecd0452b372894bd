package node

import (
	"testing"
	"time"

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
	if early, late := marks.revisionAt(1), marks.momentOf(count+1); early != 0 || late != 0 {
		t.Errorf("outside the marks it gives revision %d and moment %d", early, late)
	}
}
