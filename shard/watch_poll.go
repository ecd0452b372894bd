package shard

import (
	"cmp"
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/store"
)

// PollLimits bounds the work for one poll.
type PollLimits struct {
	// Now is the node's HLC, which serves as the time.
	Now meta.Revision
	// Bytes is where an answer is cut, and Room is about what the shard may use for lists of changes.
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
		m.recent = &recentChanges{from: m.state.Revision, now: limits.Now}
	}
	m.recent.room = limits.Room / recentShare
	m.state.WatchedUntil = limits.Now.Add(watchedFor)
	m.recent.now = limits.Now
	m.recent.trim()

	from := bookmarkAfter(after)
	if after == meta.Revision(request.After) {
		from.key = string(request.Resume)
	}
	answer, err := m.changesFrom(from, r, newPager(m.data, request, limits), limits)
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

// changesFrom gives one answer's worth of changes: from memory if the poll has kept up, and else from a backlog. The
// resolved timestamp stays below any lock on the watched keys, since that lock's writes may land just above it.
func (m *Machine) changesFrom(from bookmark, r *Reading, pager pager, limits PollLimits) (*api.Changes, error) {
	after, resolved := from.revision-1, min(m.state.newest(r), m.oldestWriter(r.ranges)-1)
	if resolved <= after {
		return &api.Changes{ResolvedTimestamp: int64(after)}, nil
	}
	if after >= m.recent.from {
		found, reached := m.recent.find(r.ranges, after, resolved, pager.all/rowCost+1)
		return pager.page(from.onwards(found), from, bookmarkAfter(reached), readRecent), nil
	}
	b := m.recent.takeBacklog(r.ranges, from, pager.parts)
	if b == nil || len(b.changes) == 0 {
		b = m.walk(r, newBacklog(r.ranges, from, resolved, pager.parts), limits)
		if b == nil {
			return nil, ErrUnfinished
		}
	}
	if len(b.changes) == 0 && b.Through < resolved {
		r.seen = b.Through // The shard has moved on during the walk.
		return m.changesFrom(b.end, r, pager, limits)
	}
	answer := pager.page(b.changes, from, b.end, readStored)
	if len(answer.Events) < len(b.changes) {
		m.recent.keepBacklog(b)
	}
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
// The changes that it looks for are final, so it needs no snapshot between its stretches. It begins fresh unless it has begun.
func (m *Machine) walk(r *Reading, fresh *backlog, limits PollLimits) *backlog {
	b := cmp.Or(r.walk, fresh)
	r.walk = nil
	room := limits.Room / (1 + len(m.recent.backlogs))
	b.From = m.data.Changes(b.ChangeSearch, limits.Steps, func(c store.Change) { b.add(c, room) })
	if b.From == nil || b.filled() {
		slices.SortFunc(b.changes, inOrder)
		return b
	}
	if limits.HasTurn {
		r.walk = b
	}
	return nil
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
