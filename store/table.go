package store

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
)

// ReplicaData is one replica's applied data: what the engine holds, and in front of it what has not been flushed.
// Inserting in large sorted batches costs the engine a fraction of what inserting in order of arrival does.
// One job at a time may use a Table, and calls Rest when it is done.
type ReplicaData struct {
	store *Store
	owner Address
	space space
	cache cache
	// cut is the entry before the stored log.
	cut raft.Index
	// unflushed is nil in an idle table, which keeps that small.
	unflushed *unflushed
	reader    Iterator
	scratch   []byte
	// rehearses marks a Scratch.
	rehearses bool
}

type unflushed struct {
	// arena holds the versions in their stored form. Free of pointers, it costs the collector nothing.
	arena []byte
	rows  []row
	// doomed is the keys of versions to delete, which have doomedBytes and lie in the range doomedIn.
	doomed      []row
	doomedBytes int64
	doomedIn    meta.Range
	// newest indexes the first indexed rows by prefix. Plain puts never need it, so it is built when a read misses the cache.
	newest  map[string]row
	indexed int
	// sessions holds the retry records that changed; nil is a deletion.
	sessions map[meta.SessionID]*wire.Session
	// records holds the other records that changed, by their key from its tag on.
	records map[string]recordChange
}

// row is where one version's key and value lie in the arena.
type row struct {
	key, value, end uint32
	// rank is set for sorting.
	rank uint64
}

// OpenReplicaData gives access to a replica's stored data.
func (s *Store) OpenReplicaData(owner Address, state *wire.ReplicaState) *ReplicaData {
	return &ReplicaData{store: s, owner: owner, space: spaceOf(owner.Shard), cache: s.newCache(), cut: raft.Index(state.TruncatedIndex)}
}

func (t *ReplicaData) changes() *unflushed {
	if t.unflushed == nil {
		t.unflushed = &unflushed{sessions: make(map[meta.SessionID]*wire.Session)}
	}
	return t.unflushed
}

// Put adds a version above all earlier ones of its key, or replaces the newest. It reads nothing.
func (t *ReplicaData) Put(v Version) { t.cache.write(v.Key, t.add(v)) }

// PutUncached is Put for one of a great many, which would push the keys that are in use out of the cache.
func (t *ReplicaData) PutUncached(v Version) {
	t.add(v)
	t.cache.drop(v.Key)
}

// ExpectReads says whether the next puts are a leader's, whose callers may read them.
func (t *ReplicaData) ExpectReads(expected bool) { t.cache.expectReads = expected }

func (t *ReplicaData) add(v Version) (body []byte) {
	u := t.changes()
	if v.Expires != 0 {
		t.putExpiry(v.Expiry())
	}
	start := len(u.arena)
	var keyBytes int
	u.arena, keyBytes = t.space.appendVersion(u.arena, v)
	added := row{key: uint32(start), value: uint32(start + keyBytes), end: uint32(len(u.arena))}
	u.rows = append(u.rows, added)
	return u.body(added)
}

func (u *unflushed) key(r row) []byte  { return u.arena[r.key:r.value] }
func (u *unflushed) body(r row) []byte { return u.arena[r.value-revisionBytes : r.end] }

// Newest finds a key's newest version. It appends the value to buffer, so that many reads can share an allocation.
func (t *ReplicaData) Newest(key, buffer []byte) (v Version, extended []byte) {
	start := len(buffer)
	extended, cached := t.cache.get(buffer, key)
	if !cached {
		extended = t.appendNewest(buffer, key)
		t.cache.set(key, extended[start:])
	}
	return parseBody(key, extended[start:]), extended
}

// At finds the version in force at a revision. If that is not the newest, it first has the table flushed.
func (t *ReplicaData) At(key []byte, revision meta.Revision, flush func()) Version {
	if v, _ := t.Newest(key, nil); v.Revision <= revision {
		return v
	}
	if t.HasUnflushedVersions() {
		flush()
	}
	if !t.seekStored(t.space.appendPrefix(nil, key), revision) {
		return Version{Key: key, Deleted: true}
	}
	return parseBody(key, t.appendStored(nil))
}

// Head gives a key's revision, or 0 if it is absent, and the length of its stored value. It reads no large value from the disk.
func (t *ReplicaData) Head(key []byte) (revision meta.Revision, valueBytes int) {
	body, found := t.cache.get(nil, key)
	if !found {
		body, found = t.seek(key)
	}
	if !found && t.reader.ValueLength() > maxMarkerBytes {
		_, revision = parseVersionKey(t.reader.Key())
		return revision, t.reader.ValueLength() - 1
	}
	if !found {
		body = t.appendStored(nil)
	}
	if v := parseBody(key, body); !v.Deleted {
		return v.Revision, len(body) - revisionBytes - 1
	}
	return 0, 0
}

func (t *ReplicaData) appendNewest(dst, key []byte) []byte {
	if body, known := t.seek(key); known {
		return append(dst, body...)
	}
	return t.appendStored(dst)
}

