package shard

import (
	"cmp"
	"slices"
	"time"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/store"
)

// A replaced version stays readable for the history setting. A leader's commands say how far back that is, and so move
// the shard's horizon, alike on every replica. Each replica then deletes what lies below it in its own time:
// nothing that is applied or read depends on how far that has got.

const (
	// periodsPerHistory makes history overstay by at most an eighth.
	periodsPerHistory = 8
	maxPeriods        = 2 * periodsPerHistory
	// shortestHold keeps the periods from being tiny when a hold on the history begins.
	shortestHold = 5 * time.Second

	// A clean-up walks the whole shard, so it waits until the writes that it might find replaced are a fair share of it.
	// That makes its cost a constant for each write. An idle shard can afford to be tidier.
	busyShare = 4
	idleShare = 64
	// smallShard is the number of versions that are not worth counting shares of.
	smallShard = 1024
	// doomedPerFlush bounds the deletions that wait in memory, and how long callers wait for their flush.
	doomedPerFlush = 8 << 10
)

// period sums up the writes from one revision to another. The horizon moves a period at a time, to its last write.
// So it passes a revision only when a later write is older than the history, however long the shard was idle in between.
type period struct {
	first, last meta.Revision
	// time is the last write's time of day.
	time meta.Time
	size store.Size
}

func (p period) plus(later period) period {
	return period{first: cmp.Or(p.first, later.first), last: later.last, time: max(p.time, later.time), size: p.size.Plus(later.size)}
}

// everything, as the writes that the horizon has passed, makes a clean-up worthwhile in a shard of any size.
var everything = store.Size{Bytes: 1 << 40, Versions: 1 << 40}

// history is a shard's account of its replaced versions.
type history struct {
	// periods is the writes above the horizon, oldest first. Copies of a State share it, so it is never changed in place.
	periods []period
	// passed is the writes that the horizon has passed since the last clean-up began.
	passed store.Size
	// cleaning is the horizon of the clean-up in progress, or 0, and cleanFrom how far it has got.
	cleaning  meta.Revision
	cleanFrom []byte
}

// OldestPeriod is the revision and the time of day that a command must let go of to move the shard's horizon,
// if there is anything to gain.
func (s State) OldestPeriod() (meta.Revision, meta.Time, bool) {
	if len(s.history.periods) == 0 || s.Size.Versions == 0 && !s.needsRecount() {
		return 0, 0, false
	}
	return s.history.periods[0].last, s.history.periods[0].time, true
}

// HistoryBytes is the size of the writes above the horizon.
func (s State) HistoryBytes() (bytes int64) {
	for _, p := range s.history.periods {
		bytes += p.size.Bytes
	}
	return bytes
}

// horizonLimit is how far a command lets the horizon move: to no revision that is pinned, and to no write within the history.
type horizonLimit struct {
	revision meta.Revision
	time     meta.Time
	// stamped is false for a command of format 1.
	stamped bool
}

func (l horizonLimit) passes(p period) bool { return p.last <= l.revision && p.time <= l.time }

// record adds a command's writes. The distance to its limit tells how long the history is.
func (h *history) record(written period, limit horizonLimit) {
	if written.size.Versions == 0 {
		return
	}
	periods := slices.Clone(h.periods)
	length := max(written.last-limit.revision, meta.Revision(written.time-limit.time))
	if limit.stamped && limit.time == 0 && len(periods) > 0 {
		// All history is being held, for who knows how long. When that ends, most of it must be able to go at once.
		length = max(written.last-periods[0].first, meta.Revision(0).Add(shortestHold))
	}
	last := len(periods) - 1
	if last >= 0 && (written.last-periods[last].first < length/periodsPerHistory || !limit.stamped && last+1 >= maxPeriods) {
		periods[last] = periods[last].plus(written)
	} else {
		periods = append(periods, written)
	}
	h.periods = joinOldest(periods)
}

// joinOldest brings a list down to maxPeriods, in place.
func joinOldest(periods []period) []period {
	for len(periods) > maxPeriods {
		periods[1] = periods[0].plus(periods[1])
		periods = periods[1:]
	}
	return periods
}

// advanceHorizon stops short of any lock, whose writes will land just above it and have yet to reach watchers.
func (m *Machine) advanceHorizon(limit horizonLimit) {
	if m.halted() {
		return
	}
	s, h := &m.state, &m.state.history
	for len(h.periods) > 0 && limit.passes(h.periods[0]) && h.periods[0].last < m.oldestLock() {
		s.GCThreshold, h.passed = max(s.GCThreshold, h.periods[0].last), h.passed.Plus(h.periods[0].size)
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

// passAll is for a horizon that has been moved past every write.
func (h *history) passAll() { h.periods, h.passed = nil, everything }

// restart is for a range that has changed, in which a clean-up's place means nothing.
func (h *history) restart(whole store.Size) {
	if h.cleaning != 0 {
		h.passed, h.cleaning, h.cleanFrom = h.passed.Plus(whole), 0, nil
	}
}

func (h *history) absorb(other history) {
	h.periods = slices.SortedStableFunc(slices.Values(slices.Concat(h.periods, other.periods)), func(a, b period) int {
		return cmp.Compare(a.last, b.last)
	})
	h.periods = joinOldest(h.periods)
	h.passed = h.passed.Plus(other.passed)
}

func (s State) needsCleaning() bool {
	h, share := s.history, int64(busyShare)
	if len(h.periods) == 0 {
		share = idleShare
	}
	fairShare := h.passed.Bytes*share >= s.Size.Bytes || h.passed.Versions*share >= s.Size.Versions
	return s.CollectingGarbage() || s.HasGarbage() && (s.Size.Versions <= smallShard || fairShare && h.passedOutweighsKept())
}

// passedOutweighsKept holds a shard that is mostly history to about one walk for each length of it.
func (h history) passedOutweighsKept() bool {
	var kept store.Size
	for _, p := range h.periods {
		kept = kept.Plus(p.size)
	}
	return h.passed.Bytes >= kept.Bytes || h.passed.Versions >= kept.Versions
}

// HasGarbage reports whether a new clean-up might find anything, however little.
func (s State) HasGarbage() bool { return s.history.passed.Versions > 0 && s.Size.Versions > 0 }

// CollectingGarbage reports whether a clean-up is in progress.
func (s State) CollectingGarbage() bool { return s.history.cleaning != 0 }

func (m *Machine) clean(steps int) {
	h := &m.state.history
	if h.cleaning == 0 {
		m.flush()
		// A merge can bring a horizon above a lock, and no version may appear below a walk's.
		h.cleaning, h.passed = min(m.state.GCThreshold, m.oldestLock()-1), store.Size{}
	}
	stretch := store.Stretch{Keys: m.state.Descriptor.Range, From: h.cleanFrom, Steps: steps, Expiries: m.state.NextExpiry != 0}
	freed, next := m.table.Clean(stretch, h.cleaning)
	m.state.Size, h.cleanFrom = m.state.Size.Minus(freed), next
	if next == nil {
		h.cleaning = 0
	}
	if next == nil || m.table.Doomed() >= doomedPerFlush {
		m.flush()
	}
}
