package store

import (
	"bytes"
	"encoding/binary"
	"strings"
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

// Size measures some versions.
type Size struct{ Bytes, Versions int64 }

// Plus adds two sizes.
func (s Size) Plus(other Size) Size { return Size{s.Bytes + other.Bytes, s.Versions + other.Versions} }

// Minus takes one size from another.
func (s Size) Minus(other Size) Size { return Size{s.Bytes - other.Bytes, s.Versions - other.Versions} }

// A version is stored as:
//
//	key    the space's tag, the user's key, 0x00 0x01, ^revision
//	value  kind, [extra], [expiry, time to live], [length of the link, link], the user's value
//
// Each 0x00 of the user's key is written 0x00 0xff, and the revision is inverted so that the newest comes first. The
// revision and the three times take 8 bytes each, the times in microseconds. The kind says which of the parts in brackets
// are there. The stored key up to its revision is the prefix, and all that follows the prefix is the body.
const (
	terminator    = "\x00\x01"
	escapedZero   = "\x00\xff"
	revisionBytes = 8
	expiryBytes   = 16
	extraBytes    = 8
)

// The first byte of a version's value.
const (
	kindValue    = 0
	kindDeleted  = 1
	kindExpiring = 2
	// kindExtra is kindExpiring with Version.Extra in front.
	kindExtra = 3
	// kindLinked is a bit that any kind may have.
	kindLinked = 0x80
)

// keySpace is one of the two key spaces that hold versions.
type keySpace byte

func spaceOf(shard meta.ShardID) keySpace {
	if shard == meta.SystemShard {
		return systemTag
	}
	return userTag
}

// appendPrefix adds what all versions of a key begin with.
func (s keySpace) appendPrefix(dst, key []byte) []byte {
	dst = append(dst, byte(s))
	for {
		before, after, found := bytes.Cut(key, []byte{0})
		dst = append(dst, before...)
		if !found {
			return append(dst, terminator...)
		}
		dst, key = append(dst, escapedZero...), after
	}
}

// span gives the stored keys of all the versions in a range.
func (s keySpace) span(r meta.Range) Span {
	span := Span{Start: s.appendPrefix(nil, []byte(r.Start)), End: []byte{byte(s) + 1}}
	if r.End != "" {
		span.End = s.appendPrefix(nil, []byte(r.End))
	}
	return span
}

func appendRevision(prefix []byte, revision meta.Revision) []byte {
	return binary.BigEndian.AppendUint64(prefix, ^uint64(revision))
}

func parseVersionKey(key []byte) (prefix []byte, revision meta.Revision) {
	cut := len(key) - revisionBytes
	return key[:cut], meta.Revision(^binary.BigEndian.Uint64(key[cut:]))
}

// appendUserKey is the reverse of appendPrefix.
func appendUserKey(dst, prefix []byte) []byte {
	escaped := prefix[1 : len(prefix)-len(terminator)]
	if bytes.IndexByte(escaped, 0) < 0 {
		return append(dst, escaped...)
	}
	return append(dst, strings.ReplaceAll(string(escaped), escapedZero, "\x00")...)
}

// userKeyLength is the length of what appendUserKey would add.
func userKeyLength(prefix []byte) int {
	escaped := prefix[1 : len(prefix)-len(terminator)]
	return len(escaped) - bytes.Count(escaped, []byte{0})
}

// PrefixLength is the length of a stored key without its revision, if it has one. Engines group and filter keys by it.
func PrefixLength(key []byte) int {
	cut := len(key) - revisionBytes
	if cut > len(terminator) && (key[0] == userTag || key[0] == systemTag) && string(key[cut-len(terminator):cut]) == terminator {
		return cut
	}
	return len(key)
}

// RevisionOf is the revision in a stored key, if that is a version's.
func RevisionOf(key []byte) (revision meta.Revision, versioned bool) {
	if PrefixLength(key) == len(key) {
		return 0, false
	}
	_, revision = parseVersionKey(key)
	return revision, true
}

// appendVersion adds the stored key and then the stored value, and says how long the key is.
func (s keySpace) appendVersion(dst []byte, v Version) (extended []byte, keyBytes int) {
	extended = s.appendPrefix(dst, v.Key)
	keyBytes = len(extended) + revisionBytes - len(dst)
	return appendBody(extended, v), keyBytes
}

// appendBody adds a version's body: all that follows the key's prefix. The cache holds versions in this form.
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

// parseBody is the reverse of appendBody. The version shares the body's memory.
func parseBody(key, body []byte) Version {
	return parseVersion(key, meta.Revision(^binary.BigEndian.Uint64(body)), body[revisionBytes:])
}

// parseVersion reads a stored value, whose memory the version shares.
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
