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

// counted reports whether the version has a create revision or a count of puts.
func (v Version) counted() bool { return v.Created != 0 || v.Puts != 0 }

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
	if v.Place != 0 {
		size.Bytes += placeBytes
	}
	if v.counted() {
		size.Bytes += countBytes
	}
	if v.Lease != 0 {
		size.Bytes += leaseBytes
	}
	return size
}

// Size measures some versions.
type Size struct{ Bytes, Versions int64 }

// Plus adds two sizes.
func (s Size) Plus(other Size) Size { return Size{s.Bytes + other.Bytes, s.Versions + other.Versions} }

// Minus takes one size from another.
func (s Size) Minus(other Size) Size { return Size{s.Bytes - other.Bytes, s.Versions - other.Versions} }

// A key's present version lies in a slot, which is named by the revision of the write that made the slot:
//
//	key    the space's tag, the user's key, 0x00 0x01, ^slot
//	value  kind, [revision], [extra], [expiry, time to live], [place], [created, puts], [lease], [length of the link, link],
//	       the user's value
//
// A write that knows the key's last version, mostly from the cache, moves that to the history and reuses its slot. A blind
// write reads nothing, and makes a new slot on top of any others. Each slot then ends where the one above it begins, until
// settling leaves only the top one. A deletion leaves a marker in its slot, which settling removes.
//
// Each 0x00 of the user's key is written 0x00 0xff, and the slot is inverted so that the newest comes first. The place takes
// 4 bytes and the other numbers 8 each, the times in microseconds. The kind says which of the parts in brackets are there.
// The stored key up to its slot is the prefix, and all that follows the prefix is the body.
const (
	terminator    = "\x00\x01"
	escapedZero   = "\x00\xff"
	revisionBytes = 8
	expiryBytes   = 16
	extraBytes    = 8
	placeBytes    = 4
	countBytes    = 16
	leaseBytes    = 8

	// onlySlot is the slot of a key that was known to have no other. Its deletion needs no marker.
	onlySlot meta.Revision = 0
)

