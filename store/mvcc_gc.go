package store

import (
	"bytes"

	"github.com/shardd/shardd/internal/meta"
)

// garbagePerFlush bounds the deletions that wait in memory, and how long callers wait for their flush.
const garbagePerFlush = 8 << 10

// CollectGarbage runs one stretch of a pass of MVCC GC. It deletes the versions that no read at or above the threshold
// can see: of each key, those under the version in force at the threshold, and that version too if it is a deletion.
// All stretches of one pass must have the same threshold. Call it between entries, and then EndStretch.
func (d *ReplicaData) CollectGarbage(s Stretch, threshold meta.Revision) (freed Size, next Cursor) {
	c := collector{buffer: &d.buffered().versionBuffer}
	if len(s.From) == 0 {
		d.Flush()
	} else {
		// The last stretch may have ended among a key's replaced versions, below the one that is in force.
		it := d.store.engine.NewIterator(tagSpan(byte(d.space)))
		prefix, _ := parseVersionKey(s.From)
		if it.SeekVersion(appendRevision(bytes.Clone(prefix), threshold)) && bytes.Compare(it.Key(), s.From) < 0 {
			c.meetInForce(it)
		}
		it.Close()
	}
	next = d.walk(s, func(it Iterator, prefix []byte, revision meta.Revision, size Size) {
		switch {
		case bytes.Equal(prefix, c.prefix):
			c.delete(it.Key(), size)
			if !s.Expiries {
				break
			}
			if e, expires := expiryAt(it); expires {
				d.DropExpiry(e)
			}
		case revision <= threshold:
			c.meetInForce(it)
		}
	})
	// A deletion marker hides the versions under it, so it may go only with the last of them.
	if len(c.prefix) == 0 || !bytes.HasPrefix(next, c.prefix) {
		c.finishKey()
	}
	if c.freed.Bytes > 0 {
		c.buffer.garbageBytes += c.freed.Bytes
		c.buffer.garbageIn = s.Keys
	}
	d.buffer.due = next == nil || len(c.buffer.garbage) >= garbagePerFlush
	return c.freed, next
}

// collector is the progress of one stretch of MVCC GC.
type collector struct {
	buffer *versionBuffer
	// prefix is that of the last key whose version in force at the threshold has been met.
	prefix []byte
	// marker is the stored key of that version if it is a deletion, and markerBytes its size.
	marker      []byte
	markerBytes int
	freed       Size
}

// meetInForce starts on the next key. The iterator is on the version of that key that is in force at the threshold.
func (c *collector) meetInForce(it Iterator) {
	c.finishKey()
	prefix, _ := parseVersionKey(it.Key())
	c.prefix = append(c.prefix[:0], prefix...)
	if it.ValueLength() <= maxMarkerBytes && kindOf(it.Value()) == kindDeleted {
		c.markerBytes = userKeyLength(prefix) + it.ValueLength() - 1
		c.marker = append(c.marker, it.Key()...)
	}
}

// finishKey deletes the key's deletion marker, if it has one, now that nothing is left under the marker.
func (c *collector) finishKey() {
	if len(c.marker) > 0 {
		c.delete(c.marker, Size{Bytes: int64(c.markerBytes), Versions: 1})
		c.marker = c.marker[:0]
	}
}

// delete has the next flush delete a stored key.
func (c *collector) delete(key []byte, size Size) {
	b := c.buffer
	start := uint32(len(b.arena))
	b.arena = append(b.arena, key...)
	b.garbage = append(b.garbage, extent{key: start, value: uint32(len(b.arena))})
	c.freed = c.freed.Plus(size)
}
