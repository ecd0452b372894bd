package store

import (
	"encoding/binary"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/raft"
)

// FormatVersion names the layout below together with the records in stored.proto.
const FormatVersion = 2

// The whole key layout. Integers are big-endian, so byte order is numeric order.
//
//	'c'                                copy of the cluster record      wire.Cluster
//	'd'                                machine's time at the bound     8 bytes
//	'h'                                upper bound of the HLC          8 bytes
//	'i'                                identity                        wire.Identity
//	'k'                                cluster's time and uptime       wire.Clocks
//	'l'                                recent peaks of live data       wire.LivePeaks
//	'm' shard replica 'h'              term and vote                   wire.HardState
//	'm' shard replica 'r'              applied state                   wire.ReplicaState
//	'm' shard replica 's' session      dedup records                   wire.Session
//	'm' shard replica 't' attempt key  prepared transaction            wire.Lock
//	'm' shard replica 'u' attempt      decision not yet delivered      api.Attempt
//	'm' shard replica 'v' time rev key a version's expiry              nothing
//	'm' shard replica 'w' index        log entry                       wire.Entry
//	'm' shard replica 'x' id key       its part of a segment           wire.Segment
//	'm' shard replica 'y' lease key    a key that has a lease          nothing
//	'n'                                how often the log was synced    8 bytes
//	'o'                                revision counter by the time    wire.CounterMarks
//	'p'                                what was seen of other stores   wire.PeerProgress
//	'q'                                1 while a roll call is open     8 bytes
//	'r' shard                          tombstone: ids below are gone   8 bytes
//	's' key 0x00 0x01 ^revision        slot of a system shard's key    kind, value
//	'u' key 0x00 0x01 ^revision        slot of a user's key            kind, value
//	'x' id name                        block of a segment of history   entries
//
// Slots and segments carry no shard id, so a split or a merge moves no data. mvcc_encoding.go and history_segment.go have
// the details of their layout.
const (
	clusterTag      = 'c'
	hlcBoundDueTag  = 'd'
	hlcBoundTag     = 'h'
	identityTag     = 'i'
	clocksTag       = 'k'
	livePeaksTag    = 'l'
	replicaTag      = 'm'
	syncsTag        = 'n'
	counterMarksTag = 'o'
	peerProgressTag = 'p'
	rollCallTag     = 'q'
	tombstoneTag    = 'r'
	systemTag       = 's'
	userTag         = 'u'
	segmentsTag     = 'x'

	hardStateTag = 'h'
	stateTag     = 'r'
	sessionTag   = 's'
	lockTag      = 't'
	decisionTag  = 'u'
	expiryTag    = 'v'
	logTag       = 'w'
	segmentTag   = 'x'
	leaseTag     = 'y'
	// lastTag is the highest of a replica's.
	lastTag = leaseTag

	replicaPrefixBytes = 1 + 8 + 8
	segmentPrefixBytes = 1 + 8
)

func tagSpan(tag byte) Span { return Span{Start: []byte{tag}, End: []byte{tag + 1}} }

func tombstoneKey(shard meta.ShardID) []byte {
	return binary.BigEndian.AppendUint64([]byte{tombstoneTag}, uint64(shard))
}

// encodeNumber gives the value of a record that is 8 bytes.
func encodeNumber[N ~int64 | ~uint64](n N) []byte {
	return binary.BigEndian.AppendUint64(nil, uint64(n))
}

func parseTombstoneKey(key []byte) meta.ShardID {
	return meta.ShardID(binary.BigEndian.Uint64(key[1:]))
}

// Address says whose records are meant. It includes the replica because a node's removed replica of a shard may still be on
// its way out when the next one arrives.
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

// segmentKey includes the first key of the replica's part, since a merge can bring two parts of one segment together.
func (a Address) segmentKey(s segment) []byte {
	return append(binary.BigEndian.AppendUint64(a.key(segmentTag), uint64(s.id)), s.keys.Start...)
}

// recordKey gives the key of the record with this name: the part of its key from its tag on.
func (a Address) recordKey(name []byte) []byte { return append(a.key(name[0]), name[1:]...) }

func parseReplicaKey(key []byte) (owner Address, tag byte, rest []byte) {
	owner.Shard = meta.ShardID(binary.BigEndian.Uint64(key[1:]))
	owner.Replica = meta.ReplicaID(binary.BigEndian.Uint64(key[9:]))
	return owner, key[replicaPrefixBytes], key[replicaPrefixBytes+1:]
}

// Records spans the replicas' logs and state, which engines may store differently from versions.
func Records() Span { return tagSpan(replicaTag) }
