package store

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/shardd/shardd/internal/meta"
)

// maxUndoBytes is the size of write buffer from which writes are blind. It bounds what an entry of small writes that replace
// large values copies.
const maxUndoBytes = 8 << 20

// versionBuffer is the part of a write buffer that holds versions.
type versionBuffer struct {
	// arena holds stored keys and values. It is free of pointers, so it costs Go's collector nothing.
	arena []byte
	// versions is those to store, in the order in which they were put.
	versions []extent
	// newest indexes the first indexed versions by prefix. Plain puts never need it, so it is built when a read misses the
	// cache.
	newest  map[string]extent
	indexed int
	// leased lists the versions that have each lease.
	leased map[meta.LeaseID][]extent
}

// extent is where one write lies in the arena: the body of the version that it replaced, if it knew that, and then its own
// stored key and value.
type extent struct {
	replaced, key, value, end uint32
	// rank is set for sorting.
	rank uint64
	// renewedAt, unless 0, is the revision of a write that changed only the version's expiry, or else unlisted.
	renewedAt meta.Revision
}

// unlisted marks a write that gets no entry in the history.
const unlisted meta.Revision = -1

func (b *versionBuffer) key(e extent) []byte    { return b.arena[e.key:e.value] }
func (b *versionBuffer) prefix(e extent) []byte { return b.arena[e.key : e.value-revisionBytes] }
func (b *versionBuffer) body(e extent) []byte   { return b.arena[e.value-revisionBytes : e.end] }

// Put adds a version above all earlier ones of its key. It reads only the cache, and is blind if that lacks the key.
func (d *ReplicaData) Put(v Version) {
	b := d.buffered()
	start := len(b.arena)
	if start < maxUndoBytes && len(v.Value) <= maxReusingBytes {
		b.arena, _ = d.cache.get(b.arena, v.Key)
	}
	if !d.store.admitCopy(len(b.arena)-start, v) {
		b.arena = b.arena[:start]
	}
	d.cache.set(v.Key, d.add(v, start, 0))
}

// PutUncached is Put for one of a great many versions, which would push the keys that are in use out of the cache.
func (d *ReplicaData) PutUncached(v Version) {
	d.add(v, len(d.buffered().arena), 0)
	d.cache.drop(v.Key)
}

// Delete is Put for a deletion, which it leaves out if the key is absent. It gives the size of the deleted value with its
// expiry and link. That goes into replicated state, so it must not depend on where the version lay.
func (d *ReplicaData) Delete(v Version) (valueBytes int, found bool) {
	body, revision, valueBytes := d.head(v.Key)
	if revision == 0 {
		return 0, false
	}
	b := d.buffered()
	start := len(b.arena)
	if body != nil && start < maxUndoBytes && d.store.admitCopy(len(body), v) {
		b.arena = append(b.arena, body...)
	} else {
		d.usage.blind.Bytes += int64(valueBytes) // The small marker does not show how much there is to settle.
	}
	d.cache.set(v.Key, d.add(v, start, 0))
	return valueBytes, true
}

// Renew replaces a key's newest version with one that differs only in how it expires. It takes the revision of the write that
// does so.
func (d *ReplicaData) Renew(v Version, at meta.Revision) {
	if v.counted() {
		at++ // In an etcd cluster that write has no revision of its own, and may follow a diff that ended at the last one.
	}
	d.cache.set(v.Key, d.overwrite(v, at))
}

// Backdate makes it as if a key had long had a version, whatever it has had. It is for a restore that keeps revisions.
// Neither that version nor the key's last change may be above the GC threshold, so the history needs no entry.
func (d *ReplicaData) Backdate(v Version) {
	d.usage.backdated = d.usage.backdated || len(v.Value) > maxReusingBytes
	d.overwrite(v, unlisted)
	d.cache.drop(v.Key)
}

// overwrite puts a version in the place of its key's newest, which the history does not get.
func (d *ReplicaData) overwrite(v Version, renewedAt meta.Revision) (body []byte) {
	b := d.buffered()
	start := len(b.arena)
	_, b.arena = d.Newest(v.Key, b.arena)
	return d.add(v, start, renewedAt)
}

