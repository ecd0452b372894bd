package recovery

import (
	"cmp"
	"maps"
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

// These bound the memory that the evidence takes: the number of transactions that are known only from versions, and the bytes
// of their keys. A transaction for which there is no room is taken to be torn.
const (
	maxSuspects = 100_000
	maxKeyBytes = 64 << 20
	// keyOverhead is about what a key takes in memory besides its bytes.
	keyOverhead = 96
)

// txnID tells transactions apart: one that spans shards by its attempt's tag, and any other by its revision.
type txnID struct {
	tag      meta.AttemptTag
	revision meta.Revision
}

func txnIDOf(version *wire.Trace, tie meta.Tie) txnID {
	if tie.Attempt != 0 {
		return txnID{tag: tie.Attempt}
	}
	return txnID{revision: meta.Revision(version.Revision)}
}

// evidence is what the survivors know of the transactions that the loss has touched.
type evidence struct {
	sources
	known map[txnID]*transaction
	// suspects is the known transactions that may be torn: those with a lock, a decision, a version or a link in a gap.
	suspects map[txnID]bool
	// keyBytes is the memory taken by the keys of the suspects' versions.
	keyBytes int
	// unlisted is the lowest revision of a transaction for which there was no room, or 0.
	unlisted meta.Revision
	// gcThreshold is the highest of any source. No rollback can go below it.
	gcThreshold meta.Revision
	// unchecked is the highest GC threshold below which a version that linked into a gap may have been collected, or 0.
	unchecked meta.Revision
}

// gatherEvidence asks the sources twice. The first pass finds the suspects, and the second finds all their versions.
func gatherEvidence(c Cluster, s sources) (*evidence, error) {
	e := &evidence{sources: s, known: map[txnID]*transaction{}, suspects: map[txnID]bool{}}
	earliestGap := s.earliestGap()
	err := s.trace(c, &wire.VersionFilter{After: int64(earliestGap), Gaps: s.gaps}, func(traces *wire.Traces) {
		e.noteGCThreshold(traces, earliestGap)
		e.findSuspects(traces)
	})
	if err != nil || len(e.suspects) == 0 {
		return e, err
	}
	return e, s.trace(c, e.filterForSuspects(), e.addVersions)
}

func (e *evidence) noteGCThreshold(traces *wire.Traces, earliestGap meta.Revision) {
	gcThreshold := meta.Revision(traces.GcThreshold)
	e.gcThreshold = max(e.gcThreshold, gcThreshold)
	if min(gcThreshold, meta.Revision(traces.Linked)) > earliestGap {
		e.unchecked = max(e.unchecked, gcThreshold)
	}
}

// transaction finds a transaction, or adds it.
func (e *evidence) transaction(id txnID) *transaction {
	if e.known[id] == nil {
		e.known[id] = &transaction{tag: id.tag}
	}
	return e.known[id]
}

// findSuspects takes a page of the first pass, whose versions all lie in a gap or link into one.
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
		id := txnIDOf(version, tie)
		if len(e.suspects) >= maxSuspects && !e.suspects[id] {
			e.unlisted = meta.Sooner(e.unlisted, meta.Revision(version.Revision))
			continue
		}
		e.suspects[id] = true
		e.noteVersion(e.transaction(id), version, tie)
	}
}

// noteAttempt takes the attempt in a lock or a decision, and the keys that the attempt is known to have locked.
func (e *evidence) noteAttempt(attempt *api.Attempt, locked ...*api.Span) *transaction {
	id := txnID{tag: meta.TagOf(attempt)}
	t := e.transaction(id)
	if commit := meta.Revision(attempt.Commit); commit != 0 {
		t.decision = attempt
		t.noteCommit(commit, attempt.Otherwise, e.gaps.Holding(attempt.PrimaryKey, commit) == nil)
	}
	if e.inGap(meta.Only(string(attempt.PrimaryKey))) || slices.ContainsFunc(meta.Ranges(locked), e.inGap) {
		e.suspects[id] = true
	}
	return t
}

// noteVersion takes a version as proof that its transaction has committed.
func (e *evidence) noteVersion(t *transaction, version *wire.Trace, tie meta.Tie) {
	revision := meta.Revision(version.Revision)
	t.noteCommit(revision, tie.Otherwise, e.gaps.Holding(version.Key, revision) == nil)
}

// filterForSuspects asks for every version of every suspect.
func (e *evidence) filterForSuspects() *wire.VersionFilter {
	filter := &wire.VersionFilter{After: int64(meta.Newest)}
	for _, id := range e.sortedSuspects() {
		if t := e.known[id]; t.commit != 0 {
			filter.After = min(filter.After, int64(t.commit)-1)
		} else {
			filter.After = min(filter.After, t.locks[0].Revision)
		}
		if id.tag != 0 {
			filter.Attempts = append(filter.Attempts, uint64(id.tag))
		} else {
			filter.Revisions = append(filter.Revisions, int64(id.revision))
		}
	}
	return filter
}

func (e *evidence) sortedSuspects() []txnID {
	return slices.SortedFunc(maps.Keys(e.suspects), func(a, b txnID) int {
		return cmp.Or(cmp.Compare(a.tag, b.tag), cmp.Compare(a.revision, b.revision))
	})
}

// addVersions takes a page of the second pass.
func (e *evidence) addVersions(traces *wire.Traces) {
	for _, version := range traces.Versions {
		tie, _ := meta.Link(version.Link).Read(version.Key)
		t := e.transaction(txnIDOf(version, tie))
		e.noteVersion(t, version, tie)
		e.keyBytes += len(version.Key) + keyOverhead
		if e.keyBytes > maxKeyBytes {
			t.partial = true
		} else {
			t.versions = append(t.versions, write{key: string(version.Key), tie: tie})
		}
	}
}
