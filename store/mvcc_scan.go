package store

import (
	"bytes"
	"iter"

	"github.com/shardd/shardd/internal/meta"
)

// versionIterator reads versions out of an engine's iterator, into buffers that it reuses.
type versionIterator struct {
	Iterator
	key, value, prefix []byte
}

// name gives the user's key and the revision of the version that the iterator is on. The key lasts until the next move.
func (it *versionIterator) name() (key []byte, revision meta.Revision) {
	prefix, revision := parseVersionKey(it.Key())
	it.key = appendUserKey(it.key[:0], prefix)
	return it.key, revision
}

// version gives the version that the iterator is on, which lasts until the next move.
func (it *versionIterator) version() Version {
	key, revision := it.name()
	return parseVersion(key, revision, it.Value())
}

// onKey reports whether the iterator is on a version of the key that has it.prefix.
func (it *versionIterator) onKey() bool { return bytes.HasPrefix(it.Key(), it.prefix) }

// asOf moves from any version of a key to the one in force at a revision, or else past the key.
func (it *versionIterator) asOf(revision meta.Revision) (v Version, found, valid bool) {
	prefix, _ := parseVersionKey(it.Key())
	it.prefix = append(it.prefix[:0], prefix...)
	valid = it.SeekGE(appendRevision(it.prefix, revision))
	if valid && it.onKey() {
		return it.version(), true, true
	}
	it.key = appendUserKey(it.key[:0], it.prefix)
	return Version{Key: it.key, Deleted: true}, false, valid
}

// Scan yields each key that has versions in a range, as it was at a revision. It yields the keys that were
// absent then too, as Deleted, so that the caller can bound its work. A version lasts until the next is yielded.
//
// If the loop's body narrows the range, so as to skip keys, the scan goes on in what is left.
// Call it between entries.
func (d *ReplicaData) Scan(keys *meta.Range, revision meta.Revision, reverse bool) iter.Seq[Version] {
	d.flushForIterators()
	return func(yield func(Version) bool) {
		it := versionIterator{Iterator: d.store.engine.NewIterator(d.space.span(*keys))}
		defer it.Close()
		for narrowed := true; narrowed && !keys.Empty(); {
			began := *keys
			narrowed = false
			visit := func(v Version) bool {
				wanted := yield(v)
				narrowed = wanted && *keys != began
				return wanted && !narrowed
			}
			if span := d.space.span(began); reverse {
				it.backwards(span.End, revision, visit)
			} else {
				it.forwards(span.Start, revision, visit)
			}
		}
	}
}

// forwards yields each key from start on, as it was at a revision.
func (it *versionIterator) forwards(start []byte, revision meta.Revision, yield func(Version) bool) {
	for valid := it.SeekGE(start); valid; {
		v, found := it.version(), true
		if v.Revision > revision {
			v, found, valid = it.asOf(revision)
		}
		if !yield(v) {
			return
		}
		if found {
			valid = it.NextKey()
		}
	}
}

// backwards yields each key below end, as it was at a revision. It meets each key's oldest version first. Most keys have
// only one, and only the others cost seeks.
func (it *versionIterator) backwards(end []byte, revision meta.Revision, yield func(Version) bool) {
	for valid := it.SeekLT(end); valid; {
		v := it.version()
		it.value = append(it.value[:0], v.Value...)
		v.Link = nil // The link would not outlast the next move.
		v.Value = it.value
		v.Deleted = v.Deleted || v.Revision > revision
		prefix, _ := parseVersionKey(it.Key())
		it.prefix = append(it.prefix[:0], prefix...)
		valid = it.Prev()
		several := valid && it.onKey()
		if several {
			v, _, _ = it.asOf(revision)
		}
		if !yield(v) {
			return
		}
		if several {
			valid = it.SeekLT(it.prefix)
		}
	}
}