// seek gives the body of a key's newest version if it is unflushed or there is none. Otherwise the reader is on it.
func (t *ReplicaData) seek(key []byte) (body []byte, known bool) {
	t.scratch = t.space.appendPrefix(t.scratch[:0], key)
	if u := t.unflushed; u != nil {
		if r, found := u.find(t.scratch); found {
			return u.body(r), true
		}
	}
	if !t.seekStored(t.scratch, meta.Newest) {
		return appendBody(nil, Version{Deleted: true}), true
	}
	return nil, false
}

func (t *ReplicaData) seekStored(prefix []byte, revision meta.Revision) bool {
	if t.reader == nil {
		t.reader = t.store.engine.NewIterator(tagSpan(byte(t.space)))
	}
	return t.reader.SeekVersion(appendRevision(prefix, revision))
}

func (t *ReplicaData) appendStored(dst []byte) []byte {
	key := t.reader.Key()
	return append(append(dst, key[len(key)-revisionBytes:]...), t.reader.Value()...)
}

func (u *unflushed) find(prefix []byte) (row, bool) {
	if u.newest == nil {
		u.newest = make(map[string]row, len(u.rows))
	}
	for _, r := range u.rows[u.indexed:] {
		u.newest[string(u.arena[r.key:r.value-revisionBytes])] = r
	}
	u.indexed = len(u.rows)
	r, found := u.newest[string(prefix)]
	return r, found
}

// Quiesce lets go of the engine's files.
func (t *ReplicaData) Quiesce() {
	if t.reader != nil {
		t.reader.Close()
		t.reader = nil
	}
}

// HasUnflushedVersions reports whether Scan would miss something.
func (t *ReplicaData) HasUnflushedVersions() bool {
	return t.unflushed != nil && len(t.unflushed.rows) > 0
}

// Flush writes what has gathered, the state that describes it, and the cut of the log, in one unsynced batch.
func (t *ReplicaData) Flush(state *wire.ReplicaState) { t.flush(state, false) }

// FlushDurably is Flush with a sync.
func (t *ReplicaData) FlushDurably(state *wire.ReplicaState) { t.flush(state, true) }

func (t *ReplicaData) flush(state *wire.ReplicaState, sync bool) {
	if !t.rehearses {
		t.flushInto(state).Commit(sync)
	}
}

// Doomed counts the versions that the next flush will delete.
func (t *ReplicaData) Doomed() int { return len(t.changes().doomed) }

// Shrink gives up the memory of a flushed table that is going idle.
func (t *ReplicaData) Shrink() { t.unflushed, t.scratch, t.cache.key = nil, nil, nil }

func (t *ReplicaData) flushInto(state *wire.ReplicaState) Batch {
	t.Quiesce()
	u := t.changes()
	const perRecord = 8
	batch := t.store.engine.NewBatch(len(u.arena) + perRecord*(len(u.rows)+len(u.doomed)))
	batch.Set(t.owner.key(stateTag), Encode(state))
	t.flushSessions(batch)
	t.flushRecords(batch)
	for ; t.cut < raft.Index(state.TruncatedIndex); t.cut++ {
		batch.Delete(t.owner.logKey(t.cut + 1))
	}
	t.flushVersions(batch)
	return batch
}

func (t *ReplicaData) flushVersions(batch Batch) {
	u := t.changes()
	u.sortRows()
	for _, r := range u.rows {
		batch.Set(u.key(r), u.arena[r.value:r.end])
	}
	for _, r := range u.doomed {
		batch.Delete(u.key(r))
	}
	if u.doomedBytes > 0 {
		t.store.engine.Freed(t.space.span(u.doomedIn), u.doomedBytes)
		u.doomedBytes = 0
	}
	u.arena, u.rows, u.doomed, u.newest, u.indexed = reuse(u.arena), reuse(u.rows), reuse(u.doomed), nil, 0
}

// sortRows ranks each by the eight bytes after those that all keys share, so that few comparisons reach into the arena.
func (u *unflushed) sortRows() {
	if len(u.rows) < 2 {
		return
	}
	shared := u.key(u.rows[0])
	for _, r := range u.rows {
		for !bytes.HasPrefix(u.key(r), shared) {
			shared = shared[:len(shared)-1]
		}
	}
	for i, r := range u.rows {
		var rank [8]byte
		copy(rank[:], u.key(r)[len(shared):])
		u.rows[i].rank = binary.BigEndian.Uint64(rank[:])
	}
	slices.SortFunc(u.rows, func(a, b row) int {
		if a.rank != b.rank {
			return cmp.Compare(a.rank, b.rank)
		}
		// A renewal goes after what it replaces.
		return cmp.Or(bytes.Compare(u.key(a), u.key(b)), cmp.Compare(a.key, b.key))
	})
}

// reuse empties a buffer. One that was mostly unused is dropped, or every shard would keep what its busiest moment took.
func reuse[T any](buffer []T) []T {
	if len(buffer) < cap(buffer)/4 {
		return nil
	}
	return buffer[:0]
}