// The first byte of a version's value.
const (
	kindValue    = 0
	kindDeleted  = 1
	kindExpiring = 2
	// kindExtra is kindExpiring with Version.Extra in front.
	kindExtra = 3
	kindMask  = 3
	// Any kind may have these bits, the first three only in an etcd cluster. kindRevised says that the version's revision is
	// not its slot's.
	kindPlaced  = 0x04
	kindCounted = 0x08
	kindLeased  = 0x10
	kindRevised = 0x40
	kindLinked  = 0x80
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

func (s keySpace) spans(ranges []meta.Range) []Span {
	spans := make([]Span, len(ranges))
	for i, r := range ranges {
		spans[i] = s.span(r)
	}
	return spans
}

// appendPastPrefix adds a stored key that is above all of one key's, and below the next key's prefix.
func appendPastPrefix(dst, prefix []byte) []byte {
	dst = append(dst, prefix...)
	dst[len(dst)-1]++
	return dst
}

func pastPrefix(prefix []byte) []byte { return appendPastPrefix(nil, prefix) }

// only gives the span of one key.
func only(prefix []byte) Span { return Span{Start: prefix, End: pastPrefix(prefix)} }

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

// RevisionOf is the revision in a stored key, if that is a slot's.
func RevisionOf(key []byte) (revision meta.Revision, versioned bool) {
	if PrefixLength(key) == len(key) {
		return 0, false
	}
	_, revision = parseVersionKey(key)
	return revision, true
}

// appendVersion adds the stored key and then the stored value of a new slot, and says how long the key is.
func (s keySpace) appendVersion(dst []byte, v Version) (extended []byte, keyBytes int) {
	extended = s.appendPrefix(dst, v.Key)
	keyBytes = len(extended) + revisionBytes - len(dst)
	return appendBody(extended, v.Revision, v), keyBytes
}

// appendBody adds the body of a version in a slot: all that follows the key's prefix. The cache and the history hold versions
// in this form.
func appendBody(dst []byte, slot meta.Revision, v Version) []byte {
	kind := byte(kindValue)
	switch {
	case v.Deleted:
		kind = kindDeleted
	case v.Expires != 0 && v.Extra != 0:
		kind = kindExtra
	case v.Expires != 0:
		kind = kindExpiring
	}
	var linked byte
	if len(v.Link) > 0 {
		linked = kindLinked
	}
	dst = appendRevision(dst, slot)
	kindAt := len(dst)
	if v.Revision == slot {
		dst = append(dst, kind|linked)
	} else {
		dst = binary.BigEndian.AppendUint64(append(dst, kind|linked|kindRevised), uint64(v.Revision))
	}
	if kind == kindExtra {
		dst = binary.BigEndian.AppendUint64(dst, uint64(v.Extra.Microseconds()))
	}
	if expires(kind) {
		dst = binary.BigEndian.AppendUint64(dst, uint64(v.Expires))
		dst = binary.BigEndian.AppendUint64(dst, uint64(v.TTL.Microseconds()))
	}
	if v.Place != 0 {
		dst[kindAt] |= kindPlaced
		dst = binary.BigEndian.AppendUint32(dst, uint32(v.Place))
	}
	if v.counted() {
		dst[kindAt] |= kindCounted
		dst = binary.BigEndian.AppendUint64(dst, uint64(v.Created))
		dst = binary.BigEndian.AppendUint64(dst, uint64(v.Puts))
	}
	if v.Lease != 0 {
		dst[kindAt] |= kindLeased
		dst = binary.BigEndian.AppendUint64(dst, uint64(v.Lease))
	}
	if linked != 0 {
		dst = append(append(dst, byte(len(v.Link))), v.Link...)
	}
	if v.Deleted {
		return dst
	}
	return append(dst, v.Value...)
}

func kindOf(stored []byte) byte { return stored[0] & kindMask }

const (
	// maxMarkerBytes is the longest stored value that may be a deletion's. A longer one need not be read to know that it is not.
	maxMarkerBytes = 2 + revisionBytes + placeBytes + meta.MaxLinkBytes
	// A value of more than maxReusingBytes gets a new slot, unless it is backdated. So a stored value of more than
	// maxReusedSlotBytes seldom needs to be read for its revision.
	maxReusingBytes    = 16 << 10
	maxReusedSlotBytes = maxReusingBytes + maxMarkerBytes + extraBytes + expiryBytes + countBytes + leaseBytes
)

func bodySlot(body []byte) meta.Revision { return meta.Revision(^binary.BigEndian.Uint64(body)) }

func bodyRevision(body []byte) meta.Revision {
	if stored := body[revisionBytes:]; stored[0]&kindRevised != 0 {
		return meta.Revision(binary.BigEndian.Uint64(stored[1:]))
	}
	return bodySlot(body)
}

// parseBody is the reverse of appendBody. The version shares the body's memory.
func parseBody(key, body []byte) Version {
	return parseVersion(key, bodySlot(body), body[revisionBytes:])
}

// parseVersion reads the stored value of a slot, whose memory the version shares.
func parseVersion(key []byte, slot meta.Revision, stored []byte) Version {
	v := Version{Key: key, Value: stored[1:len(stored):len(stored)], Revision: slot, Deleted: kindOf(stored) == kindDeleted}
	if stored[0]&kindRevised != 0 {
		v.Revision = meta.Revision(binary.BigEndian.Uint64(v.Value))
		v.Value = v.Value[revisionBytes:]
	}
	if kindOf(stored) == kindExtra {
		v.Extra = time.Duration(binary.BigEndian.Uint64(v.Value)) * time.Microsecond
		v.Value = v.Value[extraBytes:]
	}
	if expires(kindOf(stored)) {
		v.Expires = meta.Time(binary.BigEndian.Uint64(v.Value))
		v.TTL = time.Duration(binary.BigEndian.Uint64(v.Value[8:])) * time.Microsecond
		v.Value = v.Value[expiryBytes:]
	}
	if stored[0]&kindPlaced != 0 {
		v.Place = meta.Place(binary.BigEndian.Uint32(v.Value))
		v.Value = v.Value[placeBytes:]
	}
	if stored[0]&kindCounted != 0 {
		v.Created = meta.Revision(binary.BigEndian.Uint64(v.Value))
		v.Puts = int64(binary.BigEndian.Uint64(v.Value[revisionBytes:]))
		v.Value = v.Value[countBytes:]
	}
	if stored[0]&kindLeased != 0 {
		v.Lease = meta.LeaseID(binary.BigEndian.Uint64(v.Value))
		v.Value = v.Value[leaseBytes:]
	}
	if stored[0]&kindLinked != 0 {
		end := 1 + int(v.Value[0])
		v.Link, v.Value = v.Value[1:end:end], v.Value[end:]
	}
	return v
}

func expires(kind byte) bool { return kind == kindExpiring || kind == kindExtra }
