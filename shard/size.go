package shard

import (
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/store"
)

// NeedsGCOrRecount reports whether the replica has versions to count or to delete.
func (s State) NeedsGCOrRecount() bool { return s.Counting() || s.needsGC() }

// CollectAndRecount looks at about this many versions, to recount the shard's size if that is due, and else for MVCC GC. It
// may interleave freely with applying and reading.
func (m *Machine) CollectAndRecount(steps int) {
	if m.state.Counting() {
		m.recount(steps)
	} else {
		m.collectGarbage(steps)
	}
	m.data.EndStretch()
}

// uncounted is the versions that a split has left out of a shard's size: those up to a revision, from a cursor on.
type uncounted struct {
	revision meta.Revision
	from     store.Cursor
	// unindexed says that some may expire and are missing from the index, which the same walk makes good.
	unindexed bool
}

func (s State) mayExpire() bool { return s.NextExpiry != 0 || s.uncounted.unindexed }

// MayExpireBy reports whether any key may expire at or before a time.
func (s State) MayExpireBy(t meta.Time) bool {
	return s.uncounted.unindexed || s.NextExpiry != 0 && s.NextExpiry <= t
}

// Counting reports whether Size is still too low after a split.
func (s State) Counting() bool { return s.uncounted.revision != 0 }

// forgetSize has the replica count its versions again, unless it has none. The argument says whether its index of expiries
// must be rebuilt too.
func (s *State) forgetSize(unindexed bool) {
	if s.Size.Versions > 0 || s.Counting() {
		s.startRecount(unindexed)
	}
}

// startRecount leaves all the present versions to the recount. Later writes are counted as they are applied.
func (s *State) startRecount(unindexed bool) {
	s.Size = store.Size{}
	s.uncounted = uncounted{revision: s.Revision, unindexed: unindexed}
}

// recount adds about this many of the uncounted versions to the size.
func (m *Machine) recount(steps int) {
	u := &m.state.uncounted
	stretch := store.Stretch{Keys: m.state.Descriptor.Range, From: u.from, Steps: steps, Expiries: u.unindexed}
	size, soonest, next := m.data.Measure(stretch, u.revision)
	m.state.Size = m.state.Size.Plus(size)
	m.state.NextExpiry = meta.Sooner(m.state.NextExpiry, soonest)
	u.from = next
	if next == nil {
		*u = uncounted{}
	}
}

// count adds to the size what a version has gained, unless the version lies where the recount will meet it. That can happen
// to a transaction's version, and to one that is rewritten.
func (m *Machine) count(v store.Version, gain store.Size) {
	if u := &m.state.uncounted; v.Revision > u.revision || m.data.Passed(v, u.from) {
		m.state.Size = m.state.Size.Plus(gain)
	}
}

// LiveBytes is the size of the shard's present keys and values. Splits, merges and status go by it.
func (s State) LiveBytes() int64 { return s.Size.Bytes }

// StoredHistoryBytes is what the replica stores of replaced and deleted versions, including any that GC has yet to drop.
func (s State) StoredHistoryBytes() int64 {
	return min(s.HistoryBytes()+s.history.passed.Bytes, s.Size.Bytes)
}
