package sim

import (
	"encoding/binary"
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/store"
)

// The checkers read disks by the layout in the store's keys.go, without the store's code: a mistake there would
// otherwise be made twice and cancel out.
const (
	replicaTag, systemTag, userTag      = 'm', 's', 'u'
	stateTag, sessionTag                = 'r', 's'
	lockTag, decisionTag                = 't', 'u'
	logTag, segmentTag                  = 'w', 'x'
	segmentsTag, apartTag               = 'x', 'v'
	changeEntries                       = 1
	kindDeleted, kindExpiring           = 1, 2
	kindLinked, kindRevised             = 0x80, 0x40
	kindPlaced, kindCounted, kindLeased = 0x04, 0x08, 0x10
	kindExtra                           = 3
	expiryBytes, extraBytes             = 16, 8
	tombstoneTag                        = 'r'
	revisionBytes                       = 8
	recordTagAt                         = 1 + 8 + 8
	keyEnd, zeroInKey                   = "\x00\x01", "\x00\xff"
)

type version struct {
	key, value        string
	revision          meta.Revision
	deleted, expiring bool
}

// rowOf is what a read gave, in which revision 0 means absent.
func rowOf(key string, value []byte, revision, expires int64) version {
	return version{key: key, value: string(value), revision: meta.Revision(revision), deleted: revision == 0, expiring: expires != 0}
}

// row is what a read of the version gives.
func (v version) row() version {
	if v.deleted {
		v.revision = 0
	}
	return v
}

func (v version) name() versionName { return versionName{v.key, v.revision} }

func (v version) String() string {
	if v.deleted {
		return fmt.Sprintf("%q deleted at %d", v.key, v.revision)
	}
	return fmt.Sprintf("%q=%.12q at %d", v.key, v.value, v.revision)
}

// versionName is enough to compare versions by, since the ledger allows a name only one.
type versionName struct {
	key      string
	revision meta.Revision
}

func (n versionName) String() string { return fmt.Sprintf("%q at %d", n.key, n.revision) }

// plain gives a slot's key and value as they would be if the version had a slot of its own, which is alike on all replicas.
func plain(key, value []byte) (ownKey, ownValue []byte) {
	if value[0]&kindRevised == 0 {
		return key, value
	}
	ownKey = binary.BigEndian.AppendUint64(slices.Clone(key[:len(key)-revisionBytes]), ^binary.BigEndian.Uint64(value[1:]))
	return ownKey, append([]byte{value[0] &^ kindRevised}, value[1+revisionBytes:]...)
}

// storedVersion is a version's plain key and value, and the revision at which another replaced it if that is known.
type storedVersion struct {
	key, value []byte
	until      meta.Revision
}

// parseBlock gives the versions that one value of a segment holds: the deletions, and the versions that were replaced.
// It also gives the names of the changes that it lists.
func parseBlock(key, block []byte) (versions []storedVersion, listed [][]byte) {
	replaced := func(name, body []byte) storedVersion {
		key, value := plain(slices.Concat(name[:len(name)-revisionBytes], body[:revisionBytes]), body[revisionBytes:])
		return storedVersion{key: key, value: slices.Clone(value), until: parseRevision(name)}
	}
	if name := key[1+8:]; name[0] == apartTag {
		return []storedVersion{replaced(name[1:], block)}, nil
	}
	for rest := block[1:]; len(rest) > 0; {
		var entry []byte
		entry, rest = cutField(rest)
		deleted, apart, placed := entry[0]&1 != 0, entry[0]&2 != 0, entry[0]&4 != 0
		_, lengthBytes := binary.Uvarint(entry[1:])
		var place uint64
		if placed {
			var placeBytes int
			place, placeBytes = binary.Uvarint(entry[1+lengthBytes:])
			lengthBytes += placeBytes
		}
		name, entry := cutField(entry[1+lengthBytes:])
		link, entry := cutField(entry)
		body, _ := cutField(entry)
		name = slices.Clone(name)
		listed = append(listed, name)
		if deleted {
			marker := []byte{kindDeleted}
			if placed {
				marker = binary.BigEndian.AppendUint32([]byte{kindDeleted | kindPlaced}, uint32(place))
			}
			if len(link) > 0 {
				marker[0] |= kindLinked
				marker = append(append(marker, byte(len(link))), link...)
			}
			versions = append(versions, storedVersion{key: name, value: marker, until: parseRevision(name)})
		}
		if len(body) > 0 && !apart {
			versions = append(versions, replaced(name, body))
		}
	}
	return versions, listed
}

