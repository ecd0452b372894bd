package store

import (
	"bytes"
	"encoding/binary"
	"strings"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/raft"
)

// FormatVersion names the layout below together with the records in stored.proto.
const FormatVersion = 2

// The whole key layout. Integers are big-endian, so byte order is numeric order.
//
//	'c'                                copy of the cluster record      wire.Cluster
//	'd'                                machine's time at the ceiling   8 bytes
//	'h'                                ceiling of the hybrid clock     8 bytes
//	'i'                                identity                        wire.Identity
//	'k'                                cluster's time and uptime       wire.Clocks
//	'm' shard replica 'h'              term and vote                   wire.HardState
//	'm' shard replica 'r'              applied state                   wire.ReplicaState
//	'm' shard replica 's' session      retry record                    wire.Session
//	'm' shard replica 't' attempt key  prepared transaction            wire.Lock
//	'm' shard replica 'u' attempt      decision not yet delivered      api.Attempt
//	'm' shard replica 'v' time rev key a version's expiry              nothing
//	'm' shard replica 'w' index        log entry                       wire.Entry
//	'n'                                how often the log was synced    8 bytes
//	'p'                                what was seen of other stores   wire.Sightings
//	'q'                                1 while a roll call is open     8 bytes
//	'r' shard                          tombstone: ids below are gone   8 bytes
//	's' key 0x00 0x01 ^revision        system shard's version          kind, value
//	'u' key 0x00 0x01 ^revision        user's version                  kind, value
//
// In a version's key each 0x00 of the user's key is written 0x00 0xff, and the revision is inverted so that the newest
// comes first. Versions carry no shard id, so a split or a merge moves no data. A version that expires has its time
// and its time to live, 8 bytes of microseconds each, between the kind and the value, and one kind has Version.Extra
// before those. If the kind has the bit kindLinked, a byte of length and a meta.Link come last before the value.
const (
	clusterTag   = 'c'
	dueTag       = 'd'
	ceilingTag   = 'h'
	identityTag  = 'i'
	clocksTag    = 'k'
	replicaTag   = 'm'
	syncsTag     = 'n'
	sightingsTag = 'p'
	rollCallTag  = 'q'
	tombstoneTag = 'r'
	systemTag    = 's'
	userTag      = 'u'

	hardStateTag = 'h'
	stateTag     = 'r'
	sessionTag   = 's'
	lockTag      = 't'
	decisionTag  = 'u'
	expiryTag    = 'v'
	logTag       = 'w'

	replicaPrefixBytes = 1 + 8 + 8
	terminator         = "\x00\x01"
	escapedZero        = "\x00\xff"
	revisionBytes      = 8
	expiryBytes        = 16
	extraBytes         = 8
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

func tagSpan(tag byte) Span { return Span{Start: []byte{tag}, End: []byte{tag + 1}} }

func tombstoneKey(shard meta.ShardID) []byte {
	return binary.BigEndian.AppendUint64([]byte{tombstoneTag}, uint64(shard))
}

func tombstoneValue(below meta.ReplicaID) []byte {
	return binary.BigEndian.AppendUint64(nil, uint64(below))
}

func parseTombstoneKey(key []byte) meta.ShardID {
	return meta.ShardID(binary.BigEndian.Uint64(key[1:]))
}

// Address says whose records are meant. It includes the replica because a node's removed replica of a shard may still
// be on its way out when the next one arrives.
type Address struct {
	Shard   meta.ShardID
	Replica meta.ReplicaID
}

func (a Address) key(tag byte) []byte {
	key := append(make([]byte, 0, replicaPrefixBytes+1+len(meta.SessionID{})), replicaTag)
	key = binary.BigEndian.AppendUint64(key, uint64(a.Shard))
	key = binary.BigEndian.AppendUint64(key, uint64(a.Replica))
	return append(key, tag)
}

// span covers the replica's records from one tag through another.
func (a Address) span(first, last byte) Span { return Span{Start: a.key(first), End: a.key(last + 1)} }

func (a Address) logKey(index raft.Index) []byte {
	return binary.BigEndian.AppendUint64(a.key(logTag), uint64(index))
}

func (a Address) sessionKey(id meta.SessionID) []byte { return append(a.key(sessionTag), id[:]...) }

// recordKey takes the part of a key from its tag on.
func (a Address) recordKey(name []byte) []byte { return append(a.key(name[0]), name[1:]...) }

func parseReplicaKey(key []byte) (owner Address, tag byte, rest []byte) {
	owner.Shard = meta.ShardID(binary.BigEndian.Uint64(key[1:]))
	owner.Replica = meta.ReplicaID(binary.BigEndian.Uint64(key[9:]))
	return owner, key[replicaPrefixBytes], key[replicaPrefixBytes+1:]
}

// space is one of the two key spaces that hold versions.
type space byte

func spaceOf(shard meta.ShardID) space {
	if shard == meta.SystemShard {
		return systemTag
	}
	return userTag
}

// appendPrefix adds what all versions of a key begin with.
func (s space) appendPrefix(dst, key []byte) []byte {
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

func (s space) span(r meta.Range) Span {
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

// Records spans the replicas' logs and state, which engines may store differently from versions.
func Records() Span { return tagSpan(replicaTag) }
