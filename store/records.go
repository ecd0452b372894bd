package store

import (
	"bytes"
	"encoding/binary"
	"iter"
	"maps"
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

// recordChange is what the next flush does with a lock, a decision or an entry of an index.
type recordChange struct {
	// value is nil for an entry of an index, which is all key.
	value   wire.Message
	deleted bool
	// replaces says that the engine has an earlier record of the same name.
	replaces bool
}

// putRecord buffers a change to the record with this name: the part of its key from its tag on.
func (d *ReplicaData) putRecord(name string, change recordChange) {
	b := d.buffered()
	if b.records == nil {
		b.records = make(map[string]recordChange)
	}
	change.replaces = b.records[name].deleted
	b.records[name] = change
}

// dropRecord buffers the deletion of a lock or a decision, neither of which is ever put twice in a row. Most come and go
// between two flushes, and never reach the engine.
func (d *ReplicaData) dropRecord(name string) {
	if change, unflushed := d.buffered().records[name]; unflushed && !change.deleted && !change.replaces {
		delete(d.buffer.records, name)
	} else {
		d.putRecord(name, recordChange{deleted: true})
	}
}

// takeRecords moves the buffered locks, decisions and entries of indexes into a batch.
func (d *ReplicaData) takeRecords(batch Batch) {
	b := d.buffered()
	for _, name := range slices.Sorted(maps.Keys(b.records)) {
		switch key, change := d.owner.recordKey([]byte(name)), b.records[name]; {
		case change.deleted:
			batch.Delete(key)
		case change.value == nil:
			batch.Set(key, nil)
		default:
			batch.Set(key, wire.Encode(change.value))
		}
	}
	b.records = nil
}

// flushedRecords yields the flushed records that have the tag of a name, from that name on. It gives each one's key after
// the tag, and its value.
func (d *ReplicaData) flushedRecords(from string) iter.Seq2[[]byte, []byte] {
	return func(yield func(key, value []byte) bool) {
		it := d.store.engine.NewIterator(d.owner.span(from[0], from[0]))
		defer it.Close()
		for ok := it.SeekGE(d.owner.recordKey([]byte(from))); ok; ok = it.Next() {
			if _, _, rest := parseReplicaKey(it.Key()); !yield(rest, it.Value()) {
				return
			}
		}
	}
}

// lockName is the name of a lock's record. It includes the lock's first key, since a merge can bring two parts of one
// attempt together.
func lockName(lock *wire.Lock) string {
	return string(lockTag) + string(lock.Attempt.Id) + meta.Reach(lock.Part).Start
}

// PutLock has the next flush store a lock, which must not change afterwards.
func (d *ReplicaData) PutLock(lock *wire.Lock) {
	d.putRecord(lockName(lock), recordChange{value: lock})
}

// DropLock undoes PutLock.
func (d *ReplicaData) DropLock(lock *wire.Lock) { d.dropRecord(lockName(lock)) }

// Locks lists the locks as the last flush left them, for a replica that is being opened.
func (d *ReplicaData) Locks() []*wire.Lock { return decodeAll[wire.Lock](d, lockTag) }

func decisionName(decision *api.Attempt) string { return string(decisionTag) + string(decision.Id) }

// PutDecision has the next flush store an attempt that has committed.
func (d *ReplicaData) PutDecision(decision *api.Attempt) {
	d.putRecord(decisionName(decision), recordChange{value: decision})
}

// DropDecision undoes PutDecision.
func (d *ReplicaData) DropDecision(decision *api.Attempt) { d.dropRecord(decisionName(decision)) }

// Decisions lists the decisions as the last flush left them, for a replica that is being opened.
func (d *ReplicaData) Decisions() []*api.Attempt { return decodeAll[api.Attempt](d, decisionTag) }

// decodeAll lists a replica's flushed records that have a tag.
func decodeAll[T any, P recordPointer[T]](d *ReplicaData, tag rune) (records []P) {
	for _, value := range d.flushedRecords(string(tag)) {
		records = append(records, decode[T, P](value))
	}
	return records
}

// Expiry is an entry in a replica's index of the versions that expire. It is only a hint: the key may have been
// written, renewed or split off since.
type Expiry struct {
	Time     meta.Time
	Revision meta.Revision
	Key      string
}

// Expiry is the version's entry in the index.
func (v Version) Expiry() Expiry {
	return Expiry{Time: v.Expires, Revision: v.Revision, Key: string(v.Key)}
}

func (e Expiry) name() string {
	name := binary.BigEndian.AppendUint64(append(make([]byte, 0, 1+8+8), expiryTag), uint64(e.Time))
	return string(binary.BigEndian.AppendUint64(name, uint64(e.Revision))) + e.Key
}

func (d *ReplicaData) putExpiry(e Expiry) {
	name := e.name()
	d.putRecord(name, recordChange{})
	d.noExpiries.to = min(d.noExpiries.to, name)
}

// DropExpiry has the next flush take an entry out of the index.
func (d *ReplicaData) DropExpiry(e Expiry) { d.putRecord(e.name(), recordChange{deleted: true}) }

// Expiries yields the entries of the index from one on, soonest first. Call it between log entries.
//
// It starts where the last call found its first entry, if it can. Or else each sweep of many keys that expire at once would
// pass the engine's tombstones of all that went before.
func (d *ReplicaData) Expiries(from Expiry) iter.Seq[Expiry] {
	d.Flush()
	return func(yield func(Expiry) bool) {
		start, known := from.name(), &d.noExpiries
		if start < known.from || start > known.to {
			known.from, known.to = start, start
		}
		first := true
		for key := range d.flushedRecords(known.to) {
			if first {
				known.to, first = string(expiryTag)+string(key), false
			}
			time, revision := binary.BigEndian.Uint64(key), binary.BigEndian.Uint64(key[8:])
			if !yield(Expiry{Time: meta.Time(time), Revision: meta.Revision(revision), Key: string(key[8+8:])}) {
				return
			}
		}
	}
}

// StoredSession is a client's dedup records, with the id of its session.
type StoredSession struct {
	ID      meta.SessionID
	Session *wire.Session
}

// Session finds a client's dedup records, or gives nil. Only the sessions in use since the last flush take memory.
func (d *ReplicaData) Session(id meta.SessionID) *wire.Session {
	if session, changed := d.buffered().sessions[id]; changed {
		return session
	}
	return lookUp[wire.Session](d.store.engine, d.owner.sessionKey(id))
}

// PutSession has the next flush store a session as it is then, or delete it if it is nil.
func (d *ReplicaData) PutSession(id meta.SessionID, session *wire.Session) {
	d.buffered().sessions[id] = session
}

// Sessions yields all the sessions as they are at the call, which must be between entries.
// The result may be used later, as long as nothing has been flushed since.
func (d *ReplicaData) Sessions() iter.Seq[StoredSession] {
	d.Flush()
	return d.FlushedSessions(meta.SessionID{})
}

// FlushedSessions yields the sessions from an id on, as the last flush left them.
func (d *ReplicaData) FlushedSessions(from meta.SessionID) iter.Seq[StoredSession] {
	return func(yield func(StoredSession) bool) {
		for id, value := range d.flushedRecords(string(sessionTag) + string(from[:])) {
			if !yield(StoredSession{ID: meta.SessionID(id), Session: decode[wire.Session](value)}) {
				return
			}
		}
	}
}

// UnflushedSessions counts the sessions that the next flush will write.
func (d *ReplicaData) UnflushedSessions() int { return len(d.buffered().sessions) }

// takeSessions moves the buffered sessions into a batch.
func (d *ReplicaData) takeSessions(batch Batch) {
	sessions := d.buffered().sessions
	for _, id := range slices.SortedFunc(maps.Keys(sessions), func(a, b meta.SessionID) int { return bytes.Compare(a[:], b[:]) }) {
		if session := sessions[id]; session != nil {
			batch.Set(d.owner.sessionKey(id), wire.Encode(session))
		} else {
			batch.Delete(d.owner.sessionKey(id))
		}
	}
	clear(sessions)
}