// add puts a version into the buffer, and its expiry and lease into the indexes. From start on, the arena has the body that the version
// replaces, or nothing if the write is blind.
func (d *ReplicaData) add(v Version, start int, renewedAt meta.Revision) (body []byte) {
	b := d.buffer
	slot, gain, blind := v.Revision, Size{}, len(b.arena) == start
	var oldLease meta.LeaseID
	if !blind {
		old := parseBody(v.Key, b.arena[start:])
		slot = bodySlot(b.arena[start:])
		oldLease = old.Lease
		gain = gain.Minus(sizeIn(slot, old))
		if old.Expires != 0 {
			d.DropExpiry(old.Expiry())
		}
		if old.Deleted || renewedAt != 0 {
			b.arena = b.arena[:start]
		}
	}
	if v.Expires != 0 {
		d.putExpiry(v.Expiry())
	}
	e := extent{replaced: uint32(start), key: uint32(len(b.arena)), renewedAt: renewedAt}
	b.arena = d.space.appendPrefix(b.arena, v.Key)
	e.value = uint32(len(b.arena) + revisionBytes)
	b.arena = appendBody(b.arena, slot, v)
	e.end = uint32(len(b.arena))
	b.versions = append(b.versions, e)
	if v.Lease != 0 || oldLease != 0 {
		d.moveLease(v.Key, oldLease, v.Lease, e)
	}

	size := sizeIn(slot, v)
	d.usage.count(b.prefix(e), gain.Plus(size))
	if blind || v.Deleted {
		d.usage.blind = d.usage.blind.Plus(size)
	}
	return b.body(e)
}

// sizeIn is what a version takes in a slot.
func sizeIn(slot meta.Revision, v Version) Size {
	if v.Deleted && slot == onlySlot {
		return Size{}
	}
	return v.Size()
}

// find gives the newest buffered version of the key that has this prefix.
func (b *versionBuffer) find(prefix []byte) (extent, bool) {
	if b.newest == nil {
		b.newest = make(map[string]extent, len(b.versions))
	}
	for _, e := range b.versions[b.indexed:] {
		b.newest[string(b.prefix(e))] = e
	}
	b.indexed = len(b.versions)
	e, found := b.newest[string(prefix)]
	return e, found
}

// takeVersions moves the buffered versions into a batch: the last of each slot into that slot, and an entry for each into the
// history. It gives the span and the number of the deletions.
func (d *ReplicaData) takeVersions(batch Batch) (deleted Span, deletions int) {
	b := d.buffered()
	b.sort()
	d.gaps.cut(len(b.versions), func(i int) []byte { return b.prefix(b.versions[i]) })
	var freed int64
	var first, last extent
	for i, e := range b.versions {
		if i > 0 && bytes.Equal(b.key(e), b.key(b.versions[i-1])) {
			continue
		}
		isDeletion := kindOf(b.arena[e.value:]) == kindDeleted
		if isDeletion && bodySlot(b.body(e)) == onlySlot {
			batch.Delete(b.key(e))
		} else {
			batch.Set(b.key(e), b.arena[e.value:e.end])
		}
		if isDeletion {
			first, last = cmp.Or(first, e), e
			freed += int64(e.key - e.replaced)
			deletions++
		}
	}
	if deletions > 0 {
		deleted = Span{Start: bytes.Clone(b.prefix(first)), End: pastPrefix(b.prefix(last))}
		d.store.engine.Freed(deleted, freed)
	}
	d.takeEntries(batch)
	b.versionBuffer = versionBuffer{arena: reuse(b.arena), versions: reuse(b.versions)}
	return deleted, deletions
}

// takeEntries adds the segments for the sorted buffer to a batch.
func (d *ReplicaData) takeEntries(batch Batch) {
	b := d.buffer
	changes, renewals := d.store.newSegmentWriter(changeEntries), d.store.newSegmentWriter(renewalEntries)
	var name []byte
	for _, e := range b.versions {
		v := parseBody(nil, b.body(e))
		name = appendRevision(append(name[:0], b.prefix(e)...), cmp.Or(e.renewedAt, v.Revision))
		if e.renewedAt == 0 {
			change := changeEntry(name, v)
			change.replaced = b.arena[e.replaced:e.key]
			changes.add(batch, change)
		} else if e.renewedAt != unlisted && !renewals.has(b.prefix(e)) {
			renewals.add(batch, entry{name: name})
		}
	}
	d.history.add(batch, slices.Concat(changes.finish(batch), renewals.finish(batch))...)
}

// sort puts the versions in the engine's order, and those of one slot newest first. It first ranks each by the eight bytes
// after those that all the keys share, so that few comparisons reach into the arena.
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
		return cmp.Or(bytes.Compare(b.key(x), b.key(y)), cmp.Compare(y.key, x.key))
	})
}

// reuse empties a slice. One that was mostly unused is dropped, or every shard would keep what its busiest moment took.
func reuse[T any](buffer []T) []T {
	if len(buffer) < cap(buffer)/4 {
		return nil
	}
	return buffer[:0]
}
