package router

import (
	"maps"
	"slices"
	"sort"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// Snapshot is the revision that a transaction reads at, and the transaction's read set.
//
// The revision must hold every write acknowledged before the transaction began, and there is no timestamp oracle to ask
// for such a revision. So the snapshot starts with a guess, and a shard that has a later write to the keys raises it. What
// was read earlier is then read again. If any of that has changed, the call fails with ErrStale and the transaction must
// start over, at the new revision.
//
// That could happen at each busy shard. So at the first time a read-only snapshot also reads the nodes' clocks, as
// CockroachDB's observed timestamps do. A later write is then known to have been acknowledged later, and raises nothing.
//
// Whatever guards the dispatcher must guard a snapshot too, once the snapshot has been in a call.
type Snapshot struct {
	revision meta.Revision
	// fixed says that the user has named the revision, so nothing raises it.
	fixed bool
	// covered is the keys that can raise the revision no more, in order. It outlasts a rerun, so reruns come to an end.
	covered []meta.Range
	reruns  int
	// readOnly says that no commit will need the reads to be recent.
	readOnly bool
	// clocks has the first reading of each node's clock, by node, and aboveAllClocks says that no node is missing.
	clocks         []*api.NodeClock
	aboveAllClocks bool

	// seen and scanned are the read set. seen has the revision of each key read, 0 if the key was absent.
	seen    map[string]int64
	scanned []meta.Range
	// revisionRead says that the revision itself is in the read set.
	revisionRead bool
	// stale says that the read set may not hold at the revision.
	stale bool
	pin   pinHolder
	// outlived says that the GC threshold had passed the snapshot in a shard that the transaction came to late.
	outlived bool
}

// NewSnapshot starts a snapshot at a revision, or with 0 at the present. What it has read is kept readable until Close.
func NewSnapshot(at meta.Revision) *Snapshot {
	s := &Snapshot{revision: at, fixed: at != 0, seen: map[string]int64{}}
	s.pin.snapshot = s
	return s
}

// SetReadOnly says that the transaction will write nothing, so that it had better keep its revision than see later writes.
func (s *Snapshot) SetReadOnly() { s.readOnly = true }

// Revision is 0 until the first call has finished, and may rise with each call.
func (s *Snapshot) Revision() meta.Revision { return s.revision }

// ReadRevision is Revision for a transaction that depends on it, so that any rise makes the snapshot stale.
func (s *Snapshot) ReadRevision() meta.Revision {
	s.revisionRead = s.revision != 0
	return s.revision
}

// Close releases the snapshot's GC pins.
func (s *Snapshot) Close() { s.pin.released = true }

// Scanned adds a range to the read set. The transaction has scanned the range at Revision, after a CoverOp.
func (s *Snapshot) Scanned(keys meta.Range) {
	if last := len(s.scanned) - 1; last >= 0 && keys.Covers(s.scanned[last]) {
		s.scanned[last] = keys
	} else {
		s.scanned = append(s.scanned, keys)
	}
}

// Stale reports whether the transaction must start over. Until Rerun every call fails with ErrStale.
func (s *Snapshot) Stale() bool { return s.stale }

// Rerun empties the read set, for a transaction that starts over.
func (s *Snapshot) Rerun() {
	clear(s.seen)
	s.scanned = nil
	s.revisionRead = false
	s.stale = false
	s.reruns++
}

// Transaction makes an optimistic transaction of operations in any order, which commits only if the read set is unchanged.
func (s *Snapshot) Transaction(ops []*api.Write) *api.Transaction {
	t := &api.Transaction{Then: ops, Scanned: meta.Spans(meta.Union(s.scanned)), Optimistic: true}
	for _, key := range s.seenKeys() {
		t.Conditions = append(t.Conditions, &api.Condition{Key: []byte(key), Revision: new(s.seen[key])})
	}
	if len(t.Scanned) > 0 {
		t.ReadRevision = int64(s.revision)
	}
	meta.SortTransaction(t)
	return t
}

func (s *Snapshot) hasRead() bool { return len(s.seen)+len(s.scanned) > 0 || s.revisionRead }

// passClocks raises the revision to the clocks that a round has read.
func (s *Snapshot) passClocks(round *clockRound) {
	s.aboveAllClocks = round.heardAll()
	s.clocks = slices.Clone(s.clocks) // Frames refer to the old list.
	for _, reading := range round.readings {
		s.revision = max(s.revision, meta.Revision(reading.Revision))
		if !slices.ContainsFunc(s.clocks, func(c *api.NodeClock) bool { return c.Node == reading.Node }) {
			s.clocks = append(s.clocks, &api.NodeClock{Node: reading.Node, Revision: reading.Revision})
		}
	}
	if s.aboveAllClocks {
		s.clocks = nil
	}
}

func (s *Snapshot) seenKeys() []string { return slices.Sorted(maps.Keys(s.seen)) }

// covers reports whether no key of a range can raise the revision any more.
func (s *Snapshot) covers(keys meta.Range) bool {
	above := sort.Search(len(s.covered), func(i int) bool { return s.covered[i].Start > keys.Start })
	return s.fixed || above > 0 && s.covered[above-1].Covers(keys)
}

// rangesToPin is the ranges to keep readable: the shards that the snapshot has read from. Any other shard raises the
// revision if its GC threshold has passed the revision. That could cost a rerun for each shard, so once it has happened
// the snapshot pins all keys.
func (s *Snapshot) rangesToPin(routes *routeMap) []meta.Range {
	if s.outlived {
		return []meta.Range{{}}
	}
	var shards []meta.Range
	for _, key := range s.seenKeys() {
		if last := len(shards) - 1; last >= 0 && shards[last].Contains(key) {
			continue
		}
		if r := routes.find(position{key: key}); r != nil {
			shards = append(shards, r.shard.Range)
		} else {
			shards = append(shards, meta.Only(key))
		}
	}
	return meta.Union(append(shards, s.covered...))
}
