package hlc

import (
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

const (
	// leadPrecision is the least change of the revisions' lead over the time that gets a mark. A lead below it counts as none.
	leadPrecision = 20 * time.Millisecond
	// maxMarks bounds a calendar. Marks are thinned to stay within it, for as long as none is then off by over thinningError.
	// After that the oldest go.
	maxMarks      = 256
	thinningError = 50 * time.Millisecond
	// sameClock is how far two readings may differ without showing an outage or a step. A restart alone can make a second.
	sameClock = 2 * time.Second
)

// calendar records which revision went with which time of day, so that users can name a revision by its time.
//
// The two are equal until the clocks go wrong, and one mark then stands for any length of time. Afterwards revisions may
// lead the time, by less and less; the lead between two marks is interpolated.
//
// When the clocks are corrected, so are the marks, which thus give the times that the present clocks would have shown. But no
// correction reaches back past an outage, since the clocks may have gone wrong only then. Earlier marks are merely read as
// early enough for the outage to have had no negative length.
type calendar struct {
	// marks is oldest first. While running is set, the last is the present, and moves on with it.
	marks   []mark
	running bool
	// stepped is the sum of all corrections. If it is forwards, the clocks may have been right all along while the machines
	// were suspended, so the revisions from before that leap, which are below doubtfulBefore, have no known time.
	stepped        time.Duration
	doubtfulBefore meta.Revision
}

// mark is one moment by all three clocks.
type mark struct {
	time     meta.Time
	revision meta.Revision
	uptime   meta.Uptime
	// since says whether this node watched the clocks from the mark before, or missed that stretch while the cluster ran on,
	// or found the time out of step with the uptime afterwards, as it is after an outage of all nodes.
	since wire.Calendar_Mark_Stretch
}

func (m mark) lead() time.Duration { return m.revision.Sub(meta.Revision(m.time)) }

// keepCalendar records the present, after the time has been adjusted from what it was before.
func (c *Clock) keepCalendar(before wallClock) {
	if !c.wall.confirmed {
		return
	}
	now := mark{time: c.Time(), revision: c.now, uptime: c.Uptime()}
	if now.lead() < leadPrecision {
		now.revision = meta.Revision(now.time)
	}
	switch step := c.wall.offset.Sub(before.offset); {
	case !c.calendar.running || step.Abs() <= Tolerance:
	case before.leap.resembles(leap{by: step}):
		c.calendar.correct(step)
	default:
		c.calendar.running = false // This node alone had lost the time, as it does when its machine is suspended.
	}
	if c.calendar.running {
		c.calendar.advance(now)
	} else {
		c.calendar.resume(now)
	}
	c.calendar.thin()
}

// resume records the first moment at which the node is sure of the time again.
func (c *calendar) resume(now mark) {
	if len(c.marks) == 0 && now.lead() < sameClock {
		// Revisions never fall, so as they are not ahead now, they have followed the time before this node knew of them.
		c.marks = []mark{{time: 1, revision: 1, uptime: now.uptime - meta.Uptime(now.time-1)}}
	}
	present := now
	if len(c.marks) > 0 {
		last := c.marks[len(c.marks)-1]
		now.since = wire.Calendar_Mark_OUTAGE
		if now.time.Near(last.time+meta.Time(now.uptime-last.uptime), sameClock) {
			now.since = wire.Calendar_Mark_MISSED
		}
	}
	c.marks = append(c.marks, now, present)
	c.running = true
}

// advance moves the present on. If the lead has changed, the moments before and after the change stay behind as marks.
func (c *calendar) advance(now mark) {
	present := len(c.marks) - 1
	if (now.lead() - c.marks[present-1].lead()).Abs() < leadPrecision {
		c.marks[present] = now
	} else {
		c.marks = append(c.marks, now, now)
	}
}

// correct follows a step of the cluster's time.
func (c *calendar) correct(step time.Duration) {
	c.stepped += step
	if c.stepped < sameClock {
		c.doubtfulBefore = 0
	} else if step > 0 {
		leapt, _ := c.revisionAt(c.marks[len(c.marks)-1].time.Add(-forwardHold))
		c.doubtfulBefore = max(c.doubtfulBefore, leapt)
	}
	for i, m := range slices.Backward(c.marks) {
		c.marks[i].time = m.time.Add(step)
		if m.since == wire.Calendar_Mark_OUTAGE {
			return
		}
	}
}

// thin keeps the marks within their bound. It drops the one that its neighbours predict best, or else the oldest.
func (c *calendar) thin() {
	for len(c.marks) > maxMarks {
		drop, least := 0, thinningError
		for i := 1; i < len(c.marks)-2; i++ {
			m, around := c.marks[i], stretch{from: c.marks[i-1], to: c.marks[i+1]}
			watched := m.since == wire.Calendar_Mark_WATCHED && around.to.since == wire.Calendar_Mark_WATCHED
			if off := around.interpolate(m.time).Sub(m.revision).Abs(); watched && off < least {
				drop, least = i, off
			}
		}
		c.marks = slices.Delete(c.marks, drop, drop+1)
	}
}

// stretch is the time between two marks.
type stretch struct {
	from, to mark
	// beforeOutage says that an outage lies between the stretch and the present.
	beforeOutage bool
}

// stretches goes back from the present, with the times as the present clocks would have shown them.
func (c *calendar) stretches() iter.Seq[stretch] {
	return func(yield func(stretch) bool) {
		var shift time.Duration
		beforeOutage := false
		for i := len(c.marks) - 1; i > 0; i-- {
			s := stretch{from: c.marks[i-1], to: c.marks[i], beforeOutage: beforeOutage}
			s.to.time = s.to.time.Add(shift)
			if s.to.since == wire.Calendar_Mark_OUTAGE {
				beforeOutage = true
				shift = min(shift, s.to.time.Sub(s.from.time)-s.served())
			}
			s.from.time = s.from.time.Add(shift)
			if !yield(s) {
				return
			}
		}
	}
}

// served is for how much of the stretch the cluster was running.
func (s stretch) served() time.Duration { return s.to.uptime.Sub(s.from.uptime) }

// interpolate gives the revision at a time within the stretch, or a little after it.
func (s stretch) interpolate(t meta.Time) meta.Revision {
	share := min(float64(t-s.from.time)/float64(max(s.to.time-s.from.time, 1)), 1)
	return meta.Revision(t).Add(s.from.lead() + time.Duration(share*float64(s.to.lead()-s.from.lead())))
}

// revisionAt gives the revision at a time in the stretch, and says how well the node knows that.
func (s stretch) revisionAt(t meta.Time) (meta.Revision, api.RevisionAtResponse_Certainty) {
	switch {
	case s.to.since == wire.Calendar_Mark_WATCHED && s.beforeOutage:
		return s.interpolate(t), api.RevisionAtResponse_RECALLED
	case s.to.since == wire.Calendar_Mark_WATCHED:
		return s.interpolate(t), api.RevisionAtResponse_WITNESSED
	case (s.to.lead() - s.from.lead()).Abs() < sameClock:
		return meta.Revision(t).Add(s.from.lead()), api.RevisionAtResponse_INFERRED
	case s.served() < sameClock:
		// All nodes were down, so nothing was written but what the HLC's stored upper bound allowed for.
		return s.from.revision.Add(min(t.Sub(s.from.time), UpperBoundLead/2)), api.RevisionAtResponse_INFERRED
	default:
		return 0, api.RevisionAtResponse_UNKNOWN
	}
}

func (c *calendar) revisionAt(t meta.Time) (meta.Revision, api.RevisionAtResponse_Certainty) {
	for s := range c.stretches() {
		if s.from.time <= t {
			return s.revisionAt(t)
		}
	}
	return 0, api.RevisionAtResponse_UNKNOWN
}

// RevisionAt gives the revision that the cluster had at a time, and says how well this node knows that. The time is by the
// cluster's clock if relative is set, and otherwise by the user's own. The error says why there is no answer.
func (c *Clock) RevisionAt(t meta.Time, relative bool) (meta.Revision, api.RevisionAtResponse_Certainty, error) {
	revision, certainty := c.calendar.revisionAt(t)
	var err error
	switch {
	case !c.calendar.running:
		err = errors.New("the nodes have yet to agree on the time")
	case !relative && c.wall.leap.by.Abs() > sameClock:
		err = fmt.Errorf("the nodes' clocks have leapt by %v and the cluster's time has not, so only a time like -20m is clear",
			c.wall.leap.by.Round(time.Second))
	case t > c.Time().Add(ObservedLead):
		err = fmt.Errorf("that is %v in the future, by the cluster's clock", t.Sub(c.Time()).Round(time.Second))
	case certainty == api.RevisionAtResponse_UNKNOWN:
		err = errors.New("revisions were out of step with the clocks then, and no node that answers has a record of that time")
	case revision < c.calendar.doubtfulBefore:
		err = errors.New("the clocks have leapt ahead since, and the cluster cannot tell whether they were wrong before")
	default:
		return max(revision, 1), certainty, nil
	}
	return 0, api.RevisionAtResponse_UNKNOWN, err
}

// TimeOf is about the time of day at which the cluster had a revision, or 0 if this node cannot tell.
func (c *Clock) TimeOf(revision meta.Revision) meta.Time {
	for s := range c.calendar.stretches() {
		if s.from.revision > revision {
			continue
		}
		if s.to.since != wire.Calendar_Mark_WATCHED && (s.to.lead()-s.from.lead()).Abs() >= sameClock {
			break
		}
		share := float64(revision-s.from.revision) / float64(max(s.to.revision-s.from.revision, 1))
		return s.from.time + meta.Time(min(share, 1)*float64(s.to.time-s.from.time))
	}
	return 0
}

func (c *calendar) proto() *wire.Calendar {
	p := &wire.Calendar{Stepped: c.stepped.Microseconds(), DoubtfulBefore: int64(c.doubtfulBefore)}
	for _, m := range c.marks {
		p.Marks = append(p.Marks, &wire.Calendar_Mark{Time: int64(m.time), Revision: int64(m.revision), Uptime: int64(m.uptime), Since: m.since})
	}
	return p
}

func calendarFrom(p *wire.Calendar) calendar {
	c := calendar{stepped: meta.Time(p.GetStepped()).Sub(0), doubtfulBefore: meta.Revision(p.GetDoubtfulBefore())}
	for _, m := range p.GetMarks() {
		c.marks = append(c.marks, mark{time: meta.Time(m.Time), revision: meta.Revision(m.Revision), uptime: meta.Uptime(m.Uptime), since: m.Since})
	}
	return c
}
