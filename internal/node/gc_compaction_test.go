package node

import (
	"testing"
	"time"

	"github.com/shardd/shardd/internal/meta"
)

func TestACompactionEndsTheHistoryEarlyButNeverPastItself(t *testing.T) {
	const setting = 15 * time.Minute
	var marks counterMarks
	now := epoch
	for second := range meta.Revision(2000) {
		now = now.Add(time.Second)
		marks.note(now, 1000+10*second)
	}
	for _, c := range []struct {
		compacted, limit meta.Revision
		length           time.Duration
	}{
		{compacted: 0, length: setting, limit: meta.Newest},
		{compacted: 500, length: setting, limit: meta.Newest},
		{compacted: 2000, length: setting, limit: meta.Newest},
		{compacted: 17990, length: 300 * time.Second, limit: 17989},
		{compacted: 20990, length: compactionGrace, limit: 20989},
	} {
		if length, limit := marks.historyAfterCompaction(c.compacted, now, setting); length != c.length || limit != c.limit {
			t.Errorf("after a compaction at %d the history is %v, below %d", c.compacted, length, limit)
		}
	}
}
