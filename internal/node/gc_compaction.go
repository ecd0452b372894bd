package node

import (
	"slices"
	"time"

	"github.com/shardd/shardd/internal/meta"
)

const (
	// compactionGrace is how long replaced versions stay however soon they are compacted. A compaction refuses only new
	// reads, so this is for those that are running, for what a commit reads back, and for watches that lag.
	compactionGrace = time.Minute
	// samplesPerHistory is how many readings of the counter are kept for the length of the history setting.
	samplesPerHistory = 256
)

// compactionFollower lets an etcd cluster's history end before the history setting does, where etcd's API has compacted it.
// What lies between is then surplus, and stays while there is room.
//
// History goes by time, and a compaction names a revision. So the node keeps some of its own readings of the counter. One
// that has just started has none, and keeps all that the setting says.
type compactionFollower struct {
	// compacted is the revision of the last compaction that the counter has told of.
	compacted meta.Revision
	// samples is oldest first. Only the first may be below compacted.
	samples []counterSample
}

type counterSample struct {
	time     meta.Time
	revision meta.Revision
}

// hear takes in an answer of the counter, which came at the given time.
func (f *compactionFollower) hear(now counterSample, compacted meta.Revision, history time.Duration) {
	f.compacted = max(f.compacted, compacted)
	for len(f.samples) > 1 && (f.samples[1].revision < f.compacted || len(f.samples) > samplesPerHistory) {
		pop(&f.samples)
	}
	if last := len(f.samples) - 1; last < 0 || now.time.Sub(f.samples[last].time) >= history/samplesPerHistory {
		f.samples = append(f.samples, now)
	} else if now.time < f.samples[last].time {
		f.samples = slices.DeleteFunc(f.samples, func(s counterSample) bool { return s.time > now.time }) // The clocks were put back.
	}
}

// historyStart is the time before which replaced versions are surplus. If a compaction has put that later than the history
// setting does, it also gives a revision that no GC threshold may pass, and otherwise meta.Newest.
func (f *compactionFollower) historyStart(now meta.Time, history time.Duration) (start meta.Time, limit meta.Revision) {
	start = now.Add(-history)
	if len(f.samples) == 0 || f.samples[0].revision >= f.compacted {
		return start, meta.Newest
	}
	if compacted := min(f.samples[0].time, now.Add(-compactionGrace)); compacted > start {
		return compacted, f.compacted - 1 // A watch from the compacted revision reads the one before.
	}
	return start, meta.Newest
}