func cutField(fields []byte) (field, rest []byte) {
	length, start := binary.Uvarint(fields)
	return fields[start:][:length], fields[start:][length:]
}

func segmentSpan(id uint64) store.Span {
	key := func(id uint64) []byte { return binary.BigEndian.AppendUint64([]byte{segmentsTag}, id) }
	return store.Span{Start: key(id), End: key(id + 1)}
}

// parseVersion takes a plain key and value.
func parseVersion(key, value []byte) version {
	v := version{key: parseUserKey(key), value: string(value[1:]), revision: parseRevision(key), deleted: isDeletion(value)}
	v.expiring = kindOf(value) == kindExpiring || kindOf(value) == kindExtra
	if kindOf(value) == kindExtra {
		v.value = v.value[extraBytes:]
	}
	if v.expiring {
		v.value = v.value[expiryBytes:]
	}
	for _, field := range [...]struct{ bit, bytes byte }{{kindPlaced, 4}, {kindCounted, 16}, {kindLeased, 8}} {
		if value[0]&field.bit != 0 {
			v.value = v.value[field.bytes:]
		}
	}
	if value[0]&kindLinked != 0 {
		v.value = v.value[1+int(v.value[0]):]
	}
	return v
}

func parseLease(name versionName, value []byte) lease {
	var extra time.Duration
	fields := value[1:]
	if kindOf(value) == kindExtra {
		extra, fields = time.Duration(binary.BigEndian.Uint64(fields))*us, fields[extraBytes:]
	}
	l := lease{version: name, expires: meta.Time(binary.BigEndian.Uint64(fields)), ttl: time.Duration(binary.BigEndian.Uint64(fields[8:])) * us}
	l.renewed = l.expires.Add(-l.ttl - extra)
	return l
}

func parseUserKey(key []byte) string {
	return strings.ReplaceAll(string(key[1:len(key)-revisionBytes-len(keyEnd)]), zeroInKey, "\x00")
}

func parseRevision(key []byte) meta.Revision {
	return meta.Revision(^binary.BigEndian.Uint64(key[len(key)-revisionBytes:]))
}

func kindOf(value []byte) byte {
	return value[0] &^ (kindLinked | kindRevised | kindPlaced | kindCounted | kindLeased)
}

func isDeletion(value []byte) bool { return kindOf(value) == kindDeleted }

func versionSpan(d meta.Descriptor) store.Span {
	tag := byte(userTag)
	if d.ID == meta.SystemShard {
		tag = systemTag
	}
	bound := func(key string) []byte {
		return append([]byte{tag}, strings.ReplaceAll(key, "\x00", zeroInKey)+keyEnd...)
	}
	if d.Range.End == "" {
		return store.Span{Start: bound(d.Range.Start), End: []byte{tag + 1}}
	}
	return store.Span{Start: bound(d.Range.Start), End: bound(d.Range.End)}
}

// parseRecordKey says whose record a key names, and which kind, if it is a replica's at all.
func parseRecordKey(key []byte) (owner store.Address, tag byte, ok bool) {
	if key[0] != replicaTag {
		return owner, 0, false
	}
	owner.Shard = meta.ShardID(binary.BigEndian.Uint64(key[1:]))
	owner.Replica = meta.ReplicaID(binary.BigEndian.Uint64(key[9:]))
	return owner, key[recordTagAt], true
}

func recordSpan(owner store.Address, tag byte) store.Span {
	key := func(tag byte) []byte {
		shard := binary.BigEndian.AppendUint64([]byte{replicaTag}, uint64(owner.Shard))
		return append(binary.BigEndian.AppendUint64(shard, uint64(owner.Replica)), tag)
	}
	return store.Span{Start: key(tag), End: key(tag + 1)}
}

// stored yields the keys and values in a span. Each pair lasts until the next.
func stored(engine store.Engine, span store.Span) iter.Seq2[[]byte, []byte] {
	return func(yield func(key, value []byte) bool) {
		it := engine.NewIterator(span)
		defer it.Close()
		for found := it.SeekGE(span.Start); found && yield(it.Key(), it.Value()); {
			found = it.Next()
		}
	}
}
