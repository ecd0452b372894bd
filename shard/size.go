package shard

import (
	"bytes"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/store"
)

// NeedsGCOrRecount reports whether the replica has versions to count or to delete.
func (s State) NeedsGCOrRecount() bool { return s.needsRecount() || s.needsCleaning() }

// CollectAndRecount looks at about this many versions. It may interleave freely with applying and reading.
func (m *Machine) CollectAndRecount(steps int) {
	if m.state.needsRecount() {
		m.recount(steps)
	} else {
		m.clean(steps)
	}
}

// uncounted is the versions that a split left out of a shard's size: those up to a revision, from a stored key on.
type uncounted struct {
	revision meta.Revision
	from     []byte
	// unindexed says that some may expire and are missing from the index, which the same walk makes good.
	unindexed bool
}

func (s State) mayExpire() bool { return s.NextExpiry != 0 || s.uncounted.unindexed }

// MayExpireBy reports whether any key may expire at or before a time.
func (s State) MayExpireBy(t meta.Time) bool {
	return s.uncounted.unindexed || s.NextExpiry != 0 && s.NextExpiry <= t
}

// Counting reports whether Size is still too low after a split.
func (s State) Counting() bool { return s.needsRecount() }

func (s State) needsRecount() bool { return s.uncounted.revision != 0 }

// forgetSize is for a flushed replica. Later writes are counted as they are applied.
func (s *State) forgetSize(unindexed bool) {
	if s.Size.Versions > 0 || s.needsRecount() {
		s.Size, s.uncounted = store.Size{}, uncounted{revision: s.Revision, unindexed: unindexed}
	}
}

func (m *Machine) recount(steps int) {
	u := &m.state.uncounted
	stretch := store.Stretch{Keys: m.state.Descriptor.Range, From: u.from, Steps: steps, Expiries: u.unindexed}
	m.flushVersions()
	size, soonest, next := m.table.Measure(stretch, u.revision)
	m.state.Size, m.state.NextExpiry, u.from = m.state.Size.Plus(size), meta.Sooner(m.state.NextExpiry, soonest), next
	if next == nil {
		*u = uncounted{}
	}
	if soonest != 0 {
		m.flush()
	}
}

// count adds to the size what a version has gained, unless it lies where the recount will meet it. That can be a
// transaction's, or one that is rewritten.
func (m *Machine) count(v store.Version, gain store.Size) {
	if u := &m.state.uncounted; v.Revision > u.revision || m.table.Precedes(v, u.from) {
		m.state.Size = m.state.Size.Plus(gain)
	}
}

// Division is a search for the keys that cut a shard into pieces of about one size.
type Division struct {
	// Keys is complete once Done. It is empty if the shard holds a single key.
	Keys [][]byte
	Done bool

	pieceBytes int64
	maxKeys    int
	from       []byte
	// key is the one that the walk is in, with keyBytes so far. It follows previous, and the piece has earlierBytes before it.
	previous, key          []byte
	keyBytes, earlierBytes int64
}

// NewDivision prepares to cut a shard of this size into pieces, at least two, that are each below a limit.
func NewDivision(size, limit int64) *Division {
	pieces := min(max(size/max(limit, 1)+1, 2), meta.MaxBatchCalls/16)
	return &Division{pieceBytes: max(size/pieces, 1), maxKeys: int(pieces) - 1}
}

// Divide carries a division on over about this many versions.
func (m *Machine) Divide(d *Division, steps int) {
	if d.from == nil {
		m.flush()
	}
	d.from = m.table.Sizes(store.Stretch{Keys: m.state.Descriptor.Range, From: d.from, Steps: steps}, func(key []byte, size store.Size) {
		if !bytes.Equal(key, d.key) {
			d.finishKey()
			d.previous, d.key = d.key, append(d.previous[:0], key...)
		}
		d.keyBytes += size.Bytes
	})
	if d.from == nil {
		d.finishKey()
	}
	d.Done = d.from == nil || len(d.Keys) == d.maxKeys
}

// finishKey starts a new piece with the key if most of it lies beyond the present one's share.
func (d *Division) finishKey() {
	if d.earlierBytes > 0 && d.earlierBytes+d.keyBytes/2 >= d.pieceBytes && len(d.Keys) < d.maxKeys {
		d.Keys = append(d.Keys, []byte(meta.Separator(string(d.previous), string(d.key))))
		d.earlierBytes = 0
	}
	d.earlierBytes, d.keyBytes = d.earlierBytes+d.keyBytes, 0
}
