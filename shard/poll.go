package shard

import (
	"cmp"
	"slices"
	"strings"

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
	m.recent.room, m.state.WatchedUntil = limits.Room/recentShare, limits.Now.Add(watchedFor)
	m.recent.trim(limits.Now)

	answer, err := m.changesAfter(after, r, limits)
	if err != nil {
		return nil, err
	}
	if len(answer.Events) > 0 || r.Hurried || request.Until != 0 && answer.ResolvedTimestamp >= request.Until {
		return answer, nil
	}
	r.seen = meta.Revision(answer.ResolvedTimestamp)
	return nil, ErrWait
}

func (m *Machine) changesAfter(after meta.Revision, r *Reading, limits PollLimits) (*api.Changes, error) {
	mark := m.newest(r)
	for _, keys := range r.ranges {
		mark = min(mark, m.pending.oldestWriter(keys)-1)
	}
	if mark <= after {
		return &api.Changes{ResolvedTimestamp: int64(after)}, nil
	}
	if after >= m.recent.from {
		found, reached := m.recent.find(r.ranges, after, mark, limits.Bytes/rowCost)
		found, reached = page(found, reached, limits.Bytes)
		return &api.Changes{Events: m.recentEvents(found), ResolvedTimestamp: int64(reached)}, nil
	}
	b := m.recent.takeBacklog(r.ranges, after)
	if b == nil || len(b.changes) == 0 {
		if b = m.walk(r, after, mark, limits); b == nil {
			return nil, ErrUnfinished
		}
	}
	found, reached := page(b.changes, b.through, limits.Bytes)
	if reached < b.through {
		m.recent.keepBacklog(b)
	}
	if len(found) == 0 && b.through < mark {
		r.seen = b.through // The shard has moved on during the walk.
		return m.changesAfter(b.through, r, limits)
	}
	return &api.Changes{Events: m.storedEvents(found), ResolvedTimestamp: int64(reached)}, nil
}

// walk gives nil until it is finished. What it looks for is final, so it needs no snapshot between its stretches.
func (m *Machine) walk(r *Reading, after, through meta.Revision, limits PollLimits) *backlog {
	b := r.walk
	if r.walk = nil; b == nil {
		m.flushVersions()
		b = &backlog{ranges: r.ranges, after: after, through: through}
	}
	b.next = m.table.Recent(b.ranges, b.after, b.through, b.next, limits.Steps, func(key []byte, revision meta.Revision, valueBytes int) bool {
		b.add(change{revision: revision, key: string(key), valueBytes: valueBytes}, limits.Room/(1+len(m.recent.backlogs)))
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

// page cuts changes after a whole revision: at a mark, or sooner once their events have about limit bytes.
func page(changes []change, mark meta.Revision, limit int) (first []change, reached meta.Revision) {
	for i, c := range changes {
		if c.revision > mark {
			return changes[:i], mark
		}
		if i > 0 && limit <= 0 && c.revision != changes[i-1].revision {
			return changes[:i], c.revision - 1
		}
		limit -= rowCost + len(c.key) + c.valueBytes
	}
	return changes, mark
}

// recentEvents finds most of the versions in the cache.
func (m *Machine) recentEvents(changes []change) []*api.Event {
	events := make([]*api.Event, len(changes))
	for i, c := range changes {
		events[i] = eventOf(m.table.At([]byte(c.key), c.revision, m.flush))
	}
	return events
}

// storedEvents reads flushed versions in the engine's order, which is several times faster than in their own.
func (m *Machine) storedEvents(changes []change) []*api.Event {
	if len(changes) == 0 {
		return nil
	}
	events, order := make([]*api.Event, len(changes)), make([]int, len(changes))
	for i := range order {
		order[i] = i
	}
	slices.SortFunc(order, func(a, b int) int { return cmp.Or(strings.Compare(changes[a].key, changes[b].key), b-a) })
	keys := meta.Only(changes[order[0]].key).Hull(meta.Only(changes[order[len(order)-1]].key))
	versions := m.table.NewPicker(keys, changes[0].revision-1)
	defer versions.Close()
	for _, i := range order {
		events[i] = eventOf(versions.Pick([]byte(changes[i].key), changes[i].revision))
	}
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

func (m *Machine) forgetRecent() { m.recent, m.state.WatchedUntil = nil, 0 }
