package shard

import (
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// PollLimits bounds the work for one poll.
type PollLimits struct {
	Now meta.Revision
	// Bytes cuts the answer, and Room each list of changes that the shard keeps.
	Bytes, Room int
	// Steps is how many versions to walk. Only a poll that has the turn keeps what it has found if they run out.
	Steps   int
	HasTurn bool
}

// Poll gives the changes after the request's revision, and a mark through which they are complete. A watch is only a
// cursor over the stored versions, so the shard keeps nothing for one that has stopped asking.
func (m *Machine) Poll(request *api.Poll, r *Reading, limits PollLimits) (*api.Changes, error) {
	if r.ranges == nil {
		r.ranges = meta.Ranges(request.Spans)
	}
	switch own := m.state.Descriptor.Range; {
	case !own.Contains(r.ranges[0].Start) || m.state.Descriptor.Frozen != nil:
		return nil, ErrElsewhere
	case !own.ContainsBelow(r.ranges[len(r.ranges)-1].End):
		return &api.Changes{Straddles: true}, nil
	}
	after := max(meta.Revision(request.After), r.seen)
	if err := m.checkReadable(after); err != nil {
		return nil, err
	}
	if m.recent == nil {
		m.recent = &recent{from: m.state.Revision}
	}
	m.recent.room, m.state.WatchedUntil = limits.Room, limits.Now.Add(watchedFor)
	m.recent.trim(limits.Now)

	answer, err := m.changesAfter(after, r, limits)
	if err != nil {
		return nil, err
	}
	if len(answer.Events) > 0 || r.Hurried || request.Until != 0 && answer.Mark >= request.Until {
		return answer, nil
	}
	r.seen = meta.Revision(answer.Mark)
	return nil, ErrWait
}

func (m *Machine) changesAfter(after meta.Revision, r *Reading, limits PollLimits) (*api.Changes, error) {
	mark := m.newest(r)
	for _, keys := range r.ranges {
		mark = min(mark, m.pending.oldestWriter(keys)-1)
	}
	if mark <= after {
		return &api.Changes{Mark: int64(after)}, nil
	}
	if after >= m.recent.from {
		found, reached := m.recent.find(r.ranges, after, mark, limits.Bytes/rowCost)
		return m.events(found, reached, limits.Bytes), nil
	}
	b := m.recent.takeBacklog(r.ranges, after)
	if b == nil || len(b.changes) == 0 {
		if b = m.walk(r, after, mark, limits); b == nil {
			return nil, ErrUnfinished
		}
	}
	answer := m.events(b.changes, b.through, limits.Bytes)
	if meta.Revision(answer.Mark) < b.through {
		m.recent.keepBacklog(b)
	}
	if len(answer.Events) == 0 && b.through < mark {
		r.seen = b.through // The shard has moved on during the walk.
		return m.changesAfter(b.through, r, limits)
	}
	return answer, nil
}

// walk gives nil until it is finished. What it looks for is final, so it needs no snapshot between its stretches.
func (m *Machine) walk(r *Reading, after, through meta.Revision, limits PollLimits) *backlog {
	b := r.walk
	if r.walk = nil; b == nil {
		m.flushVersions()
		b = &backlog{ranges: r.ranges, after: after, through: through}
	}
	b.next = m.table.Recent(b.ranges, b.after, b.through, b.next, limits.Steps, func(key []byte, revision meta.Revision) bool {
		b.add(change{revision: revision, key: string(key)}, limits.Room)
		return true
	})
	if b.next == nil {
		slices.SortFunc(b.changes, inOrder)
		return b
	}
	if limits.HasTurn {
		r.walk = b
	}
	return nil
}

// events reads the versions of whole revisions, through a mark or until it has about limit bytes.
func (m *Machine) events(changes []change, mark meta.Revision, limit int) *api.Changes {
	answer := &api.Changes{Mark: int64(mark)}
	for i, c := range changes {
		if c.revision > mark {
			break
		}
		if i > 0 && limit <= 0 && c.revision != changes[i-1].revision {
			answer.Mark = int64(c.revision - 1)
			break
		}
		v := m.table.At([]byte(c.key), c.revision, m.flush)
		answer.Events = append(answer.Events, &api.Event{
			Key: v.Key, Value: v.Value, Revision: int64(v.Revision), Expires: int64(v.Expires), Deleted: v.Deleted,
		})
		limit -= rowCost + int(v.Size().Bytes)
	}
	return answer
}

// ForgetWatchers frees the recent changes of a shard that nobody has polled for a while.
func (m *Machine) ForgetWatchers(now meta.Revision) {
	if m.state.WatchedUntil <= now {
		m.forgetRecent()
	}
}

func (m *Machine) forgetRecent() { m.recent, m.state.WatchedUntil = nil, 0 }
