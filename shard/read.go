package shard

import (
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
	// ErrUnfinished asks for it to be carried on in another job.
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
	// Hurried says that the read has waited long enough for what it can do without.
	Hurried bool

	// found is the shard's revision at the first try in this generation, and chosen the one to read at.
	generation    meta.Generation
	found, chosen meta.Revision
	// covers says that chosen holds every acknowledged write in the shard.
	covers bool

	// A poll has found nothing in its ranges through seen.
	ranges []meta.Range
	seen   meta.Revision
	walk   *backlog
}

func (m *Machine) begin(r *Reading) {
	if generation := m.state.Descriptor.Generation; r.generation != generation {
		r.generation, r.found, r.chosen = generation, m.state.Revision, 0
	}
	if r.chosen < m.state.GCThreshold {
		r.chosen = 0 // The history moved on while it waited, and any later revision is as good.
	}
}

func (m *Machine) newest(r *Reading) meta.Revision { return max(m.state.Revision, r.AtLeast) }

func (m *Machine) checkReadable(revision meta.Revision) error {
	if m.halted() {
		return ErrWait
	}
	if revision < m.state.GCThreshold {
		return fmt.Errorf("revision %d is %w: the oldest that can be read is %d", revision, ErrCompacted, m.state.GCThreshold)
	}
	return nil
}

// Get reads the newest values of a prefix of keys: at least one, and no more once it has limit bytes.
func (m *Machine) Get(keys [][]byte, limit int) []*api.Result {
	results := newMessages[api.Result](len(keys))
	var values []byte
	for i, key := range keys {
		if len(values) >= limit {
			return results[:i]
		}
		if !m.holds(key) || m.state.Descriptor.Frozen != nil {
			results[i].Outcome = api.Outcome_ELSEWHERE
			continue
		}
		if m.halted() || m.pending.writerOf(key) != meta.Newest {
			results[i].Outcome = api.Outcome_LOCKED // The other keys must not wait with it.
			continue
		}
		var v store.Version
		v, values = m.table.Newest(key, values)
		report(v, results[i])
		if i == 0 && len(keys) > 1 {
			// Values tend to be alike, so the first one is a good guess at the room for the rest.
			values = make([]byte, 0, min(len(values)*(len(keys)-1), limit))
			limit -= len(v.Value)
		}
	}
	return results
}

func report(v store.Version, result *api.Result) {
	if v.Deleted {
		result.Outcome = api.Outcome_NOT_FOUND
	} else {
		result.Value, result.Revision, result.Expires = v.Value, int64(v.Revision), int64(v.Expires)
	}
}

// Read reads a prefix of the request's keys at one revision: at least one, and no more once it has limit bytes.
func (m *Machine) Read(request *api.Read, r *Reading, limit int) (*api.Page, []*api.Result, error) {
	own, span := m.state.Descriptor.Range, meta.RangeFrom(request.Span)
	keys := request.Keys[:sort.Search(len(request.Keys), func(i int) bool { return own.End != "" && string(request.Keys[i]) >= own.End })]
	if len(keys) > 0 {
		span.Start = string(keys[0])
	}
	if !own.Contains(span.Start) || len(keys) == 0 && request.Span == nil || m.state.Descriptor.Frozen != nil {
		return nil, nil, ErrElsewhere
	}
	writer := meta.Newest
	for _, key := range keys {
		writer = min(writer, m.pending.writerOf(key))
	}
	page := &api.Page{Revision: request.Revision}
	if request.Span != nil {
		writer = m.pending.oldestWriter(span)
		page.More, page.Resume = !own.Covers(span), []byte(own.End)
	}
	if request.Fresh {
		if m.begin(r); r.chosen == 0 && (writer <= r.found || request.Insist && !r.Hurried && m.oldestLock() <= r.found) {
			return nil, nil, ErrWait
		}
		m.freshen(page, keys, r)
	}
	revision := meta.Revision(page.Revision)
	if err := m.checkReadable(revision); err != nil {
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
		report(m.table.At(key, revision, m.flush), results[i])
		limit -= len(results[i].Value)
	}
	return page, results, nil
}

// freshen raises a page's revision if that would miss a write to the keys, or without keys any write.
func (m *Machine) freshen(page *api.Page, keys [][]byte, r *Reading) {
	if r.chosen == 0 {
		asked := meta.Revision(page.Revision)
		changed := func(key []byte) bool {
			v, _ := m.table.Newest(key, nil)
			return v.Revision > asked
		}
		if r.chosen = asked; asked == 0 || asked < m.state.GCThreshold || len(keys) == 0 || slices.ContainsFunc(keys, changed) {
			r.chosen = max(asked, m.newest(r))
		}
		r.covers = r.chosen >= m.state.Revision && (m.pending == nil || m.oldestLock() > r.found)
	}
	page.Outlived = page.Revision != 0 && meta.Revision(page.Revision) < m.state.GCThreshold
	if page.Revision = int64(r.chosen); r.covers {
		page.Covered = m.state.Descriptor.Range.Proto()
	}
}
