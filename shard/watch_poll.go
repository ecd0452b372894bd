package shard

import (
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/store"
)

// PollLimits bounds the work for one poll.
type PollLimits struct {
	Now meta.Revision
	// Bytes cuts the answer, and Room is about what the shard may use for lists of changes.
	Bytes, Room int
	// Steps is how many versions to walk. Only a poll that has the turn keeps what it has found if they run out.
	Steps   int
	HasTurn bool
}

// Poll gives the changes after the request's revision, and a resolved timestamp through which they are complete. A watch is
// only a cursor over the stored versions, so the shard keeps nothing for one that has stopped asking.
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
	if err := m.state.checkReadable(after); err != nil {
		return nil, err
	}
	if m.recent == nil {
		m.recent = &recentChanges{from: m.state.Revision}
	}
	m.recent.room = limits.Room / recentShare
	m.state.WatchedUntil = limits.Now.Add(watchedFor)
	m.recent.trim(limits.Now)

	answer, err := m.changesAfter(after, r, limits)
	if err != nil {
		return nil, err
	}
	if len(answer.Events) > 0 || r.WaitExpired || request.Until != 0 && answer.ResolvedTimestamp >= request.Until {
		return answer, nil
	}
	r.seen = meta.Revision(answer.ResolvedTimestamp)
	return nil, ErrWait
}

// changesAfter gives one answer's worth of changes: from memory if the poll has kept up, and else from a backlog. The
// resolved timestamp stays below any lock on the watched keys, since that lock's writes may land just above it.
func (m *Machine) changesAfter(after meta.Revision, r *Reading, limits PollLimits) (*api.Changes, error) {
	resolved := m.state.newest(r)
	for _, keys := range r.ranges {
		resolved = min(resolved, m.locks.oldestWriter(keys)-1)
	}
	if resolved <= after {
		return &api.Changes{ResolvedTimestamp: int64(after)}, nil
	}
	if after >= m.recent.from {
		found, reached := m.recent.find(r.ranges, after, resolved, limits.Bytes/rowCost)
		found, reached = page(found, reached, limits.Bytes)
		return &api.Changes{Events: m.recentEvents(found), ResolvedTimestamp: int64(reached)}, nil
	}
	b := m.recent.takeBacklog(r.ranges, after)
	if b == nil || len(b.changes) == 0 {
		b = m.walk(r, after, resolved, limits)
		if b == nil {
			return nil, ErrUnfinished
		}
	}
	found, reached := page(b.changes, b.Through, limits.Bytes)
	if reached < b.Through {
		m.recent.keepBacklog(b)
	}
	if len(found) == 0 && b.Through < resolved {
		r.seen = b.Through // The shard has moved on during the walk.
		return m.changesAfter(b.Through, r, limits)
	}
	return &api.Changes{Events: m.storedEvents(found), ResolvedTimestamp: int64(reached)}, nil
}

// walk searches one more stretch of the stored versions for a poll's backlog, and gives nil until the search is finished.
// The changes that it looks for are final, so it needs no snapshot between its stretches.
func (m *Machine) walk(r *Reading, after, through meta.Revision, limits PollLimits) *backlog {
	b := r.walk
	r.walk = nil
	if b == nil {
		b = &backlog{ChangeSearch: store.ChangeSearch{Ranges: r.ranges, After: after, Through: through}}
	}
	room := limits.Room / (1 + len(m.recent.backlogs))
	b.From = m.data.Changes(b.ChangeSearch, limits.Steps, func(c store.Change) { b.add(c, room) })
	if b.From == nil {
		slices.SortFunc(b.changes, inOrder)
		return b
	}
	if limits.HasTurn {
		r.walk = b
	}
	return nil
}

// page cuts changes after a whole revision: at the resolved timestamp, or sooner once their events have about limit bytes.
func page(changes []store.Change, resolved meta.Revision, limit int) (first []store.Change, reached meta.Revision) {
	for i, c := range changes {
		if c.Revision > resolved {
			return changes[:i], resolved
		}
		if i > 0 && limit <= 0 && c.Revision != changes[i-1].Revision {
			return changes[:i], c.Revision - 1
		}
		limit -= rowCost + len(c.Key) + c.ValueBytes
	}
	return changes, resolved
}

// recentEvents reads the versions of changes that were listed in memory. Most are in the cache.
func (m *Machine) recentEvents(changes []store.Change) []*api.Event {
	events := make([]*api.Event, len(changes))
	for i, c := range changes {
		events[i] = eventOf(m.data.At([]byte(c.Key), c.Revision))
	}
	return events
}

// storedEvents reads the versions of a backlog's changes.
func (m *Machine) storedEvents(changes []store.Change) []*api.Event {
	events := make([]*api.Event, len(changes))
	m.data.ReadChanges(changes, func(i int, v store.Version) { events[i] = eventOf(v) })
	return events
}

func eventOf(v store.Version) *api.Event {
	return &api.Event{Key: v.Key, Value: v.Value, Revision: int64(v.Revision), Expires: int64(v.Expires), Deleted: v.Deleted}
}

// ForgetWatchers frees the recent changes of a shard that nobody has polled for a while.
func (m *Machine) ForgetWatchers(now meta.Revision) {
	if m.state.WatchedUntil <= now {
		m.forgetRecent()
	}
}

func (m *Machine) forgetRecent() {
	m.recent = nil
	m.state.WatchedUntil = 0
}
