package shard

import (
	"cmp"
	"slices"
	"time"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/store"
)

// MVCC GC has two halves. A replaced version stays readable for the history setting: a leader's commands say how far back
// that is, and so move the shard's GC threshold, alike on every replica. Each replica then runs passes that delete what
// lies below the threshold, in its own time. Nothing that is applied or read depends on how far a pass has got.

const (
	// A GC pass walks the whole shard, so it waits until the writes that it might find replaced are a fair share of the shard.
	// That makes its cost a constant for each write. An idle shard can afford to collect sooner.
	busyShare = 4
	idleShare = 64
	// smallShard is the number of versions that are not worth counting shares of.
	smallShard = 1024
)

// allGarbage, taken for the writes that the GC threshold has passed, makes a GC pass worthwhile in a shard of any size.
var allGarbage = store.Size{Bytes: 1 << 40, Versions: 1 << 40}

// history is a shard's account of its writes, from which it moves the GC threshold and judges when a GC pass is worthwhile.
type history struct {
	// periods is the writes above the GC threshold, oldest first. Copies of a State share it, so it is never changed in place.
	periods []period
	// passed is the writes that the GC threshold has passed since the last GC pass began.
	passed store.Size
	// passThreshold is the threshold of the GC pass in progress, or 0, and passCursor how far that pass has got.
	passThreshold meta.Revision
	passCursor    store.Cursor
}

// OldestPeriod returns the revision and the time of the last write in the oldest period. The GC threshold moves once a
// command's limits reach both. It reports false if there is no period, or if the shard is empty.
func (s State) OldestPeriod() (meta.Revision, meta.Time, bool) {
	if len(s.history.periods) == 0 || s.Size.Versions == 0 && !s.Counting() {
		return 0, 0, false
	}
	return s.history.periods[0].last, s.history.periods[0].time, true
}

// HistoryBytes is the size of the writes above the GC threshold.
func (s State) HistoryBytes() (bytes int64) {
	for _, p := range s.history.periods {
		bytes += p.size.Bytes
	}
	return bytes
}

// advanceGCThreshold moves the threshold past the periods that a command's limit allows. It stops short of any lock, whose
// writes will land just above the lock's revision and have yet to reach watchers.
func (s *State) advanceGCThreshold(limit gcLimit, locks *lockTable) {
	if s.halted() {
		return
	}
	h := &s.history
	for len(h.periods) > 0 && limit.passes(h.periods[0]) && h.periods[0].last < locks.oldestLock() {
		s.GCThreshold = max(s.GCThreshold, h.periods[0].last)
		h.passed = h.passed.Plus(h.periods[0].size)
		h.periods = h.periods[1:]
	}
	if len(h.periods) == 0 {
		h.periods = nil
	}
}

// putBack follows a fall of the time of day, so that no write seems to lie in the future and stays for longer.
func (h *history) putBack(now meta.Time) {
	h.periods = slices.Clone(h.periods)
	for i := range h.periods {
		h.periods[i].time = min(h.periods[i].time, now)
	}
}

// postpone follows a rise of the time of day to now, for the writes that were made since it had been behind.
func (h *history) postpone(since meta.Time, by time.Duration, now meta.Time) {
	h.periods = slices.Clone(h.periods)
	for i, p := range h.periods {
		if p.time >= since {
			h.periods[i].time = min(p.time.Add(by), now)
		}
	}
}

// passAll notes that the GC threshold has been moved past every write.
func (h *history) passAll() {
	h.periods = nil
	h.passed = allGarbage
}

// restart abandons a GC pass in progress, whose cursor means nothing in another range or on another node. It takes the
// shard's whole size, so that a new pass is due at once.
func (h *history) restart(whole store.Size) {
	if h.passThreshold != 0 {
		h.passed = h.passed.Plus(whole)
		h.passThreshold, h.passCursor = 0, nil
	}
}

// absorb takes in the history of a shard that is being merged in.
func (h *history) absorb(other history, stamped bool) {
	h.periods = slices.SortedStableFunc(slices.Values(slices.Concat(h.periods, other.periods)), func(a, b period) int {
		return cmp.Compare(a.last, b.last)
	})
	h.periods = thin(h.periods, stamped)
	h.passed = h.passed.Plus(other.passed)
}

// needsGC reports whether a GC pass is in progress, or enough garbage may have gathered to be worth one.
func (s State) needsGC() bool {
	h, share := s.history, int64(busyShare)
	if len(h.periods) == 0 {
		share = idleShare
	}
	fairShare := h.passed.Bytes*share >= s.Size.Bytes || h.passed.Versions*share >= s.Size.Versions
	return s.CollectingGarbage() || s.HasGarbage() && (s.Size.Versions <= smallShard || fairShare && h.passedOutweighsKept())
}

// passedOutweighsKept reports whether the writes that the threshold has passed outweigh those still above it. Waiting for
// that holds a shard that is mostly history to about one GC pass for each length of the history.
func (h history) passedOutweighsKept() bool {
	var kept store.Size
	for _, p := range h.periods {
		kept = kept.Plus(p.size)
	}
	return h.passed.Bytes >= kept.Bytes || h.passed.Versions >= kept.Versions
}

// HasGarbage reports whether a new GC pass might find anything, however little.
func (s State) HasGarbage() bool { return s.history.passed.Versions > 0 && s.Size.Versions > 0 }

// CollectingGarbage reports whether a GC pass is in progress.
func (s State) CollectingGarbage() bool { return s.history.passThreshold != 0 }

// collectGarbage runs a GC pass over about this many versions, and begins one if none is in progress.
func (m *Machine) collectGarbage(steps int) {
	s, h := &m.state, &m.state.history
	// A merge can bring a threshold above a lock, and no version may appear below the threshold of a pass.
	threshold := h.passThreshold
	if threshold == 0 {
		threshold = min(s.GCThreshold, m.locks.oldestLock()-1)
	}
	stretch := store.Stretch{Keys: s.Descriptor.Range, From: h.passCursor, Steps: steps, Expiries: s.NextExpiry != 0}
	freed, next := m.data.CollectGarbage(stretch, threshold)
	if h.passThreshold == 0 {
		h.passed = store.Size{}
	}
	s.Size = s.Size.Minus(freed)
	h.passThreshold, h.passCursor = threshold, next
	if next == nil {
		h.passThreshold = 0
	}
}
