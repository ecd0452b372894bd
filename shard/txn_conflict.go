package shard

import (
	"slices"
	"sort"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

// lockFilter picks the locks that count.
type lockFilter func(*wire.Lock) bool

func anyLock(*wire.Lock) bool { return true }

func isReservation(lock *wire.Lock) bool { return lock.Reservation }

// blocks reports whether a lock that counts is in the way of a transaction's part. A write conflicts with any lock on its
// key, and a condition or a scan only with a lock that may write.
func (t *lockTable) blocks(part *wire.Transaction, counts lockFilter) bool {
	writes := func(op *wire.Write) bool { return t.guards(op.Key, counts) }
	tests := func(c *api.Condition) bool { return t.mayWrite(c.Key, counts) }
	scans := func(span *api.Span) bool { return t.oldestAmong(meta.RangeFrom(span), counts) != meta.Newest }
	deletes := func(d *api.RangeDeletion) bool { return t.guardsAny(meta.RangeFrom(d.Span), counts) }
	return t != nil && (slices.ContainsFunc(part.Then, writes) || slices.ContainsFunc(part.Otherwise, writes) ||
		slices.ContainsFunc(part.Conditions, tests) || slices.ContainsFunc(part.Scanned, scans) || slices.ContainsFunc(part.RangeDeletions, deletes))
}

// guardsAny is guards for any key of a range.
func (t *lockTable) guardsAny(keys meta.Range, counts lockFilter) bool {
	locks, _ := t.all()
	return slices.ContainsFunc(locks, func(lock *wire.Lock) bool { return !lock.Reservation && counts(lock) && lock.Part.Within(keys) != nil })
}

// blocksChange reports whether a lock is in the way of a write to one key. A renewal changes only the expiry, so it passes
// the locks that merely test the key. The holder of a user's lock, whose transactions all test that key, can therefore
// still renew it.
func (t *lockTable) blocksChange(write *wire.Write) bool {
	if write.Kind == wire.Write_RENEW {
		return t.writer(write.Key) != nil || t.testsExpiry(write.Key)
	}
	return t.blocksWrite(write.Key)
}

// testsExpiry reports whether a prepared transaction depends on when a key expires.
func (t *lockTable) testsExpiry(key []byte) bool {
	return t != nil && slices.ContainsFunc(t.read[string(key)], func(lock *wire.Lock) bool {
		return slices.ContainsFunc(meta.Within(lock.Part.Conditions, meta.Only(string(key))), blocksRenewal)
	})
}

// blocksWrite reports whether any transaction has locked a key.
func (t *lockTable) blocksWrite(key []byte) bool { return t != nil && t.guards(key, anyLock) }

// guards reports whether a lock that counts writes, tests or has scanned a key.
func (t *lockTable) guards(key []byte, counts lockFilter) bool {
	scans := func(lock *wire.Lock) bool {
		spans := lock.Part.Scanned
		above := sort.Search(len(spans), func(i int) bool { return string(spans[i].Start) > string(key) })
		return above > 0 && meta.RangeFrom(spans[above-1]).Contains(string(key)) && counts(lock)
	}
	return t.mayWrite(key, counts) || slices.ContainsFunc(t.read[string(key)], counts) || slices.ContainsFunc(t.scanning, scans)
}

func (t *lockTable) mayWrite(key []byte, counts lockFilter) bool {
	lock := t.writer(key)
	return lock != nil && counts(lock)
}

// writer gives the lock that may write a key, or nil.
func (t *lockTable) writer(key []byte) (lock *wire.Lock) {
	if t == nil {
		return nil
	}
	for _, lock := range t.deleting {
		if meta.DeletesIn(lock.Part.RangeDeletions, meta.Only(string(key))) {
			return lock
		}
	}
	if t.written.Len() > 0 {
		lock, _ = t.written.Get(string(key))
	}
	return lock
}

// oldestWriter is the revision of the oldest lock that may write in a range, or Newest if there is none.
func (t *lockTable) oldestWriter(keys meta.Range) meta.Revision { return t.oldestAmong(keys, anyLock) }

// oldestAmong is oldestWriter among the locks that count.
func (t *lockTable) oldestAmong(keys meta.Range, counts lockFilter) meta.Revision {
	oldest := meta.Newest
	if t != nil {
		t.written.Ascend(keys.Start, func(key string, lock *wire.Lock) bool {
			inside := keys.Contains(key)
			if inside && counts(lock) {
				oldest = min(oldest, meta.Revision(lock.Revision))
			}
			return inside
		})
		for _, lock := range t.deleting {
			if counts(lock) && meta.DeletesIn(lock.Part.RangeDeletions, keys) {
				oldest = min(oldest, meta.Revision(lock.Revision))
			}
		}
	}
	return oldest
}

// oldestLock is the oldestWriter of all keys. It goes by locks, since one lock may have a hundred thousand keys.
func (t *lockTable) oldestLock() meta.Revision {
	oldest := meta.Newest
	if t != nil {
		t.byAttempt.Scan(func(_ string, locks []*wire.Lock) bool {
			for _, lock := range locks {
				if !lock.Reservation && len(lock.Part.Then)+len(lock.Part.Otherwise)+len(lock.Part.RangeDeletions) > 0 {
					oldest = min(oldest, meta.Revision(lock.Revision))
				}
			}
			return true
		})
	}
	return oldest
}
