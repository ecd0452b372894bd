package store

import (
	"bytes"
	"encoding/binary"
	"iter"
	"time"

	"github.com/shardd/shardd/internal/meta"
)

// Version is a key as one write left it.
type Version meta.KeyVersion

// Renewed is when a version that expires was written or last renewed.
func (v Version) Renewed() meta.Time { return v.Expires.Add(-v.TTL).Add(-v.Extra) }

// WithExpiry is the version with a new expiry, which counts as given at the time renewed.
func (v Version) WithExpiry(expires, renewed meta.Time) Version {
	v.Expires = expires
	v.Extra = expires.Sub(renewed.Add(v.TTL))
	return v
}

// Size is what the version adds to its shard's.
func (v Version) Size() Size {
	size := Size{Bytes: int64(len(v.Key) + len(v.Value)), Versions: 1}
	if v.Expires != 0 {
		size.Bytes += expiryBytes
	}
	if v.Extra != 0 {
		size.Bytes += extraBytes
	}
	if len(v.Link) > 0 {
		size.Bytes += int64(1 + len(v.Link))
	}
	return size
}

// appendVersion adds the stored key and then the stored value, and says how long the key is.
func (s space) appendVersion(dst []byte, v Version) (extended []byte, keyBytes int) {
	extended = s.appendPrefix(dst, v.Key)
	keyBytes = len(extended) + revisionBytes - len(dst)
	return appendBody(extended, v), keyBytes
}

// appendBody adds all that follows the key's prefix. The cache holds versions in this form.
func appendBody(dst []byte, v Version) []byte {
	dst = appendRevision(dst, v.Revision)
	var linked byte
	if len(v.Link) > 0 {
		linked = kindLinked
	}
	switch {
	case v.Deleted:
		dst = append(dst, kindDeleted|linked)
	case v.Expires == 0:
		dst = append(dst, kindValue|linked)
	default:
		if v.Extra == 0 {
			dst = append(dst, kindExpiring|linked)
		} else {
			dst = binary.BigEndian.AppendUint64(append(dst, kindExtra|linked), uint64(v.Extra.Microseconds()))
		}
		dst = binary.BigEndian.AppendUint64(dst, uint64(v.Expires))
		dst = binary.BigEndian.AppendUint64(dst, uint64(v.TTL.Microseconds()))
	}
	if linked != 0 {
		dst = append(append(dst, byte(len(v.Link))), v.Link...)
	}
	if v.Deleted {
		return dst
	}
	return append(dst, v.Value...)
}

func kindOf(stored []byte) byte { return stored[0] &^ kindLinked }

// maxMarkerBytes is the longest stored value that may be a deletion's. A longer one need not be read to know that it is not.
const maxMarkerBytes = 2 + meta.MaxLinkBytes

func parseBody(key, body []byte) Version {
	return parseVersion(key, meta.Revision(^binary.BigEndian.Uint64(body)), body[revisionBytes:])
}

func parseVersion(key []byte, revision meta.Revision, stored []byte) Version {
	v := Version{Key: key, Value: stored[1:len(stored):len(stored)], Revision: revision, Deleted: kindOf(stored) == kindDeleted}
	if kindOf(stored) == kindExtra {
		v.Extra = time.Duration(binary.BigEndian.Uint64(v.Value)) * time.Microsecond
		v.Value = v.Value[extraBytes:]
	}
	if expires(kindOf(stored)) {
		v.Expires = meta.Time(binary.BigEndian.Uint64(v.Value))
		v.TTL = time.Duration(binary.BigEndian.Uint64(v.Value[8:])) * time.Microsecond
		v.Value = v.Value[expiryBytes:]
	}
	if stored[0]&kindLinked != 0 {
		end := 1 + int(v.Value[0])
		v.Link, v.Value = v.Value[1:end:end], v.Value[end:]
	}
	return v
}

func expires(kind byte) bool { return kind == kindExpiring || kind == kindExtra }

// cursor reads versions out of an iterator, into buffers that it reuses.
type cursor struct {
	Iterator
	key, value, prefix []byte
}

// version lasts until the cursor moves.
func (c *cursor) version() Version {
	prefix, revision := parseVersionKey(c.Key())
	c.key = appendUserKey(c.key[:0], prefix)
	value := c.Value()
	return parseVersion(c.key, revision, value)
}

func (c *cursor) onKey() bool { return bytes.HasPrefix(c.Key(), c.prefix) }

// asOf moves from any version of a key to the one in force at a revision, or else past the key.
func (c *cursor) asOf(revision meta.Revision) (v Version, found, valid bool) {
	prefix, _ := parseVersionKey(c.Key())
	c.prefix = append(c.prefix[:0], prefix...)
	if valid = c.SeekGE(appendRevision(c.prefix, revision)); valid && c.onKey() {
		return c.version(), true, true
	}
	c.key = appendUserKey(c.key[:0], c.prefix)
	return Version{Key: c.key, Deleted: true}, false, valid
}

// Scan yields each key that has flushed versions in a range, as it was at a revision. It yields the keys that were
// absent then too, as Deleted, so that the caller can bound its work. A version lasts until the next is yielded.
//
// If the loop's body narrows the range, so as to skip keys, the scan goes on in what is left.
func (t *ReplicaData) Scan(keys *meta.Range, revision meta.Revision, reverse bool) iter.Seq[Version] {
	return func(yield func(Version) bool) {
		c := cursor{Iterator: t.store.engine.NewIterator(t.space.span(*keys))}
		defer c.Close()
		for narrowed := true; narrowed && !keys.Empty(); {
			began := *keys
			narrowed = false
			visit := func(v Version) bool {
				wanted := yield(v)
				narrowed = wanted && *keys != began
				return wanted && !narrowed
			}
			if span := t.space.span(began); reverse {
				c.backwards(span.End, revision, visit)
			} else {
				c.forwards(span.Start, revision, visit)
			}
		}
	}
}

func (c *cursor) forwards(start []byte, revision meta.Revision, yield func(Version) bool) {
	for valid := c.SeekGE(start); valid; {
		v, found := c.version(), true
		if v.Revision > revision {
			v, found, valid = c.asOf(revision)
		}
		if !yield(v) {
			return
		}
		if found {
			valid = c.NextKey()
		}
	}
}

// backwards meets each key's oldest version first. Most keys have only one, and only the others cost seeks.
func (c *cursor) backwards(end []byte, revision meta.Revision, yield func(Version) bool) {
	for valid := c.SeekLT(end); valid; {
		v := c.version()
		c.value = append(c.value[:0], v.Value...)
		v.Link = nil // It would not outlast the next move.
		v.Value, v.Deleted = c.value, v.Deleted || v.Revision > revision
		prefix, _ := parseVersionKey(c.Key())
		c.prefix = append(c.prefix[:0], prefix...)
		valid = c.Prev()
		several := valid && c.onKey()
		if several {
			v, _, _ = c.asOf(revision)
		}
		if !yield(v) {
			return
		}
		if several {
			valid = c.SeekLT(c.prefix)
		}
	}
}
