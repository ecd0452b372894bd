package store

import (
	"bytes"

	"github.com/shardd/shardd/internal/meta"
)

// A walk goes over all the versions in a range, without reading their values, in stretches short enough to fit between
// a replica's other jobs.

// Cursor is the place at which a walk goes on. It is empty before the first stretch, and nil after the last.
// A caller may keep a cursor, on disk too, and hand it back. Its bytes mean nothing to a caller or to another node.
type Cursor []byte

// Stretch is one part of a walk.
type Stretch struct {
	Keys meta.Range
	// From is what the last stretch returned.
	From Cursor
	// Steps is how many versions to look at.
	Steps int
	// Expiries has the walk keep the index of expiries in step, for which it reads values too.
	Expiries bool
}

// walk calls visit on each flushed version of a stretch, and says where to go on.
func (d *ReplicaData) walk(s Stretch, visit func(it Iterator, prefix []byte, revision meta.Revision, size Size)) Cursor {
	span := d.space.span(s.Keys)
	it := d.store.engine.NewIterator(span)
	defer it.Close()
	if len(s.From) == 0 {
		s.From = span.Start
	}
	for valid := it.SeekGE(s.From); valid; valid = it.Next() {
		if s.Steps <= 0 {
			return bytes.Clone(it.Key())
		}
		s.Steps--
		prefix, revision := parseVersionKey(it.Key())
		visit(it, prefix, revision, Size{Bytes: int64(userKeyLength(prefix) + it.ValueLength() - 1), Versions: 1})
	}
	return nil
}

// Measure adds up the versions of a stretch that are at or below a revision. It also gives the soonest expiry that it
// has indexed, or 0. Call it between entries, and then EndStretch.
func (d *ReplicaData) Measure(s Stretch, through meta.Revision) (total Size, soonest meta.Time, next Cursor) {
	d.flushForIterators()
	var last []byte
	next = d.walk(s, func(it Iterator, prefix []byte, revision meta.Revision, size Size) {
		if revision <= through {
			total = total.Plus(size)
		}
		if !s.Expiries || bytes.Equal(prefix, last) {
			return
		}
		last = append(last[:0], prefix...)
		if e, expires := expiryAt(it); expires {
			d.putExpiry(e)
			d.buffer.due = true
			soonest = meta.Sooner(soonest, e.Time)
		}
	})
	return total, soonest, next
}

// Passed reports whether a walk that has reached a cursor has passed a version's place.
func (d *ReplicaData) Passed(v Version, reached Cursor) bool {
	return bytes.Compare(appendRevision(d.space.appendPrefix(nil, v.Key), v.Revision), reached) < 0
}

// Sizes calls visit with the key and the size of each version of a stretch. The key lasts until the next call of visit.
// It may miss versions that were put after the walk began. Call it between entries.
func (d *ReplicaData) Sizes(s Stretch, visit func(key []byte, size Size)) Cursor {
	if len(s.From) == 0 {
		d.Flush()
	}
	var key []byte
	return d.walk(s, func(_ Iterator, prefix []byte, _ meta.Revision, size Size) {
		key = appendUserKey(key[:0], prefix)
		visit(key, size)
	})
}

// expiryAt gives the entry in the index of expiries for the version that an iterator is on, if that version expires.
func expiryAt(it Iterator) (Expiry, bool) {
	if it.ValueLength() <= expiryBytes || !expires(kindOf(it.Value())) {
		return Expiry{}, false
	}
	prefix, revision := parseVersionKey(it.Key())
	return parseVersion(appendUserKey(nil, prefix), revision, it.Value()).Expiry(), true
}
