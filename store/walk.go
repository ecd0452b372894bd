package store

import (
	"bytes"
	"fmt"

	"github.com/shardd/shardd/internal/meta"
)

// A walk goes over all the flushed versions in a range, without reading their values, in stretches short enough
// to fit between a replica's other jobs.

// Stretch says where a walk goes on, and for how long.
type Stretch struct {
	Keys meta.Range
	// From is the stored key that the last stretch returned, or empty at the start.
	From []byte
	// Steps is how many versions to look at.
	Steps int
	// Expiries has the walk keep the index of expiries in step, for which it reads values too.
	Expiries bool
}

// Size measures some versions.
type Size struct{ Bytes, Versions int64 }

// Plus adds two sizes.
func (s Size) Plus(other Size) Size { return Size{s.Bytes + other.Bytes, s.Versions + other.Versions} }

// Minus takes one size from another.
func (s Size) Minus(other Size) Size { return Size{s.Bytes - other.Bytes, s.Versions - other.Versions} }

// walk returns the stored key to go on from, or nil at the end.
func (t *ReplicaData) walk(s Stretch, visit func(it Iterator, prefix []byte, revision meta.Revision, size Size)) (next []byte) {
	span := t.space.span(s.Keys)
	it := t.store.engine.NewIterator(span)
	defer it.Close()
	if len(s.From) == 0 {
		s.From = span.Start
	}
	for valid := it.SeekGE(s.From); valid; valid = it.Next() {
		if s.Steps--; s.Steps < 0 {
			return bytes.Clone(it.Key())
		}
		prefix, revision := parseVersionKey(it.Key())
		visit(it, prefix, revision, Size{Bytes: int64(userKeyLength(prefix) + it.ValueLength() - 1), Versions: 1})
	}
	return nil
}

// Measure adds up the versions at or below a revision. It also gives the soonest expiry that it has indexed, or 0.
func (t *ReplicaData) Measure(s Stretch, through meta.Revision) (total Size, soonest meta.Time, next []byte) {
	var last []byte
	next = t.walk(s, func(it Iterator, prefix []byte, revision meta.Revision, size Size) {
		if revision <= through {
			total = total.Plus(size)
		}
		if !s.Expiries || bytes.Equal(prefix, last) {
			return
		}
		last = append(last[:0], prefix...)
		if e, expires := expiryAt(it); expires {
			t.putExpiry(e)
			soonest = meta.Sooner(soonest, e.Time)
		}
	})
	return total, soonest, next
}

// Precedes reports whether a walk that has reached a stored key has passed a version's place.
func (t *ReplicaData) Precedes(v Version, reached []byte) bool {
	return bytes.Compare(appendRevision(t.space.appendPrefix(nil, v.Key), v.Revision), reached) < 0
}

// Unflushed calls visit with the key of each version above a revision that Recent would miss.
func (t *ReplicaData) Unflushed(after meta.Revision, visit func(key []byte)) {
	u := t.changes()
	var key []byte
	for _, r := range u.rows {
		if prefix, revision := parseVersionKey(u.arena[r.key:r.value]); revision > after {
			key = appendUserKey(key[:0], prefix)
			visit(key)
		}
	}
}

// Recent calls visit with each flushed version from above one revision through another in some ranges, which ascend, until
// it returns false. It goes on from a stored key, and returns the next one after that many steps, or else nil.
func (t *ReplicaData) Recent(ranges []meta.Range, after, through meta.Revision, from []byte, steps int, visit func(key []byte, revision meta.Revision, valueBytes int) bool) (next []byte) {
	it := t.store.engine.NewRecentIterator(t.space.span(ranges[0].Hull(ranges[len(ranges)-1])), after)
	defer it.Close()
	var key, target []byte
	for _, keys := range ranges {
		span := t.space.span(keys)
		if bytes.Compare(span.Start, from) < 0 {
			span.Start = from
		}
		for valid := it.SeekGE(span.Start); valid && bytes.Compare(it.Key(), span.End) < 0; steps-- {
			if steps <= 0 {
				return bytes.Clone(it.Key())
			}
			prefix, revision := parseVersionKey(it.Key())
			if revision <= after {
				valid = it.NextKey()
				continue
			}
			if revision > through {
				target = appendRevision(append(target[:0], prefix...), through)
				valid = it.SeekGE(target)
				continue
			}
			if key = appendUserKey(key[:0], prefix); !visit(key, revision, it.ValueLength()-1) {
				return nil
			}
			valid = it.Next()
		}
	}
	return nil
}

