package store

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/shardd/shardd/internal/meta"
)

// versionBuffer is the part of a write buffer that holds versions.
type versionBuffer struct {
	// arena holds stored keys and values. It is free of pointers, so it costs Go's collector nothing.
	arena []byte
	// versions is those to store, in the order in which they were put.
	versions []extent
	// garbage is the keys of the versions that MVCC GC deletes, which have garbageBytes and lie in the range garbageIn.
	garbage      []extent
	garbageBytes int64
	garbageIn    meta.Range
	// newest indexes the first indexed versions by prefix. Plain puts never need it, so it is built when a read misses the
	// cache.
	newest  map[string]extent
	indexed int
}

// extent is where one version's stored key and value lie in the arena.
type extent struct {
	key, value, end uint32
	// rank is set for sorting.
	rank uint64
}

func (b *versionBuffer) key(e extent) []byte  { return b.arena[e.key:e.value] }
func (b *versionBuffer) body(e extent) []byte { return b.arena[e.value-revisionBytes : e.end] }

// Put adds a version above all earlier ones of its key, or replaces the newest. It reads nothing.
func (d *ReplicaData) Put(v Version) { d.cache.write(v.Key, d.add(v)) }

// PutUncached is Put for one of a great many versions, which would push the keys that are in use out of the cache.
func (d *ReplicaData) PutUncached(v Version) {
	d.add(v)
	d.cache.drop(v.Key)
}

// add puts a version into the buffer, and its expiry into the index.
func (d *ReplicaData) add(v Version) (body []byte) {
	b := d.buffered()
	if v.Expires != 0 {
		d.putExpiry(v.Expiry())
	}
	start := len(b.arena)
	var keyBytes int
	b.arena, keyBytes = d.space.appendVersion(b.arena, v)
	added := extent{key: uint32(start), value: uint32(start + keyBytes), end: uint32(len(b.arena))}
	b.versions = append(b.versions, added)
	return b.body(added)
}

// find gives the newest buffered version of the key that has this prefix.
func (b *versionBuffer) find(prefix []byte) (extent, bool) {
	if b.newest == nil {
		b.newest = make(map[string]extent, len(b.versions))
	}
	for _, e := range b.versions[b.indexed:] {
		b.newest[string(b.arena[e.key:e.value-revisionBytes])] = e
	}
	b.indexed = len(b.versions)
	e, found := b.newest[string(prefix)]
	return e, found
}

// takeVersions moves the buffered versions, and the deletions of MVCC GC, into a batch.
func (d *ReplicaData) takeVersions(batch Batch) {
	b := d.buffered()
	b.sort()
	for _, e := range b.versions {
		batch.Set(b.key(e), b.arena[e.value:e.end])
	}
	for _, e := range b.garbage {
		batch.Delete(b.key(e))
	}
	if b.garbageBytes > 0 {
		d.store.engine.Freed(d.space.span(b.garbageIn), b.garbageBytes)
	}
	b.versionBuffer = versionBuffer{arena: reuse(b.arena), versions: reuse(b.versions), garbage: reuse(b.garbage)}
}

// sort puts the versions in the engine's order. It first ranks each by the eight bytes after those that all the keys
// share, so that few comparisons reach into the arena.
func (b *versionBuffer) sort() {
	if len(b.versions) < 2 {
		return
	}
	shared := b.key(b.versions[0])
	for _, e := range b.versions {
		for !bytes.HasPrefix(b.key(e), shared) {
			shared = shared[:len(shared)-1]
		}
	}
	for i, e := range b.versions {
		var rank [8]byte
		copy(rank[:], b.key(e)[len(shared):])
		b.versions[i].rank = binary.BigEndian.Uint64(rank[:])
	}
	slices.SortFunc(b.versions, func(x, y extent) int {
		if x.rank != y.rank {
			return cmp.Compare(x.rank, y.rank)
		}
		// A renewal has the same stored key as the version that it replaces, and must go after that version.
		return cmp.Or(bytes.Compare(b.key(x), b.key(y)), cmp.Compare(x.key, y.key))
	})
}

// reuse empties a slice. One that was mostly unused is dropped, or every shard would keep what its busiest moment took.
func reuse[T any](buffer []T) []T {
	if len(buffer) < cap(buffer)/4 {
		return nil
	}
	return buffer[:0]
}
