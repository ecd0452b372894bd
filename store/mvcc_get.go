package store

import (
	"bytes"
	"encoding/binary"
	"iter"
	"slices"

	"github.com/shardd/shardd/internal/meta"
)

// A read of one key looks in the cache of newest versions, then in the write buffer, and then in the key's slots. A read at
// an earlier revision goes on to the history if the slots do not have the answer.

// Newest finds a key's newest version. It appends the value to buffer, so that many reads can share an allocation.
// An absent key has revision 0 once its deletion has left no trace but in the history.
func (d *ReplicaData) Newest(key, buffer []byte) (v Version, extended []byte) {
	start := len(buffer)
	extended, cached := d.cache.get(buffer, key)
	if !cached {
		if body, known := d.seekNewest(key); known {
			extended = append(buffer, body...)
		} else {
			extended = appendStoredBody(buffer, d.reader.slots)
		}
		d.cache.set(key, extended[start:])
	}
	return parseBody(key, extended[start:]), extended
}

// Fields gives those of a key's newest version, which are zero if it is absent. It leaves that version in the cache, so a Put
// that follows is not blind.
func (d *ReplicaData) Fields(key []byte) meta.EtcdFields {
	r := d.pointReader()
	body, cached := d.cache.get(r.body[:0], key)
	if cached {
		r.body = body
		return parseBody(key, body).EtcdFields
	}
	body, known := d.seekNewest(key)
	switch {
	case known:
	case r.slots.ValueLength() > maxReusingBytes:
		return parseVersion(key, onlySlot, r.slots.Value()).EtcdFields // The cache would not take it, so it is not copied.
	default:
		r.body = appendStoredBody(r.body[:0], r.slots)
		body = r.body
	}
	d.cache.set(key, body)
	return parseBody(key, body).EtcdFields
}

// MinPrefetch is the number of keys from which Prefetch saves more than it costs.
const MinPrefetch = 4

// Prefetch says that some keys are about to be read or written, which makes that faster. It has no other effect.
func (d *ReplicaData) Prefetch(keys iter.Seq[[]byte]) {
	d.store.newest.Prefetch(func(yield func([]byte) bool) {
		for key := range keys {
			if !yield(d.cache.tagged(key)) {
				return
			}
		}
	})
}

// Head gives a key's revision, or 0 if it is absent. It reads no large value from the disk.
func (d *ReplicaData) Head(key []byte) meta.Revision {
	_, revision, _ := d.head(key)
	return revision
}

// head is Head with the version's size less its key, and with the body unless that is large. The body lasts until the next read.
func (d *ReplicaData) head(key []byte) (body []byte, revision meta.Revision, valueBytes int) {
	r := d.pointReader()
	body, found := d.cache.get(r.body[:0], key)
	if found {
		r.body = body
	} else if body, found = d.seekNewest(key); !found {
		if length := r.slots.ValueLength(); !d.usage.mayBeRevised(length) {
			_, revision = parseVersionKey(r.slots.Key())
			return nil, revision, length - 1
		}
		r.body = appendStoredBody(r.body[:0], r.slots)
		body = r.body
	}
	v := parseBody(key, body)
	if v.Deleted {
		return nil, 0, 0
	}
	return body, v.Revision, int(v.Size().Bytes) - len(key)
}

// At finds the version of a key that was in force at a revision. Call it between entries.
func (d *ReplicaData) At(key []byte, revision meta.Revision) Version {
	v, _ := d.Newest(key, nil)
	switch {
	case v.Revision > revision:
		d.flushForIterators()
	case v.Revision != 0 || len(d.history.after(revision)) == 0:
		return v
	}
	return d.flushedAt(key, revision)
}

// ExpectPastReads says that the next entry may call Past for many keys, each of which searches the whole buffer.
// Call it between entries.
func (d *ReplicaData) ExpectPastReads() { d.Flush() }

// Past is At for the middle of an entry.
func (d *ReplicaData) Past(key []byte, revision meta.Revision) Version {
	prefix := d.space.appendPrefix(nil, key)
	if b := d.buffer; b != nil {
		// A key's buffered versions ascend, and all are later than what the engine has of that key.
		for _, e := range slices.Backward(b.versions) {
			if bodyRevision(b.body(e)) <= revision && bytes.Equal(b.prefix(e), prefix) {
				return parseBody(key, bytes.Clone(b.body(e)))
			}
		}
	}
	return d.flushedAt(key, revision)
}

func (d *ReplicaData) flushedAt(key []byte, revision meta.Revision) Version {
	r := d.pointReader()
	r.name = appendRevision(d.space.appendPrefix(r.name[:0], key), revision)
	return r.at(key, r.name)
}

