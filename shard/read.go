package shard

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sort"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/store"
)

// The reasons why a read gives no answer.
var (
	ErrElsewhere = errors.New("the read does not start in this shard")
	ErrCompacted = errors.New("no longer in the history")
	// ErrWait asks for the read to be tried again when more has been applied.
	ErrWait = errors.New("waiting for the log")
	// ErrUnfinished asks for the read to be carried on in another job.
	ErrUnfinished = errors.New("more to walk")
)

// Reading is what a read keeps from one try to the next.
//
// A transaction is acknowledged while some of its keys are still locked. So a read that must hold every acknowledged
// write first waits for the locks that it finds, and only then picks its revision. Any read waits for the locks at or
// below its revision, since their writes may land there.
type Reading struct {
	// AtLeast is a revision through which the caller knows that nothing more can be applied.
	AtLeast meta.Revision
	// WaitExpired says that the read's first timeout has passed. A poll then answers without events, and a read that insists on
	// covering the whole shard stops waiting for locks on other keys.
	WaitExpired bool
	// Exhausted is set by a poll's answer if the poll has now had all that is applied, and no lock may add to that.
	Exhausted bool
	// Counted says that AtLeast is from the counter of an etcd cluster. For a fresh read it then holds every acknowledged
	// write, in every shard.
	Counted bool
	// LeaderClock, unless 0, is what the leader's HLC read at some time after the reader's transaction began.
	LeaderClock meta.Revision

	// found is the shard's revision at the first try in this generation, and chosen the one to read at.
	generation    meta.Generation
	found, chosen meta.Revision
	// covers says that chosen holds every acknowledged write in the shard.
	covers bool

	// A poll has found nothing in its ranges through seen.
	ranges []meta.Range
	seen   meta.Revision
	// walk is the unfinished search of a poll that has the turn.
	walk *backlog
}

// begin starts a try of a read that picks its own revision. After a change of the shard the read starts over.
func (s *State) begin(r *Reading) {
	if generation := s.Descriptor.Generation; r.generation != generation {
		r.generation = generation
		r.found = s.Revision
		r.chosen = 0
	}
	if r.chosen < s.GCThreshold {
		r.chosen = 0 // The GC threshold rose while the read waited, and any later revision is as good.
	}
}

// newest is the highest revision that a read can use: nothing more can be applied at or below it, except on locked keys.
func (s *State) newest(r *Reading) meta.Revision { return max(s.Revision, r.AtLeast) }

// checkReadable refuses a revision below the GC threshold, and has the read wait while the shard is halted.
func (s *State) checkReadable(revision meta.Revision) error {
	if s.halted() {
		return ErrWait
	}
	if revision < s.GCThreshold {
		return fmt.Errorf("revision %d is %w: the oldest that can be read is %d", revision, ErrCompacted, s.GCThreshold)
	}
	return nil
}

// Get reads the newest values of a prefix of keys: at least one, and no more once it has limit bytes.
func (m *Machine) Get(keys [][]byte, limit int) []*api.Result {
	results := newMessages[api.Result](len(keys))
	if len(keys) >= store.MinPrefetch {
		m.data.Prefetch(slices.Values(keys))
	}
	var values []byte
	for i, key := range keys {
		if len(values) >= limit {
			return results[:i]
		}
		if !m.state.holds(key) || m.state.Descriptor.Frozen != nil {
			results[i].Outcome = api.Outcome_ELSEWHERE
			continue
		}
		if m.state.halted() || m.locks.writer(key) != nil {
			results[i].Outcome = api.Outcome_LOCKED // The other keys must not wait with it.
			continue
		}
		var v store.Version
		v, values = m.data.Newest(key, values)
		report(v, results[i])
		if i == 0 && len(keys) > 1 {
			// Values tend to be alike, so the first one is a good guess at the room for the rest.
			values = make([]byte, 0, min(len(values)*(len(keys)-1), limit))
			limit -= len(v.Value)
		}
	}
	return results
}

