package shard

import (
	"cmp"
	"slices"
	"time"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/store"
)

// An expiry that was set by a wrong clock is wrong by as much. A shard sees the clock's correction in its log, as a step
// of the time of day that the uptime does not share. Its leader then walks the index of expiries, and has each key that is
// affected retimed:
//
//   - After a fall, a key that was renewed in what is now the future keeps the time that it was given, from now.
//   - After a rise, a key that was renewed while the time was known to be in doubt is postponed by the rise. So is one that
//     was renewed since a fall which the rise undoes.
//
// Any other rise is time that passed while the cluster was down, or a leap that has outlasted its hold.

const (
	// FallTolerance is how far the time may fall without a correction. Two leaders' clocks can differ by less.
	FallTolerance = 2 * time.Second
	// riseTolerance is the margin that every expiry has anyway.
	riseTolerance = 500 * time.Millisecond
	// commandSpan covers the microseconds by which a command's last write follows its first.
	commandSpan = 100 * time.Millisecond
)

// clockSteps is what a shard remembers of the steps of its time.
type clockSteps struct {
	// provisionalSince is the time of the first in an unbroken run of provisional stamps, or 0 after any other.
	provisionalSince meta.Time
	// unconfirmed is the last stamp's.
	unconfirmed bool
	// The time has fallen by fellBy, to fellTo, and has not come back. The fall may itself have been the mistake.
	fellTo meta.Time
	fellBy time.Duration
	// correction is the one that the leader has yet to finish.
	correction correction
}

// correction is the steps for which keys are being retimed. The zero value is none.
type correction struct {
	// id is the uptime of the last step.
	id meta.Uptime
	// The keys that were renewed in this span of time are postponed. It is empty if the time has only fallen.
	from, through meta.Time
	by            time.Duration
}

func (t *Timeline) clockSteps() clockSteps {
	if t.steps == nil {
		return clockSteps{}
	}
	return *t.steps
}

func (c clockSteps) orNil() *clockSteps {
	if c == (clockSteps{}) {
		return nil
	}
	return new(c)
}

// Correction is the id of the correction that the shard's keys wait for, or 0.
func (t *Timeline) Correction() meta.Uptime { return t.clockSteps().correction.id }

// FellSince reports whether the time of day has fallen so far since the last command that the shard must be told.
func (s *State) FellSince(now meta.Time) bool {
	return now < s.Timeline.Time.Add(-FallTolerance) && (s.mayExpire() || len(s.history.periods) > 0)
}

// followStep notices a step of the time of day, and begins the correction that it calls for. It takes a stamp whose time is
// not yet the timeline's, and the uptime that has passed since the last stamp.
func (s *State) followStep(stamp Stamp, elapsed time.Duration) {
	t := &s.Timeline
	before := t.clockSteps()
	c := before
	if c.unconfirmed {
		elapsed = min(elapsed, stamp.ServingFor) // The uptime may have caught up with the other nodes' too, and hidden a step.
	}
	c.unconfirmed = stamp.Unconfirmed
	expected := t.Time.Add(elapsed)
	step := stamp.Time.Sub(expected)
	// A leader that is not sure of the time may be behind. When it catches up, the step is no part of any grace.
	if before.unconfirmed && step > 0 && (!stamp.Unconfirmed || step > riseTolerance) {
		t.outages = t.outages.postponed(step, stamp.Time)
	}
	if c.correction.id == stamp.Corrected {
		c.correction = correction{}
	}
	switch undoesFall := c.fellBy > 0 && step >= c.fellBy/2; {
	case stamp.Time < t.Time.Add(-FallTolerance):
		c.noteFall(stamp.Time, -step)
		c.correctFall(stamp.Time, t.Uptime)
		s.putBack(stamp.Time, -step)
	case step < -FallTolerance:
		c.noteFall(stamp.Time, -step) // The shard was idle for longer than the fall, so nothing here lies in the future.
	case undoesFall || c.provisionalSince != 0 && step > riseTolerance:
		rise := correction{id: t.Uptime, from: c.provisionalSince, through: expected.Add(commandSpan), by: step}
		if c.provisionalSince == 0 {
			rise.by = min(step, c.fellBy) // The rest is time for which the cluster was down.
		}
		if undoesFall {
			rise.from = meta.Sooner(rise.from, c.fellTo)
			c.fellTo, c.fellBy = 0, 0
		}
		s.history.postpone(rise.from, rise.by, stamp.Time)
		t.dedup = t.dedup.shifted(rise.by)
		c.correction = c.correction.join(rise)
		c.provisionalSince = 0
	}
	if stamp.Provisional {
		c.provisionalSince = cmp.Or(c.provisionalSince, stamp.Time)
	} else {
		c.provisionalSince = 0
	}
	if c != before {
		t.steps = c.orNil()
	}
}

func (c *clockSteps) noteFall(to meta.Time, by time.Duration) {
	c.fellTo = meta.Sooner(c.fellTo, to)
	c.fellBy = sum(c.fellBy, by)
}

// correctFall begins a correction, for a fall that has left some of the shard's times in the future.
func (c *clockSteps) correctFall(to meta.Time, uptime meta.Uptime) {
	c.provisionalSince = min(c.provisionalSince, to)
	c.correction = c.correction.join(correction{id: uptime})
	c.correction.from = min(c.correction.from, to)
	c.correction.through = min(c.correction.through, to)
}

// catchUp shows one shard of a merge any step that the other has logged since this one's last command.
func (s *State) catchUp(other Timeline) {
	if elapsed := other.Uptime.Sub(s.Timeline.Uptime); elapsed > 0 {
		steps := other.clockSteps()
		s.Timeline.Uptime = other.Uptime
		s.followStep(Stamp{Time: other.Time, Provisional: steps.provisionalSince != 0, Unconfirmed: steps.unconfirmed}, elapsed)
		s.Timeline.Time = other.Time
	}
}

