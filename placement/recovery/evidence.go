package recovery

import (
	"cmp"
	"maps"
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

// The evidence holds at most so many transactions that only versions tell of, and so many bytes of their keys.
// Any beyond that are taken for torn.
const (
	maxSuspects = 100_000
	maxKeyBytes = 64 << 20
	// keyOverhead is about what a key takes in memory besides its bytes.
	keyOverhead = 96
)

// name tells transactions apart: an attempt by its tag, and any other by its revision.
type name struct {
	tag      meta.AttemptTag
	revision meta.Revision
}

func nameOf(version *wire.Trace, tie meta.Tie) name {
	if tie.Attempt != 0 {
		return name{tag: tie.Attempt}
	}
	return name{revision: meta.Revision(version.Revision)}
}

// evidence gathers what the survivors know of the transactions that a disaster has touched, in two passes.
// The first finds the suspects: those with a lock, a decision, a version or a link in a gap. The second finds all their versions.
type evidence struct {
	sources
	known    map[name]*transaction
	suspects map[name]bool
	keyBytes int
	// unlisted is the lowest revision of a transaction for which there was no room, or 0.
	unlisted meta.Revision
	// horizon is the highest of any source, and unchecked the highest that may have taken a link into a gap with it.
	horizon, unchecked meta.Revision
}

func gather(c Cluster, s sources) (*evidence, error) {
	e := &evidence{sources: s, known: map[name]*transaction{}, suspects: map[name]bool{}}
	earliestGap := s.earliestGap()
	err := s.trace(c, &wire.Sieve{After: int64(earliestGap), Gaps: s.gaps}, func(traces *wire.Traces) {
		e.noteHorizon(traces, earliestGap)
		e.findSuspects(traces)
	})
	if err != nil || len(e.suspects) == 0 {
		return e, err
	}
	return e, s.trace(c, e.sieveForSuspects(), e.addVersions)
}

func (e *evidence) noteHorizon(traces *wire.Traces, earliestGap meta.Revision) {
	horizon := meta.Revision(traces.GcThreshold)
	e.horizon = max(e.horizon, horizon)
	if min(horizon, meta.Revision(traces.Linked)) > earliestGap {
		e.unchecked = max(e.unchecked, horizon)
	}
}

func (e *evidence) transaction(n name) *transaction {
	if e.known[n] == nil {
		e.known[n] = &transaction{tag: n.tag}
	}
	return e.known[n]
}

func (e *evidence) findSuspects(traces *wire.Traces) {
	for _, lock := range traces.Locks {
		t := e.noteAttempt(lock.Attempt, meta.Reach(lock.Part).Proto())
		t.locks = append(t.locks, lock)
	}
	for _, decision := range traces.Decisions {
		e.noteAttempt(decision, decision.Prepared...)
	}
	for _, version := range traces.Versions {
		tie, _ := meta.Link(version.Link).Read(version.Key)
		n := nameOf(version, tie)
		if len(e.suspects) >= maxSuspects && !e.suspects[n] {
			e.unlisted = meta.Sooner(e.unlisted, meta.Revision(version.Revision))
			continue
		}
		e.suspects[n] = true
		e.noteVersion(e.transaction(n), version, tie)
	}
}

// noteAttempt takes a lock's or a decision, and the keys that it is known to have locked.
func (e *evidence) noteAttempt(attempt *api.Attempt, locked ...*api.Span) *transaction {
	n := name{tag: meta.TagOf(attempt)}
	t := e.transaction(n)
	if commit := meta.Revision(attempt.Commit); commit != 0 {
		t.decision = attempt
		t.noteCommit(commit, attempt.Otherwise, e.gaps.Holding(attempt.PrimaryKey, commit) == nil)
	}
	if e.inGap(meta.Only(string(attempt.PrimaryKey))) || slices.ContainsFunc(meta.Ranges(locked), e.inGap) {
		e.suspects[n] = true
	}
	return t
}

func (e *evidence) noteVersion(t *transaction, version *wire.Trace, tie meta.Tie) {
	revision := meta.Revision(version.Revision)
	t.noteCommit(revision, tie.Otherwise, e.gaps.Holding(version.Key, revision) == nil)
}

func (e *evidence) sieveForSuspects() *wire.Sieve {
	sieve := &wire.Sieve{After: int64(meta.Newest)}
	for _, n := range e.namesOfSuspects() {
		if t := e.known[n]; t.commit != 0 {
			sieve.After = min(sieve.After, int64(t.commit)-1)
		} else {
			sieve.After = min(sieve.After, t.locks[0].Revision)
		}
		if n.tag != 0 {
			sieve.Attempts = append(sieve.Attempts, uint64(n.tag))
		} else {
			sieve.Revisions = append(sieve.Revisions, int64(n.revision))
		}
	}
	return sieve
}

func (e *evidence) namesOfSuspects() []name {
	return slices.SortedFunc(maps.Keys(e.suspects), func(a, b name) int {
		return cmp.Or(cmp.Compare(a.tag, b.tag), cmp.Compare(a.revision, b.revision))
	})
}

func (e *evidence) addVersions(traces *wire.Traces) {
	for _, version := range traces.Versions {
		tie, _ := meta.Link(version.Link).Read(version.Key)
		t := e.transaction(nameOf(version, tie))
		e.noteVersion(t, version, tie)
		if e.keyBytes += len(version.Key) + keyOverhead; e.keyBytes > maxKeyBytes {
			t.partial = true
		} else {
			t.versions = append(t.versions, write{key: string(version.Key), tie: tie})
		}
	}
}
