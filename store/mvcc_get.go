package store

import (
	"bytes"
	"encoding/binary"
	"slices"

	"github.com/shardd/shardd/internal/meta"
)

// A read of one key looks in the cache of newest versions, then in the write buffer, and then in the engine.

// ExpectReads says whether the next puts are a leader's, whose callers may read them, so that they are worth caching.
func (d *ReplicaData) ExpectReads(expected bool) { d.cache.expectReads = expected }

// Newest finds a key's newest version. It appends the value to buffer, so that many reads can share an allocation.
func (d *ReplicaData) Newest(key, buffer []byte) (v Version, extended []byte) {
	start := len(buffer)
	extended, cached := d.cache.get(buffer, key)
	if !cached {
		if body, known := d.seekNewest(key); known {
			extended = append(buffer, body...)
		} else {
			extended = d.appendStored(buffer)
		}
		d.cache.set(key, extended[start:])
	}
	return parseBody(key, extended[start:]), extended
}

// Head gives a key's revision, or 0 if it is absent, and the length of its stored value. It reads no large value from the disk.
func (d *ReplicaData) Head(key []byte) (revision meta.Revision, valueBytes int) {
	body, found := d.cache.get(nil, key)
	if !found {
		body, found = d.seekNewest(key)
	}
	if !found && d.reader.ValueLength() > maxMarkerBytes {
		_, revision = parseVersionKey(d.reader.Key())
		return revision, d.reader.ValueLength() - 1
	}
	if !found {
		body = d.appendStored(nil)
	}
	if v := parseBody(key, body); !v.Deleted {
		return v.Revision, len(body) - revisionBytes - 1
	}
	return 0, 0
}

// At finds the version of a key that was in force at a revision. Call it between entries.
func (d *ReplicaData) At(key []byte, revision meta.Revision) Version {
	if v, _ := d.Newest(key, nil); v.Revision <= revision {
		return v
	}
	d.flushForIterators()
	return d.Past(key, revision)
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
			if found, at := parseVersionKey(b.key(e)); at <= revision && bytes.Equal(found, prefix) {
				return parseBody(key, bytes.Clone(b.body(e)))
			}
		}
	}
	if !d.seekStored(prefix, revision) {
		return Version{Key: key, Deleted: true}
	}
	return parseBody(key, d.appendStored(nil))
}

// seekNewest gives the body of a key's newest version if that is in the buffer, or that of a deletion if the key has no
// version. Otherwise it leaves the reader on the newest version.
func (d *ReplicaData) seekNewest(key []byte) (body []byte, known bool) {
	d.prefix = d.space.appendPrefix(d.prefix[:0], key)
	if b := d.buffer; b != nil {
		if e, found := b.find(d.prefix); found {
			return b.body(e), true
		}
	}
	if !d.seekStored(d.prefix, meta.Newest) {
		return appendBody(nil, Version{Deleted: true}), true
	}
	return nil, false
}

// seekStored moves the reader to a key's newest flushed version at or below a revision, and reports whether there is one.
func (d *ReplicaData) seekStored(prefix []byte, revision meta.Revision) bool {
	if d.reader == nil {
		d.reader = d.store.engine.NewIterator(tagSpan(byte(d.space)))
	}
	return d.reader.SeekVersion(appendRevision(prefix, revision))
}

// appendStored appends the body of the version that the reader is on.
func (d *ReplicaData) appendStored(dst []byte) []byte {
	key := d.reader.Key()
	return append(append(dst, key[len(key)-revisionBytes:]...), d.reader.Value()...)
}

const (
	// maxCachedBytes keeps large values from pushing many small ones out of the cache.
	maxCachedBytes = 16 << 10
	// maxUnread is how many puts in a row a follower caches though it reads nothing. Plain puts never do.
	maxUnread = 32
)

// cache is one replica's share of the store's cache of newest versions.
type cache struct {
	store *Store
	// epoch tags the replica's entries. Taking a new epoch disowns them all.
	epoch       uint64
	expectReads bool
	// unread counts the puts since a read. Past maxUnread the cache is empty, and stays so.
	unread int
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
	c.unread = 0
	return c.store.newest.Get(dst, c.tagged(key))
}

// write caches a version that has just been put, unless the replica is a follower that never reads.
func (c *cache) write(key, body []byte) {
	c.unread++
	if c.expectReads {
		c.unread = 0
	}
	switch {
	case c.unread <= maxUnread:
		c.set(key, body)
	case c.unread == maxUnread+1:
		c.clear()
	}
}

// set caches the body of a key's newest version, unless it is too large.
func (c *cache) set(key, body []byte) {
	if len(body) > maxCachedBytes {
		c.drop(key)
	} else {
		c.store.newest.Set(c.tagged(key), body)
	}
}

func (c *cache) drop(key []byte) { c.store.newest.Delete(c.tagged(key)) }