// report puts a version that was read into a result.
func report(v store.Version, result *api.Result) {
	if v.Deleted {
		result.Outcome = api.Outcome_NOT_FOUND
	} else {
		result.Value, result.Revision, result.Expires = v.Value, int64(v.Revision), int64(v.Expires)
		result.CreateRevision, result.Version, result.Lease = int64(v.Created), v.Puts, int64(v.Lease)
	}
}

// Read reads a prefix of the request's keys at one revision: at least one, and no more once it has limit bytes.
func (m *Machine) Read(request *api.Read, r *Reading, limit int) (*api.Page, []*api.Result, error) {
	own, span := m.state.Descriptor.Range, meta.RangeFrom(request.Span)
	beyond := func(i int) bool { return own.End != "" && string(request.Keys[i]) >= own.End }
	keys := request.Keys[:sort.Search(len(request.Keys), beyond)]
	if len(keys) > 0 {
		span.Start = string(keys[0])
	}
	if !own.Contains(span.Start) || len(keys) == 0 && request.Span == nil || m.state.Descriptor.Frozen != nil {
		return nil, nil, ErrElsewhere
	}
	writer := meta.Newest
	for _, key := range keys {
		if lock := m.locks.writer(key); lock != nil {
			writer = min(writer, meta.Revision(lock.Revision))
		}
	}
	page := &api.Page{Revision: request.Revision}
	if request.Span != nil {
		writer = m.locks.oldestWriter(span)
		page.More, page.Resume = !own.Covers(span), []byte(own.End)
	}
	if request.Fresh && r.Counted {
		m.state.begin(r)
		r.chosen = cmp.Or(r.chosen, m.state.newest(r))
		page.Revision, page.Covered, page.More = int64(r.chosen), &api.Span{}, false
	} else if request.Fresh {
		m.state.begin(r)
		if r.chosen == 0 && (writer <= r.found || request.Insist && !r.WaitExpired && m.locks.oldestLock() <= r.found) {
			return nil, nil, ErrWait
		}
		m.freshen(page, keys, request.AboveAllClocks, r)
	}
	revision := meta.Revision(page.Revision)
	if err := m.state.checkReadable(revision); err != nil {
		return nil, nil, err
	}
	if len(keys) > 0 && writer <= revision {
		return nil, nil, ErrWait
	}
	results := newMessages[api.Result](len(keys))
	for i, key := range keys {
		if limit <= 0 {
			return page, results[:i], nil
		}
		report(m.data.At(key, revision), results[i])
		if request.Fresh && r.Counted {
			results[i].AsOf = page.Revision // The read may stand for a get that has met a lock.
		}
		limit -= len(results[i].Value)
	}
	return page, results, nil
}

// freshen raises a page's revision if that would miss a write to the keys, or without keys any write. Writes do not count
// if the nodes' clocks show that they were acknowledged after the transaction began.
func (m *Machine) freshen(page *api.Page, keys [][]byte, aboveAllClocks bool, r *Reading) {
	if r.chosen == 0 {
		asked := meta.Revision(page.Revision)
		changed := func(key []byte) bool { return m.data.KeyChangedAfter(key, asked) }
		r.chosen = asked
		certain := aboveAllClocks || r.LeaderClock != 0 && asked >= m.stamps.acknowledgedBy(r.LeaderClock, &m.state)
		if asked == 0 || asked < m.state.GCThreshold || !certain && (len(keys) == 0 || slices.ContainsFunc(keys, changed)) {
			r.chosen = max(asked, m.state.newest(r))
		}
		r.covers = aboveAllClocks || r.chosen >= m.state.Revision && m.locks.oldestLock() > r.found
	}
	page.Outlived = page.Revision != 0 && meta.Revision(page.Revision) < m.state.GCThreshold
	page.Revision = int64(r.chosen)
	if r.covers {
		page.Covered = m.state.Descriptor.Range.Proto()
	}
}