// sum adds the sizes of two steps, without overflow.
func sum(a, b time.Duration) time.Duration { return meta.Time(0).Add(a).Add(b).Sub(0) }

// putBack brings the times that the shard keeps down to a time of day that has fallen.
func (s *State) putBack(now meta.Time, by time.Duration) {
	t := &s.Timeline
	t.Served = min(t.Served, now)
	t.frozenSince = min(t.frozenSince, now)
	t.outages = slices.Clone(t.outages)
	for i := range t.outages {
		t.outages[i].Ended = min(t.outages[i].Ended, now)
	}
	t.dedup = t.dedup.shifted(-by)
	s.history.putBack(now)
}

// join is one correction that retimes every key that either does. Its id is new, so that no earlier walk can end it.
func (c correction) join(other correction) correction {
	return correction{
		id:   max(c.id, other.id) + 1,
		from: meta.Sooner(c.from, other.from), through: max(c.through, other.through), by: sum(c.by, other.by),
	}
}

// joinSteps gives the steps after a merge. All the keys are taken to have been in doubt whenever either shard's were.
func (t *Timeline) joinSteps(right Timeline) *clockSteps {
	a, b := t.clockSteps(), right.clockSteps()
	joined := clockSteps{
		provisionalSince: meta.Sooner(a.provisionalSince, b.provisionalSince), unconfirmed: a.unconfirmed || b.unconfirmed,
		fellTo: meta.Sooner(a.fellTo, b.fellTo), fellBy: max(a.fellBy, b.fellBy),
	}
	if a.correction.id != 0 || b.correction.id != 0 {
		joined.correction = a.correction.join(b.correction)
		joined.correction.by = max(a.correction.by, b.correction.by)
	}
	return joined.orNil()
}

// retimed gives a version the expiry that it would have had with right clocks. Doing that twice changes nothing more.
func (t *Timeline) retimed(v store.Version, now meta.Time) store.Version {
	steps, renewed := t.clockSteps(), v.Renewed()
	c := steps.correction
	switch {
	case c.id == 0 || v.Expires == 0:
		return v
	case steps.fellBy > 0 && renewed > now.Add(FallTolerance):
		// In format 1, a key that was renewed for less than it had left also seems to have been renewed in the future.
		return v.WithExpiry(v.Expires.Add(-min(renewed.Sub(now), steps.fellBy)), now)
	case c.by > 0 && c.from <= renewed && renewed <= c.through:
		return v.WithExpiry(v.Expires.Add(min(c.by, max(now.Sub(renewed), 0))), max(now, c.through+1))
	default:
		return v
	}
}

func (t *Timeline) needsRetiming(v store.Version) bool {
	return t.retimed(v, t.Time).Expires != v.Expires
}

// retime applies a RETIME: it corrects the expiry of a key, if that still needs it.
func (m *Machine) retime(key []byte) result {
	v, _ := m.data.Newest(key, nil)
	if retimed := m.state.Timeline.retimed(v, m.now().time); retimed.Expires != v.Expires {
		m.rewrite(retimed)
	}
	return result{revision: m.state.Revision}
}

func retiming(key []byte) *wire.Write { return &wire.Write{Kind: wire.Write_RETIME, Key: key} }

// CorrectionWalk is a leader's progress through the index of expiries. The zero value has yet to begin.
type CorrectionWalk struct {
	// ID is that of the correction, and Done says that every key has been looked at.
	ID   meta.Uptime
	Done bool
	keys meta.Range
	next store.Expiry
}

// Correct carries a walk on over so many entries, or about so many bytes of keys, and lists the writes that retime them.
// The walk starts again after another step, a split or a merge.
func (m *Machine) Correct(w CorrectionWalk, steps, bytes int) (CorrectionWalk, []*wire.Write) {
	id, keys := m.state.Timeline.Correction(), m.state.Descriptor.Range
	if id == 0 || m.state.Indexing() {
		return CorrectionWalk{}, nil
	}
	if w.ID != id || w.keys != keys {
		w = CorrectionWalk{ID: id, keys: keys}
	}
	if w.Done {
		return w, nil
	}
	var writes []*wire.Write
	for e := range m.data.Expiries(w.next) {
		if steps <= 0 || bytes <= 0 {
			w.next = e
			return w, writes
		}
		steps--
		if v, current := m.indexed(e); current && m.state.Timeline.needsRetiming(v) {
			writes = append(writes, retiming(v.Key))
			bytes -= len(v.Key)
		}
	}
	w.Done = true
	return w, writes
}

func (c *clockSteps) proto() *wire.ClockSteps {
	if c == nil {
		return nil
	}
	return &wire.ClockSteps{
		ProvisionalSince: int64(c.provisionalSince), FellTo: int64(c.fellTo), FellBy: c.fellBy.Microseconds(),
		Correction: int64(c.correction.id), PostponeFrom: int64(c.correction.from), PostponeThrough: int64(c.correction.through),
		PostponeBy: c.correction.by.Microseconds(), Unconfirmed: c.unconfirmed,
	}
}

func stepsFrom(p *wire.ClockSteps) *clockSteps {
	if p == nil {
		return nil
	}
	return &clockSteps{
		provisionalSince: meta.Time(p.ProvisionalSince), fellTo: meta.Time(p.FellTo), fellBy: meta.Time(p.FellBy).Sub(0),
		unconfirmed: p.Unconfirmed,
		correction: correction{
			id: meta.Uptime(p.Correction), from: meta.Time(p.PostponeFrom), through: meta.Time(p.PostponeThrough),
			by: meta.Time(p.PostponeBy).Sub(0),
		},
	}
}
