package shard

import (
	"cmp"
	"math"
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/store"
)

// PollLimits bounds the work for one poll.
type PollLimits struct {
	Now meta.Revision
	// Bytes cuts the answer after its first revision, and Room is about what the shard may use for lists of changes.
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

	answer, err := m.changesAfter(after, r, pageLimitFor(request, limits), limits)
	if err != nil {
		return nil, err
	}
	if len(answer.Events) > 0 || answer.NextBytes > 0 {
		return answer, nil
	}
	if r.WaitExpired || request.Until != 0 && answer.ResolvedTimestamp >= request.Until {
		r.Exhausted = meta.Revision(answer.ResolvedTimestamp) >= m.state.Revision && m.oldestWriter(r.ranges) == meta.Newest
		return answer, nil
	}
	r.seen = meta.Revision(answer.ResolvedTimestamp)
	return nil, ErrWait
}

// changesAfter gives one answer's worth of changes: from memory if the poll has kept up, and else from a backlog. The
// resolved timestamp stays below any lock on the watched keys, since that lock's writes may land just above it.
func (m *Machine) changesAfter(after meta.Revision, r *Reading, limit pageLimit, limits PollLimits) (*api.Changes, error) {
	resolved := min(m.state.newest(r), m.oldestWriter(r.ranges)-1)
	if resolved <= after {
		return &api.Changes{ResolvedTimestamp: int64(after)}, nil
	}
	if after >= m.recent.from {
		found, reached := m.recent.find(r.ranges, after, resolved, limit.all/rowCost+1)
		found, answer := limit.cut(found, reached)
		answer.Events = m.recentEvents(found)
		return answer, nil
	}
	b := m.recent.takeBacklog(r.ranges, after)
	if b == nil || len(b.changes) == 0 {
		b = m.walk(r, after, resolved, limits)
		if b == nil {
			return nil, ErrUnfinished
		}
	}
	if len(b.changes) == 0 && b.Through < resolved {
		r.seen = b.Through // The shard has moved on during the walk.
		return m.changesAfter(b.Through, r, limit, limits)
	}
	found, answer := limit.cut(b.changes, b.Through)
	if answer.NextBytes > 0 {
		m.recent.keepBacklog(b)
	}
	answer.Events = m.storedEvents(found)
	return answer, nil
}

// oldestWriter is the revision of the oldest lock that may write in some ranges, or meta.Newest.
func (m *Machine) oldestWriter(ranges []meta.Range) meta.Revision {
	oldest := meta.Newest
	for _, keys := range ranges {
		oldest = min(oldest, m.locks.oldestWriter(keys))
	}
	return oldest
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

// pageLimit is the most bytes that an answer may have: in its first revision, and in all if it has more than one.
type pageLimit struct{ first, all int }

func pageLimitFor(request *api.Poll, limits PollLimits) pageLimit {
	asked := cmp.Or(int(request.Bytes), math.MaxInt)
	return pageLimit{first: asked, all: min(asked, limits.Bytes)}
}

// cut takes the whole revisions that fit from some changes, which are complete through the resolved timestamp. It also gives
// their answer, without its events.
func (l pageLimit) cut(changes []store.Change, resolved meta.Revision) ([]store.Change, *api.Changes) {
	taken, total := 0, 0
	for taken < len(changes) && changes[taken].Revision <= resolved {
		revision, end, size := changes[taken].Revision, taken, 0
		for ; end < len(changes) && changes[end].Revision == revision; end++ {
			size += rowCost + len(changes[end].Key) + changes[end].ValueBytes
		}
		total += size
		if size > l.first || taken > 0 && total > l.all {
			return changes[:taken], &api.Changes{ResolvedTimestamp: int64(revision - 1), NextBytes: uint32(size)}
		}
		taken = end
	}
	return changes[:taken], &api.Changes{ResolvedTimestamp: int64(resolved)}
}

// recentEvents reads the versions of changes that were listed in memory. Most are in the cache.
func (m *Machine) recentEvents(changes []store.Change) []*api.Event {
	events := make([]*api.Event, len(changes))
	for i, c := range changes {
		v := store.Version{Key: []byte(c.Key), Revision: c.Revision, Deleted: true}
		if !c.Deleted {
			v = m.data.At(v.Key, c.Revision)
		}
		events[i] = eventOf(v)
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