// seekNewest gives the body of a key's newest version if that is in the buffer, or that of a deletion if the key has no
// slot. That lasts until the next read or write. Otherwise it leaves the reader on the top slot.
func (d *ReplicaData) seekNewest(key []byte) (body []byte, known bool) {
	r := d.pointReader()
	r.name = d.space.appendPrefix(r.name[:0], key)
	if b := d.buffer; b != nil {
		if e, found := b.find(r.name); found {
			return b.body(e), true
		}
	}
	r.name = appendRevision(r.name, meta.Newest)
	if !r.seek(r.name) {
		r.body = appendBody(r.body[:0], onlySlot, Version{Deleted: true})
		return r.body, true
	}
	return nil, false
}

// keyReader looks up single keys in what has been flushed.
type keyReader struct {
	engine Engine
	space  keySpace
	// slots is opened when it is first needed.
	slots Iterator
	past  historyReader
	// recent, unless nil, sees at least the slots above the revision after. It is for keys that ascend, and were all written
	// since then.
	recent Iterator
	after  meta.Revision

	name, body []byte
}

func (d *ReplicaData) newKeyReader() *keyReader {
	return &keyReader{engine: d.store.engine, space: d.space, past: historyReader{history: &d.history}}
}

// pointReader gives the reader that serves the reads of single keys until the next commit or ReleaseFiles.
func (d *ReplicaData) pointReader() *keyReader {
	if d.reader == nil {
		d.reader = d.newKeyReader()
	}
	return d.reader
}

// newRecentReader gives a reader for the keys of a span that were written after a revision.
func (d *ReplicaData) newRecentReader(span Span, after meta.Revision) *keyReader {
	r := d.newKeyReader()
	r.recent, r.after = r.engine.NewRecentIterator(span, after), after
	return r
}

// seek moves to a key's newest slot at or below a revision, and reports whether there is one.
func (r *keyReader) seek(name []byte) bool {
	if r.slots == nil {
		r.slots = r.engine.NewIterator(tagSpan(byte(r.space)))
	}
	return r.slots.SeekVersion(name)
}

// at gives a copy of the version that a key had at a revision. It takes the name of the two.
func (r *keyReader) at(key, name []byte) Version {
	_, revision := parseVersionKey(name)
	if slot := r.slotAt(name); slot != nil {
		if body := appendStoredBody(nil, slot); bodyRevision(body) <= revision {
			return parseBody(key, body)
		}
	}
	if body := r.past.inForce(name); body != nil {
		return parseBody(key, bytes.Clone(body))
	}
	return Version{Key: key, Deleted: true}
}

// slotAt gives an iterator on a key's newest slot at or below a revision, or nil.
func (r *keyReader) slotAt(name []byte) Iterator {
	if r.recent != nil && r.recent.SeekGE(name) {
		if prefix, slot := parseVersionKey(r.recent.Key()); slot > r.after && bytes.HasPrefix(name, prefix) {
			return r.recent
		}
	}
	if r.seek(name) {
		return r.slots
	}
	return nil
}

// close lets go of the engine's files. A reader without recent can be used again.
func (r *keyReader) close() {
	if r.slots != nil {
		r.slots.Close()
		r.slots = nil
	}
	if r.recent != nil {
		r.recent.Close()
	}
	r.past.close()
}

// appendStoredBody appends the body of the slot that an iterator is on.
func appendStoredBody(dst []byte, it Iterator) []byte {
	key := it.Key()
	return append(append(dst, key[len(key)-revisionBytes:]...), it.Value()...)
}

// cache is one replica's share of the store's cache of newest versions. A follower keeps it too, so that its puts of keys
// that are often written are not blind.
type cache struct {
	store *Store
	// epoch tags the replica's entries. Taking a new epoch disowns them all.
	epoch uint64
	// key is the buffer for a tagged key.
	key []byte
}

func (s *Store) newCache() cache { return cache{store: s, epoch: s.epochs.Add(1)} }

func (c *cache) clear() { c.epoch = c.store.epochs.Add(1) }

func (c *cache) tagged(key []byte) []byte {
	c.key = append(binary.AppendUvarint(c.key[:0], c.epoch), key...)
	return c.key
}

// get appends the body of a key's newest version to dst, if the cache has it.
func (c *cache) get(dst, key []byte) (extended []byte, found bool) {
	return c.store.newest.Get(dst, c.tagged(key))
}

// set caches the body of a key's newest version, unless it is so large that it would push many small ones out.
func (c *cache) set(key, body []byte) {
	if len(body) > maxReusingBytes {
		c.drop(key)
	} else {
		c.store.newest.Set(c.tagged(key), body)
	}
}

func (c *cache) drop(key []byte) { c.store.newest.Delete(c.tagged(key)) }
