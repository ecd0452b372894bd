package shard

import (
	"cmp"
	"iter"
	"math"
	"slices"
	"time"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/store"
)

const (
	// A new period lasts an eighth of the history setting, so history that ends there overstays by about as much.
	periodsPerHistory = 8
	// maxPeriods is enough for no period of a day's history to last more than a quarter of its age.
	maxPeriods = 64
	// maxUnstampedPeriods is the bound by which the commands of format 1 are applied.
	maxUnstampedPeriods = 16
	// heldHistory stands for the history setting while all history is held.
	heldHistory = 5 * time.Second
)

// period sums up the writes from one revision to another. The GC threshold moves a period at a time, to its last write.
// So it passes a revision only when a later write is older than the history, however long the shard was idle in between.
type period struct {
	first, last meta.Revision
	// began and time are the times of day of the first write and of the last.
	began, time meta.Time
	size        store.Size
}

func (p period) plus(later period) period {
	return period{
		first: cmp.Or(p.first, later.first), last: later.last, began: cmp.Or(p.began, later.began), time: max(p.time, later.time),
		size: p.size.Plus(later.size),
	}
}

// gcLimit is how far a command lets the GC threshold move: past no revision that a GC pin holds, and past no write that is
// within the history setting or the surplus beyond it.
type gcLimit struct {
	revision meta.Revision
	time     meta.Time
	surplus  time.Duration
	// stamped is false for a command of format 1.
	stamped bool
}

func (l gcLimit) passes(p period) bool {
	return p.last <= l.revision && p.time <= l.time.Add(-l.surplus)
}

// periodMicros is how many microseconds a new period may span. The distance from a command's writes to its limit tells how
// long the history setting is.
func (l gcLimit) periodMicros(written period) int64 {
	length := int64(written.time - l.time)
	switch {
	case !l.stamped:
		length = max(length, int64(written.last-l.revision))
	case l.time == 0:
		length = heldHistory.Microseconds()
	}
	return length / periodsPerHistory
}

// record adds a command's writes to the periods.
func (h *history) record(written period, limit gcLimit) {
	if written.size.Versions == 0 {
		return
	}
	periods := slices.Clone(h.periods)
	last := len(periods) - 1
	full := !limit.stamped && len(periods) >= maxUnstampedPeriods
	if last >= 0 && (int64(written.time-periods[last].began) < limit.periodMicros(written) || full) {
		periods[last] = periods[last].plus(written)
	} else {
		periods = append(periods, written)
	}
	h.periods = thin(periods, limit.stamped)
}

// thin brings a list down to its bound, in place, by joining neighbours. Format 1 always joins the oldest two.
func thin(periods []period, stamped bool) []period {
	for len(periods) > maxPeriods || !stamped && len(periods) > maxUnstampedPeriods {
		i := 0
		if stamped {
			i = shortestForAge(periods)
		}
		periods = slices.Replace(periods, i, i+2, periods[i].plus(periods[i+1]))
	}
	return periods
}

// shortestForAge finds the two neighbours that together span the least for their age, and returns the first. Joining those
// keeps periods in proportion to their age, so the history can end anywhere from seconds to weeks ago at about the right place.
func shortestForAge(periods []period) (best int) {
	newest, least := periods[len(periods)-1].time, math.Inf(1)
	for i, later := range periods[1:] {
		if share := float64(later.time-periods[i].began) / float64(max(newest-later.time, 0)+1); share < least {
			best, least = i, share
		}
	}
	return best
}

// HistoryByTime yields, for each period above the GC threshold from the oldest on, the time of its last write and about
// how many bytes would be freed if the threshold passed it.
func (s *State) HistoryByTime() iter.Seq2[meta.Time, int64] {
	return func(yield func(meta.Time, int64) bool) {
		// A period's size is only an estimate of that, above all after a split. So the periods, and the writes that the
		// threshold has passed, share out what the replica really stores.
		share := float64(s.StoredHistoryBytes()) / float64(max(s.HistoryBytes()+s.history.passedBytes, 1))
		for _, p := range s.history.periods {
			if p.last > s.GCThreshold && !yield(p.time, int64(share*float64(p.size.Bytes))) {
				return
			}
		}
	}
}
