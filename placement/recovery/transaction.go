package recovery

import (
	"cmp"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

// transaction is all that the survivors know of one transaction.
type transaction struct {
	// tag is 0 for a transaction that ran within one shard.
	tag meta.AttemptTag
	// commit is the commit revision, or 0 while nothing shows that the transaction has committed.
	commit meta.Revision
	// otherwise says that the conditions were false, so that the other branch ran.
	otherwise bool
	// confirmed says that the commit is shown by more than the force-committed end of a log, which may never have been
	// committed.
	confirmed bool
	// decision is the record in the primary key's shard, or its copy in a lock that a recovery has marked as committed.
	decision *api.Attempt
	locks    []*wire.Lock
	versions []write
	// partial says that there was no room for all the transaction's versions.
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

// outcome is the decision that the locks of a committed transaction are to be resolved with.
func (t *transaction) outcome() *api.Attempt {
	outcome := proto.CloneOf(cmp.Or(t.decision, t.locks[0].Attempt))
	outcome.Commit = int64(t.commit)
	outcome.Otherwise = t.otherwise
	outcome.Prepared = nil
	return outcome
}

// surviving lists the writes that a recovery keeps, in key order.
func (t *transaction) surviving() []write {
	writes := slices.Clone(t.versions)
	for _, lock := range t.locks {
		ops, links := lock.Part.Branch(t.otherwise)
		for i, link := range links {
			if tie, linked := meta.Link(link).Read(ops[i].Key); linked {
				writes = append(writes, write{key: string(ops[i].Key), tie: tie})
			}
		}
	}
	slices.SortFunc(writes, func(a, b write) int { return strings.Compare(a.key, b.key) })
	return slices.CompactFunc(writes, func(a, b write) bool { return a.key == b.key })
}

// tear describes how the transaction is torn, by following the link of each surviving write. It returns nil if no link leads
// to a write that may be lost.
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

// lostAfter gives those of the keys that one write links to whose own writes may be lost.
func (t *transaction) lostAfter(w write, surviving []write, gaps wire.Gaps) (lost []meta.Range) {
	next := w.tie.Next
	i, _ := slices.BinarySearchFunc(surviving, next.Start, func(w write, key string) int { return strings.Compare(w.key, key) })
	if i < len(surviving) && surviving[i].key == w.key {
		i++ // A link that was cut short may cover its own key.
	}
	survives := i < len(surviving) && next.Contains(surviving[i].key)
	if survives && w.tie.Single || t.wholeWithin(w, gaps) {
		return nil
	}
	for _, gap := range gaps.Lacking(next, t.commit) {
		if keys := next.Intersect(meta.RangeFrom(gap.Keys)); !t.locked(keys) {
			lost = append(lost, keys)
		}
	}
	if len(lost) == 0 && !survives && !t.confirmed {
		// The primary key's leader may have been deposed before its decision committed, and the other shards told to abort.
		return []meta.Range{next}
	}
	return lost
}

// wholeWithin reports whether a write and those that it links to were made by one entry of a survivor's log. They then survive
// together, although they lie in a gap.
func (t *transaction) wholeWithin(w write, gaps wire.Gaps) bool {
	gap := gaps.Holding([]byte(w.key), t.commit)
	return t.tag == 0 && gap != nil && meta.RangeFrom(gap.Keys).Covers(w.tie.Next)
}

// locked reports whether one lock has all the transaction's writes to some keys.
func (t *transaction) locked(keys meta.Range) bool {
	return slices.ContainsFunc(t.locks, func(lock *wire.Lock) bool { return meta.Reach(lock.Part).Covers(keys) })
}
