package shard

import (
	"slices"
	"time"

	"github.com/shardd/shardd/internal/meta"
)

// A shard forgets the writes that were first sent below its dedup threshold. The threshold is where the uptime stood one
// retention ago, counting only time in which the shard served: a caller cannot learn a write's outcome during an outage,
// however long that lasts.

const (
	// marksPerRetention makes a dedup record overstay by at most an eighth.
	marksPerRetention = 8
	// CallerClockError is how far a caller's clock may be from the cluster's, for the time of a first sending.
	CallerClockError = time.Minute
)

// dedupSchedule holds the dedup threshold's next values.
type dedupSchedule struct {
	// marks is oldest first, with an equal length of service between each and the next.
	marks []mark
	// progress is the service since the last mark.
	progress time.Duration
	// thresholdTime is the time of day at the dedup threshold.
	thresholdTime meta.Time
}

// mark is a moment that the dedup threshold will reach once the shard has served for a retention since.
type mark struct {
	uptime meta.Uptime
	time   meta.Time
}

// age counts service that has lasted until now without a break, and moves the dedup threshold on by it.
func (s *State) age(served, retention time.Duration) {
	t, a := &s.Timeline, &s.Timeline.dedup
	if a.thresholdTime == 0 {
		a.thresholdTime = t.Time.Add(-retention) // A new shard cannot know what came before it, such as a restore.
	}
	step := (retention / marksPerRetention).Truncate(time.Microsecond)
	a.progress = min(a.progress+served, retention+step)
	for step > 0 && a.progress >= step {
		a.progress -= step
		a.marks = append(slices.Clone(a.marks), mark{uptime: t.Uptime.Add(-a.progress), time: t.Time.Add(-a.progress)})
		if len(a.marks) > marksPerRetention {
			s.DedupThreshold = max(s.DedupThreshold, a.marks[0].uptime)
			a.thresholdTime = max(a.thresholdTime, a.marks[0].time)
			a.marks = a.marks[1:]
		}
	}
}

// join gives the schedule after a merge. The threshold rises no sooner than it would have in either shard.
func (a dedupSchedule) join(other dedupSchedule) dedupSchedule {
	count := min(len(a.marks), len(other.marks))
	joined := dedupSchedule{progress: min(a.progress, other.progress), thresholdTime: max(a.thresholdTime, other.thresholdTime)}
	for back := count; back > 0; back-- {
		own, others := a.marks[len(a.marks)-back], other.marks[len(other.marks)-back]
		joined.marks = append(joined.marks, mark{uptime: min(own.uptime, others.uptime), time: max(own.time, others.time)})
	}
	return joined
}

// shifted gives the schedule after a correction of the time of day.
func (a dedupSchedule) shifted(by time.Duration) dedupSchedule {
	a.thresholdTime = a.thresholdTime.Add(by)
	a.marks = slices.Clone(a.marks)
	for i := range a.marks {
		a.marks[i].time = a.marks[i].time.Add(by)
	}
	return a
}

// remembersSince reports whether the shard is sure to have a dedup record of a write, if it has applied that write. It
// takes the time of the first sending by the caller's clock. A time in the future shows that this clock cannot be trusted.
func (t *Timeline) remembersSince(firstSent meta.Time) bool {
	return firstSent > t.dedup.thresholdTime.Add(CallerClockError) && firstSent <= t.Time.Add(CallerClockError)
}
