package node

import (
	"testing"
	"time"

	"github.com/shardd/shardd/internal/meta"
)

func TestACompactionEndsTheHistoryEarlyButNeverPastItself(t *testing.T) {
	const history = 15 * time.Minute
	var f compactionFollower
	at := func(second int) meta.Time { return meta.Time(epoch).Add(time.Duration(second) * time.Second) }
	run := func(from, to int, compacted meta.Revision) (meta.Time, meta.Revision) {
		for second := from; second <= to; second++ {
			f.hear(counterSample{time: at(second), revision: meta.Revision(10 * second)}, compacted, history)
		}
		return f.historyStart(at(to), history)
	}
	if start, limit := run(1, 2000, 0); start != at(1100) || limit != meta.Newest || len(f.samples) > samplesPerHistory+1 {
		t.Fatalf("without a compaction the history starts at %d, below %d, with %d samples", start, limit, len(f.samples))
	}
	if start, limit := run(2001, 2001, 17000); start >= at(1700) || start < at(1690) || limit != 16999 {
		t.Fatalf("after a compaction at the 1,700th second it starts %v from that, below %d", start.Sub(at(1700)), limit)
	}
	if start, _ := run(2002, 2002, 20020); start != at(2002).Add(-compactionGrace) {
		t.Fatalf("after a compaction of everything it starts %v ago", at(2002).Sub(start))
	}
	if start, limit := run(2003, 4000, 20020); start != at(3100) || limit != meta.Newest {
		t.Fatalf("long after the last compaction it starts %v ago, below %d", at(4000).Sub(start), limit)
	}
}
