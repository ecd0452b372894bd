package node

import (
	"time"

	"github.com/shardd/shardd/internal/meta"
)

// compactionGrace is how long replaced versions stay however soon they are compacted. A compaction refuses only new reads,
// so this is for those that are running, for what a commit reads back, and for watches that lag.
const compactionGrace = time.Minute

// historyAfterCompaction lets an etcd cluster's history end before the history setting does, where etcd's API has compacted
// it. What lies between is then surplus, and stays while there is room. It takes the HLC, and gives the length of the history.
// If the compaction has shortened that, it also gives a revision that no GC threshold may pass, and otherwise meta.Newest.
//
// A node that has started since the compacted revision cannot tell how old that is, and keeps all that the setting says.
func (marks counterMarks) historyAfterCompaction(compacted, now meta.Revision, setting time.Duration) (time.Duration, meta.Revision) {
	if reached := marks.momentOf(compacted); reached != 0 {
		if age := max(now.Sub(reached), compactionGrace); age < setting {
			return age, compacted - 1 // A watch from the compacted revision reads the one before.
		}
	}
	return setting, meta.Newest
}

// history is historyAfterCompaction for the present. In an ordinary cluster it gives the setting.
func (c *counterClient) history() (length time.Duration, limit meta.Revision) {
	return c.marks.historyAfterCompaction(c.compacted, c.clock.Now(), c.peers.History())
}
