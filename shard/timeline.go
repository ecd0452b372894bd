package shard

import (
	"cmp"
	"time"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

// Applying reads no clock. Each command carries its leader's readings instead, and the shard keeps what it needs of them.

// Stamp is the times that a command carries.
type Stamp struct {
	// Time is the time of day. In a command with writes it is the first one's, and each later one is a microsecond on.
	Time   meta.Time
	Uptime meta.Uptime
	// Provisional says that Time may be behind the true time: the leader is not sure of it, or is holding out against a leap.
	Provisional bool
	// Unconfirmed says that the leader has yet to hear enough other nodes since its start, so Uptime may be behind too.
	Unconfirmed bool
	// HistoryStart is where the history setting ends, or 0 while all history is held. Versions that were replaced more than
	// Surplus before it may go.
	HistoryStart meta.Time
	Surplus      time.Duration
	// Retention is for how much of the shard's service a dedup record is kept.
	Retention time.Duration
	// Served is the last time at which the leader knows the shard to have served, and ServingFor how long it has
	// been serving without a break.
	Served     meta.Time
	ServingFor time.Duration
	// Outage is one that the shard's state may lack, or zero.
	Outage Outage
	// Corrected ends the Correction with this id.
	Corrected meta.Uptime
}

// Proto is the stamp as it is logged.
func (s Stamp) Proto() *wire.Stamp {
	return &wire.Stamp{
		Time: int64(s.Time), Uptime: int64(s.Uptime), Provisional: s.Provisional, HistoryStart: int64(s.HistoryStart),
		RetentionMs: s.Retention.Milliseconds(), Served: int64(s.Served), ServingFor: s.ServingFor.Microseconds(),
		Outage: s.Outage.proto(), Corrected: int64(s.Corrected), Unconfirmed: s.Unconfirmed, Surplus: s.Surplus.Microseconds(),
	}
}

func stampFrom(p *wire.Stamp) Stamp {
	return Stamp{
		Time: meta.Time(p.Time), Uptime: meta.Uptime(p.Uptime), Provisional: p.Provisional, HistoryStart: meta.Time(p.HistoryStart),
		Retention: time.Duration(p.RetentionMs) * time.Millisecond, Served: meta.Time(p.Served),
		ServingFor: micros(p.ServingFor), Outage: outageFrom(p.Outage), Corrected: meta.Uptime(p.Corrected),
		Unconfirmed: p.Unconfirmed, Surplus: micros(p.Surplus),
	}
}

// micros reads a length of time as messages carry it.
func micros(length int64) time.Duration { return time.Duration(length) * time.Microsecond }

// Timeline is what a shard's commands have told it of time. It is alike on all replicas.
// Copies of a State share what it points to, so that is never changed in place.
type Timeline struct {
	// Time is the last command's. It falls when the clocks are put back.
	Time meta.Time
	// Uptime never falls, whoever leads, and through splits and merges.
	Uptime meta.Uptime
	// Served is a time through which outages holds every outage whose grace may still last.
	Served  meta.Time
	outages outages
	// frozenSince is, from a merge until the next command, when the absorbed shard last served.
	frozenSince meta.Time
	// dedup holds the next values of the dedup threshold.
	dedup dedupSchedule
	// steps is nil unless the time of day has stepped, or may.
	steps *clockSteps
}

// moment is when a write takes effect.
type moment struct {
	revision meta.Revision
	time     meta.Time
}

// momentFrom is the reverse of differingTime.
func momentFrom(revision, time int64) moment {
	return moment{revision: meta.Revision(revision), time: meta.Time(cmp.Or(time, revision))}
}

// differingTime is how a moment's time is stored and sent: as 0 if it is equal to the revision, which it nearly always is,
// and always was in format 1.
func (at moment) differingTime() int64 {
	if at.time == meta.Time(at.revision) {
		return 0
	}
	return int64(at.time)
}

// now is the moment of the write that is being applied.
func (m *Machine) now() moment {
	return moment{revision: m.state.Revision, time: meta.Time(m.state.Revision - m.revisionLead)}
}

// uptime is the shard's. The entries of format 1 carry none, and have their deadlines and first sendings in revisions.
func (s *State) uptime() meta.Uptime {
	if !s.hasStamps() {
		return meta.Uptime(s.Revision)
	}
	return s.Timeline.Uptime
}

// hasStamps reports whether the shard's log has reached the entry from which commands carry a Stamp.
func (s *State) hasStamps() bool { return s.Version >= stampedVersion }

// stampedVersion is the first version whose commands carry a Stamp.
const stampedVersion meta.Version = 2

// upgrade switches the shard to the rules of a later version, at the entry that names it.
func (s *State) upgrade(to meta.Version) {
	if !s.hasStamps() && to >= stampedVersion {
		// A node's uptime carries on from its revisions, so first sendings, deadlines and the dedup threshold keep their
		// meaning.
		s.Timeline = Timeline{Time: meta.Time(s.Revision), Uptime: meta.Uptime(s.Revision)}
		s.Timeline.dedup.thresholdTime = meta.Time(s.DedupThreshold)
	}
	s.Version = max(s.Version, to)
}

// takeStamp applies what a command says of time, and gives the time before which history may go.
func (m *Machine) takeStamp(command *wire.Command) (historyStart meta.Time) {
	m.state.upgrade(meta.Version(command.Version))
	m.state.DedupThreshold = max(m.state.DedupThreshold, meta.Uptime(command.DedupThreshold))
	if command.Stamp == nil {
		m.revisionLead = 0
		return meta.Time(command.GcThreshold)
	}
	stamp := stampFrom(command.Stamp)
	m.state.advanceTime(stamp)
	m.revisionLead = meta.Revision(command.Revision) - meta.Revision(stamp.Time)
	return stamp.HistoryStart
}

// advanceTime applies a command's stamp.
func (s *State) advanceTime(stamp Stamp) {
	t := &s.Timeline
	elapsed := max(stamp.Uptime.Sub(t.Uptime), 0)
	t.Uptime = max(t.Uptime, stamp.Uptime)
	s.followStep(stamp, elapsed)
	t.Time = stamp.Time
	if t.frozenSince != 0 {
		t.outages = t.outages.with(Outage{Ended: t.Time, Length: t.Time.Sub(t.frozenSince)})
		t.frozenSince = 0
	}
	if stamp.Outage.Ended > t.Served {
		t.outages = t.outages.with(stamp.Outage)
	}
	t.outages = t.outages.lastingPast(t.Time)
	t.Served = max(t.Served, stamp.Served)
	s.age(min(stamp.ServingFor, elapsed), stamp.Retention)
}

// absorb takes in the timeline of the shard to the right, which has been frozen since it last served.
func (t *Timeline) absorb(right Timeline) {
	t.steps = t.joinSteps(right)
	t.Time = max(t.Time, right.Time)
	t.Uptime = max(t.Uptime, right.Uptime)
	t.frozenSince = meta.Sooner(meta.Sooner(t.frozenSince, right.frozenSince), max(right.Served, 1))
	for _, outage := range right.outages {
		t.outages = t.outages.with(outage)
	}
	t.dedup = t.dedup.join(right.dedup)
}

func (t Timeline) proto() *wire.Timeline {
	p := &wire.Timeline{
		Time: int64(t.Time), Uptime: int64(t.Uptime), Served: int64(t.Served), FrozenSince: int64(t.frozenSince),
		DedupThresholdTime: int64(t.dedup.thresholdTime), ServedSinceMark: t.dedup.progress.Microseconds(), Steps: t.steps.proto(),
	}
	for _, outage := range t.outages {
		p.Outages = append(p.Outages, outage.proto())
	}
	for _, mark := range t.dedup.marks {
		p.DedupMarks = append(p.DedupMarks, &wire.Moment{Uptime: int64(mark.uptime), Time: int64(mark.time)})
	}
	return p
}

func timelineFrom(p *wire.Timeline) Timeline {
	t := Timeline{
		Time: meta.Time(p.GetTime()), Uptime: meta.Uptime(p.GetUptime()), Served: meta.Time(p.GetServed()),
		frozenSince: meta.Time(p.GetFrozenSince()), steps: stepsFrom(p.GetSteps()),
		dedup: dedupSchedule{thresholdTime: meta.Time(p.GetDedupThresholdTime()), progress: micros(p.GetServedSinceMark())},
	}
	for _, outage := range p.GetOutages() {
		t.outages = append(t.outages, outageFrom(outage))
	}
	for _, stored := range p.GetDedupMarks() {
		t.dedup.marks = append(t.dedup.marks, mark{uptime: meta.Uptime(stored.Uptime), time: meta.Time(stored.Time)})
	}
	return t
}