// Picker reads single flushed versions, fastest in the order in which they are stored.
type Picker struct {
	space  space
	it     Iterator
	target []byte
}

// NewPicker is for versions in a range and above a revision.
func (t *ReplicaData) NewPicker(keys meta.Range, after meta.Revision) *Picker {
	return &Picker{space: t.space, it: t.store.engine.NewRecentIterator(t.space.span(keys), after)}
}

// Pick gives a version that is known to exist, with a value of its own.
func (p *Picker) Pick(key []byte, revision meta.Revision) Version {
	p.target = appendRevision(p.space.appendPrefix(p.target[:0], key), revision)
	if !p.it.SeekGE(p.target) || !bytes.Equal(p.it.Key(), p.target) {
		panic(fmt.Sprintf("store: revision %d of %q is in the history, and not in the engine", revision, key))
	}
	return parseVersion(key, revision, bytes.Clone(p.it.Value()))
}

// Close lets go of the engine's files.
func (p *Picker) Close() { p.it.Close() }

// Sizes calls visit with each version's size and user's key, which lasts until the next call.
func (t *ReplicaData) Sizes(s Stretch, visit func(key []byte, size Size)) (next []byte) {
	var key []byte
	return t.walk(s, func(_ Iterator, prefix []byte, _ meta.Revision, size Size) {
		key = appendUserKey(key[:0], prefix)
		visit(key, size)
	})
}

// Clean has the next flush delete the versions that no read at or above the horizon can see.
// All stretches of one walk must have the same horizon, and the table must be flushed before the next walk.
func (t *ReplicaData) Clean(s Stretch, horizon meta.Revision) (freed Size, next []byte) {
	c := cleaner{table: t}
	c.resume(s.From, horizon)
	next = t.walk(s, func(it Iterator, prefix []byte, revision meta.Revision, size Size) {
		switch {
		case bytes.Equal(prefix, c.prefix):
			c.doom(it.Key(), size)
			if !s.Expiries {
				break
			}
			if e, expires := expiryAt(it); expires {
				t.DropExpiry(e)
			}
		case revision <= horizon:
			c.keep(it)
		}
	})
	// A deletion marker hides the versions under it, so it may go only with the last of them.
	if len(c.prefix) == 0 || !bytes.HasPrefix(next, c.prefix) {
		c.finishKey()
	}
	if c.freed.Bytes > 0 {
		u := t.changes()
		u.doomedBytes, u.doomedIn = u.doomedBytes+c.freed.Bytes, s.Keys
	}
	return c.freed, next
}

type cleaner struct {
	table *ReplicaData
	// prefix is the key whose version in force at the horizon has been met, and marker that version if it is a deletion.
	prefix, marker []byte
	markerBytes    int
	freed          Size
}

// resume finds out whether the last stretch ended among a key's replaced versions.
func (c *cleaner) resume(from []byte, horizon meta.Revision) {
	if len(from) == 0 {
		return
	}
	it := c.table.store.engine.NewIterator(tagSpan(byte(c.table.space)))
	defer it.Close()
	prefix, _ := parseVersionKey(from)
	if it.SeekVersion(appendRevision(bytes.Clone(prefix), horizon)) && bytes.Compare(it.Key(), from) < 0 {
		c.keep(it)
	}
}

func (c *cleaner) keep(it Iterator) {
	c.finishKey()
	prefix, _ := parseVersionKey(it.Key())
	c.prefix = append(c.prefix[:0], prefix...)
	if it.ValueLength() <= maxMarkerBytes && kindOf(it.Value()) == kindDeleted {
		c.markerBytes = userKeyLength(prefix) + it.ValueLength() - 1
		c.marker = append(c.marker, it.Key()...)
	}
}

func (c *cleaner) finishKey() {
	if len(c.marker) > 0 {
		c.doom(c.marker, Size{Bytes: int64(c.markerBytes), Versions: 1})
		c.marker = c.marker[:0]
	}
}

func (c *cleaner) doom(key []byte, size Size) {
	u := c.table.changes()
	start := uint32(len(u.arena))
	u.arena = append(u.arena, key...)
	u.doomed = append(u.doomed, row{key: start, value: uint32(len(u.arena))})
	c.freed = c.freed.Plus(size)
}
