package store

import (
	"encoding/binary"
	"iter"
	"maps"
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

// recordChange is what the next flush does with a lock, a decision or an expiry.
type recordChange struct {
	// value is nil for an expiry, which is all key.
	value   wire.Message
	deleted bool
	// replaces says that the engine has an earlier record of that name.
	replaces bool
}

func (t *ReplicaData) putRecord(name string, change recordChange) {
	u := t.changes()
	if u.records == nil {
		u.records = make(map[string]recordChange)
	}
	change.replaces = u.records[name].deleted
	u.records[name] = change
}

// dropRecord is for those that are never put twice in a row. Most come and go between two flushes, and never reach the engine.
func (t *ReplicaData) dropRecord(name string) {
	if change, unflushed := t.changes().records[name]; unflushed && !change.deleted && !change.replaces {
		delete(t.unflushed.records, name)
	} else {
		t.putRecord(name, recordChange{deleted: true})
	}
}

func (t *ReplicaData) flushRecords(batch Batch) {
	u := t.changes()
	for _, name := range slices.Sorted(maps.Keys(u.records)) {
		switch key, change := t.owner.recordKey([]byte(name)), u.records[name]; {
		case change.deleted:
			batch.Delete(key)
		case change.value == nil:
			batch.Set(key, nil)
		default:
			batch.Set(key, Encode(change.value))
		}
	}
	u.records = nil
}

// flushedRecords yields, from a name on, the rest of the key and the value of those with the name's tag.
func (t *ReplicaData) flushedRecords(from string) iter.Seq2[[]byte, []byte] {
	return func(yield func(key, value []byte) bool) {
		it := t.store.engine.NewIterator(t.owner.span(from[0], from[0]))
		defer it.Close()
		for ok := it.SeekGE(t.owner.recordKey([]byte(from))); ok; ok = it.Next() {
			if _, _, rest := parseReplicaKey(it.Key()); !yield(rest, it.Value()) {
				return
			}
		}
	}
}

// lockName includes the lock's first key, since a merge can bring two parts of one attempt together.
func lockName(lock *wire.Lock) string {
	return string(lockTag) + string(lock.Attempt.Id) + meta.Reach(lock.Part).Start
}

// PutLock has the next flush store a lock, which must not change afterwards.
func (t *ReplicaData) PutLock(lock *wire.Lock) {
	t.putRecord(lockName(lock), recordChange{value: lock})
}

// DropLock undoes PutLock.
func (t *ReplicaData) DropLock(lock *wire.Lock) { t.dropRecord(lockName(lock)) }

// Locks lists the flushed ones.
func (t *ReplicaData) Locks() (locks []*wire.Lock) {
	for _, value := range t.flushedRecords(string(lockTag)) {
		locks = append(locks, decode[wire.Lock](value))
	}
	return locks
}

func decisionName(decision *api.Attempt) string { return string(decisionTag) + string(decision.Id) }

// PutDecision has the next flush store an attempt that has committed.
func (t *ReplicaData) PutDecision(decision *api.Attempt) {
	t.putRecord(decisionName(decision), recordChange{value: decision})
}

// DropDecision undoes PutDecision.
func (t *ReplicaData) DropDecision(decision *api.Attempt) { t.dropRecord(decisionName(decision)) }

// Decisions lists the flushed ones.
func (t *ReplicaData) Decisions() (decisions []*api.Attempt) {
	for _, value := range t.flushedRecords(string(decisionTag)) {
		decisions = append(decisions, decode[api.Attempt](value))
	}
	return decisions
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
	name := binary.BigEndian.AppendUint64(append(make([]byte, 0, 1+2*revisionBytes), expiryTag), uint64(e.Time))
	return string(binary.BigEndian.AppendUint64(name, uint64(e.Revision))) + e.Key
}

func (t *ReplicaData) putExpiry(e Expiry) { t.putRecord(e.name(), recordChange{}) }

// DropExpiry has the next flush take an entry out of the index.
func (t *ReplicaData) DropExpiry(e Expiry) { t.putRecord(e.name(), recordChange{deleted: true}) }

// Expiries yields the flushed entries from one on, soonest first.
func (t *ReplicaData) Expiries(from Expiry) iter.Seq[Expiry] {
	return func(yield func(Expiry) bool) {
		for key := range t.flushedRecords(from.name()) {
			time, revision := binary.BigEndian.Uint64(key), binary.BigEndian.Uint64(key[revisionBytes:])
			if !yield(Expiry{Time: meta.Time(time), Revision: meta.Revision(revision), Key: string(key[2*revisionBytes:])}) {
				return
			}
		}
	}
}

// expiryAt reads the entry for the version that an iterator is on, if that expires.
func expiryAt(it Iterator) (Expiry, bool) {
	if it.ValueLength() <= expiryBytes || !expires(kindOf(it.Value())) {
		return Expiry{}, false
	}
	prefix, revision := parseVersionKey(it.Key())
	return parseVersion(appendUserKey(nil, prefix), revision, it.Value()).Expiry(), true
}
