package recovery

import (
	"cmp"
	"slices"
	"strings"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

// transaction is all that the survivors know of one.
type transaction struct {
	tag meta.AttemptTag
	// commit is 0 while nothing shows that it has committed.
	commit    meta.Revision
	otherwise bool
	// confirmed says that the evidence is more than the salvaged end of a log, which may never have been committed.
	confirmed bool
	// decision is the anchor's, or its copy in a lock that a recovery has marked.
	decision *api.Attempt
	locks    []*wire.Lock
	versions []write
	// partial says that there was no room for all its versions.
	partial bool
}

// write is a key that a transaction has written, or will when its lock is resolved.
type write struct {
	key string
	tie meta.Tie
}

func (t *transaction) noteCommit(revision meta.Revision, otherwise, confirmed bool) {
	t.commit = revision
	t.otherwise = otherwise
	t.confirmed = t.confirmed || confirmed
}

// outcome is what the locks of a transaction that has committed are to be told.
func (t *transaction) outcome() *api.Attempt {
	outcome := &api.Attempt{}
	// Copying by way of the encoding cannot fail, and leaves out no field.
	encoded, _ := cmp.Or(t.decision, t.locks[0].Attempt).MarshalVT()
	_ = outcome.UnmarshalVT(encoded)
	outcome.Commit, outcome.Otherwise, outcome.Prepared = int64(t.commit), t.otherwise, nil
	return outcome
}

// surviving lists the writes that a recovery keeps, in key order.
func (t *transaction) surviving() []write {
	writes := slices.Clone(t.versions)
	for _, lock := range t.locks {
		ops, links := lock.Part.Then, lock.Part.ThenLinks
		if t.otherwise {
			ops, links = lock.Part.Otherwise, lock.Part.OtherwiseLinks
		}
		for i, link := range links {
			if tie, linked := meta.Link(link).Read(ops[i].Key); linked {
				writes = append(writes, write{key: string(ops[i].Key), tie: tie})
			}
		}
	}
	slices.SortFunc(writes, func(a, b write) int { return strings.Compare(a.key, b.key) })
	return slices.CompactFunc(writes, func(a, b write) bool { return a.key == b.key })
}

// tear follows the link of each surviving write. It is nil if none of them leads to a write that may be lost.
func (t *transaction) tear(gaps wire.Gaps) *api.TornTransaction {
	writes := t.surviving()
	var lost []meta.Range
	for _, w := range writes {
		lost = append(lost, t.lostAfter(w, writes, gaps)...)
	}
	if len(lost) == 0 {
		return nil
	}
	torn := &api.TornTransaction{Revision: int64(t.commit), Lost: meta.Spans(meta.Union(lost))}
	for _, w := range writes {
		torn.Kept = append(torn.Kept, []byte(w.key))
	}
	return torn
}

// lostAfter gives the keys that one write links to, and whose writes may be lost.
func (t *transaction) lostAfter(w write, surviving []write, gaps wire.Gaps) (lost []meta.Range) {
	next := w.tie.Next
	i, _ := slices.BinarySearchFunc(surviving, next.Start, func(w write, key string) int { return strings.Compare(w.key, key) })
	if i < len(surviving) && surviving[i].key == w.key {
		i++ // A link that was cut short may cover its own key.
	}
	met := i < len(surviving) && next.Contains(surviving[i].key)
	if met && w.tie.Single || t.wholeWithin(w, gaps) {
		return nil
	}
	for _, gap := range gaps.Lacking(next, t.commit) {
		if keys := next.Intersect(meta.RangeFrom(gap.Keys)); !t.locked(keys) {
			lost = append(lost, keys)
		}
	}
	if len(lost) == 0 && !met && !t.confirmed {
		// Its anchor's leader may have been deposed before the decision, and the other shards told that it had aborted.
		return []meta.Range{next}
	}
	return lost
}

// wholeWithin reports whether a write and those that it links to were made by one entry of the log that a gap is left with.
func (t *transaction) wholeWithin(w write, gaps wire.Gaps) bool {
	gap := gaps.Holding([]byte(w.key), t.commit)
	return t.tag == 0 && gap != nil && meta.RangeFrom(gap.Keys).Covers(w.tie.Next)
}

// locked reports whether one lock has all the transaction's writes to some keys.
func (t *transaction) locked(keys meta.Range) bool {
	return slices.ContainsFunc(t.locks, func(lock *wire.Lock) bool { return meta.Reach(lock.Part).Covers(keys) })
}
