package shard

import (
	"cmp"
	"slices"
	"time"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/store"
)

// MVCC GC has two halves. A replaced version stays readable for the history setting: a leader's commands say how far back
// that is, and so move the shard's GC threshold, alike on every replica. Each replica then drops the history below the
// threshold in its own time, as part of its upkeep. Nothing that is applied or read depends on how far that has got.

const (
	// Settling walks all the shard's keys, so it waits until the blind writes are a fair share of them. That makes its cost a
	// constant for each write. An idle shard can afford to settle sooner, and one whose writes have all aged out sooner still.
	busyShare = 2
	idleShare = 8
	agedShare = 64
	// smallShard is the number of keys that are not worth counting shares of.
	smallShard = 1024
	// A walk begins with a flush, so a busy shard also waits for this many blind writes, or this many bytes of them.
	minBusyVersions = 512
	minBusyBytes    = 256 << 10
)

// history is a shard's account of its writes, from which it moves the GC threshold.
type history struct {
	// periods is the writes above the GC threshold, oldest first. Copies of a State share it, so it is never changed in place.
	periods []period
	// passedBytes is the writes that the GC threshold has passed since the replica last caught up with it. It is not stored.
	passedBytes int64
	// passThreshold is the threshold of the thorough GC pass in progress, or 0.
	passThreshold meta.Revision
}

// OldestPeriod returns the revision and the time of the last write in the oldest period. The GC threshold moves once a
// command's limits reach both. It reports false if there is no period, or if the shard is empty.
func (s State) OldestPeriod() (meta.Revision, meta.Time, bool) {
	if len(s.history.periods) == 0 || s.Empty() {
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
		h.passedBytes += h.periods[0].size.Bytes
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
		p := &h.periods[i]
		p.began, p.time = min(p.began, now), min(p.time, now)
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
func (h *history) passAll() { h.periods = nil }

// absorb takes in the history of a shard that is being merged in.
func (h *history) absorb(other history, stamped bool) {
	h.periods = slices.SortedStableFunc(slices.Values(slices.Concat(h.periods, other.periods)), func(a, b period) int {
		return cmp.Compare(a.last, b.last)
	})
	h.periods = thin(h.periods, stamped)
	h.passThreshold = max(h.passThreshold, other.passThreshold)
}

// NeedsUpkeep reports whether the replica has slots to settle or count, or history to drop or compact.
func (s State) NeedsUpkeep(idle bool) bool {
	return s.Settling() || s.CollectingGarbage() || s.HistoryDue(s.GCThreshold) || s.worthSettling(idle)
}

func (s State) worthSettling(idle bool) bool {
	settleable, aged := s.Settleable(s.GCThreshold), len(s.history.periods) == 0
	share := int64(busyShare)
	switch {
	case settleable.Versions == 0:
		return false
	case (idle || aged) && s.Size.Versions <= smallShard:
		return true
	case aged:
		share = agedShare
	case idle:
		share = idleShare
	case settleable.Versions < minBusyVersions && settleable.Bytes < minBusyBytes:
		return false
	}
	return settleable.Versions*share >= s.Size.Versions || settleable.Bytes*share >= s.Size.Bytes
}

// HasGarbage reports whether a thorough GC pass might find anything, however little.
func (s State) HasGarbage() bool {
	return s.HasHistoryThrough(s.GCThreshold) || s.GCThreshold > 0 && (s.Settling() || s.Settleable(s.GCThreshold).Versions > 0)
}

// CollectingGarbage reports whether a thorough GC pass is in progress.
func (s State) CollectingGarbage() bool { return s.history.passThreshold != 0 }

// BeginThoroughGC has the replica's upkeep remove every version below the present GC threshold, worthwhile or not.
func (m *Machine) BeginThoroughGC() {
	m.state.history.passThreshold = m.state.GCThreshold
	m.state.BeginSettling()
}

// BeginSettling has the replica's upkeep settle its slots, worthwhile or not. A walk that is running goes on.
func (m *Machine) BeginSettling() {
	if !m.state.Settling() {
		m.state.BeginSettling()
	}
}

// Upkeep takes about this many steps of what NeedsUpkeep reports. It may interleave freely with applying and reading.
func (m *Machine) Upkeep(steps int) {
	s, h := &m.state, &m.state.history
	switch {
	case !s.Counting() && s.HistoryDue(s.GCThreshold):
		m.data.CollectHistory(s.GCThreshold, false, steps)
	case !s.Settling() && s.HasHistoryThrough(h.passThreshold):
		m.data.CollectHistory(s.GCThreshold, true, steps)
	case s.Settling() || !s.CollectingGarbage():
		s.settle(m.data, steps)
	}
	if !s.HistoryDue(s.GCThreshold) {
		h.passedBytes = 0
	}
	if s.CollectingGarbage() && !s.Settling() && !s.HasHistoryThrough(h.passThreshold) {
		h.passThreshold = 0
		m.data.Flush()
	}
}

// settle takes about this many steps of the walk that settles the slots, and begins one if none is running.
func (s *State) settle(data *store.ReplicaData, steps int) {
	if !s.Settling() {
		s.BeginSettling()
	}
	if s.Settling() {
		data.Settle(s.Descriptor.Range, s.GCThreshold, steps, func(t meta.Time) { s.NextExpiry = meta.Sooner(s.NextExpiry, t) })
	}
}
