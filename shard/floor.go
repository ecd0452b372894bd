package shard

import (
	"slices"
	"time"

	"github.com/shardd/shardd/internal/meta"
)

// A shard forgets the writes that were born below its floor. The floor is where the uptime stood one retention ago,
// counting only time in which the shard served: a caller cannot learn a write's outcome during an outage, however long.

const (
	// marksPerRetention makes a retry record overstay by at most an eighth.
	marksPerRetention = 8
	// CallerClockError is how far a caller's clock may be from the cluster's, for the time of a first sending.
	CallerClockError = time.Minute
)

// aging holds the floor's next values.
type aging struct {
	// marks is oldest first, with an equal length of service between each and the next.
	marks []mark
	// progress is the service since the last mark.
	progress time.Duration
	// floorTime is the time of day at the floor.
	floorTime meta.Time
}

type mark struct {
	uptime meta.Uptime
	time   meta.Time
}

// age counts service that has lasted until now without a break.
func (s *State) age(served, retention time.Duration) {
	t, a := &s.Timeline, &s.Timeline.aging
	if a.floorTime == 0 {
		a.floorTime = t.Time.Add(-retention) // A new shard cannot know what came before it, such as a restore.
	}
	step := (retention / marksPerRetention).Truncate(time.Microsecond)
	a.progress = min(a.progress+served, retention+step)
	for step > 0 && a.progress >= step {
		a.progress -= step
		a.marks = append(slices.Clone(a.marks), mark{uptime: t.Uptime.Add(-a.progress), time: t.Time.Add(-a.progress)})
		if len(a.marks) > marksPerRetention {
			s.DedupThreshold = max(s.DedupThreshold, a.marks[0].uptime)
			a.floorTime = max(a.floorTime, a.marks[0].time)
			a.marks = a.marks[1:]
		}
	}
}

// join is for a merge. The floor rises no sooner than it would have in either shard.
func (a aging) join(other aging) aging {
	count := min(len(a.marks), len(other.marks))
	joined := aging{progress: min(a.progress, other.progress), floorTime: max(a.floorTime, other.floorTime)}
	for back := count; back > 0; back-- {
		own, others := a.marks[len(a.marks)-back], other.marks[len(other.marks)-back]
		joined.marks = append(joined.marks, mark{uptime: min(own.uptime, others.uptime), time: max(own.time, others.time)})
	}
	return joined
}

// shifted follows a correction of the time of day.
func (a aging) shifted(by time.Duration) aging {
	a.floorTime = a.floorTime.Add(by)
	a.marks = slices.Clone(a.marks)
	for i := range a.marks {
		a.marks[i].time = a.marks[i].time.Add(by)
	}
	return a
}

// remembersSince reports whether the shard is sure to have a record of a write that was first sent at some time, by its
// caller's clock, if it has applied that write. A time in the future shows a clock that cannot be gone by.
func (t *Timeline) remembersSince(firstSent meta.Time) bool {
	return firstSent > t.aging.floorTime.Add(CallerClockError) && firstSent <= t.Time.Add(CallerClockError)
}
