package shard

import (
	"bytes"
	"cmp"
	"slices"
	"sort"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

// lockFilter picks the locks that count.
type lockFilter func(*wire.Lock) bool

func anyLock(*wire.Lock) bool { return true }

func isClaim(lock *wire.Lock) bool { return lock.Reservation }

// olderThan orders all attempts, so those that wait only for younger ones never wait in a circle.
func olderThan(attempt *api.Attempt) lockFilter {
	return func(lock *wire.Lock) bool {
		return cmp.Or(cmp.Compare(lock.Attempt.FirstSentUptime, attempt.FirstSentUptime), bytes.Compare(lock.Attempt.Id, attempt.Id)) <= 0
	}
}

// hindered has an attempt wait if it is older than all in its way, and else give up. Its claim keeps younger ones from
// taking the keys in turn, so the eldest attempt always gets through.
func (m *Machine) hindered(attempt *api.Attempt, part *wire.Transaction, obstacle api.Outcome) result {
	if obstacle != api.Outcome_LOCKED || m.pending.blocks(part, olderThan(attempt)) || m.claimedBefore(attempt, part) {
		return result{outcome: obstacle}
	}
	name := &api.Attempt{Id: attempt.Id, PrimaryKey: attempt.PrimaryKey, Deadline: attempt.Deadline, FirstSentUptime: attempt.FirstSentUptime}
	m.lock(&wire.Lock{Attempt: name, Revision: int64(m.state.Revision), Part: part, Reservation: true})
	return result{outcome: obstacle, verdict: &api.Verdict{Oldest: true}}
}

// claimedBefore reports whether an older attempt waits for keys that a part would keep from it.
func (m *Machine) claimedBefore(attempt *api.Attempt, part *wire.Transaction) bool {
	return m.pending != nil && slices.ContainsFunc(m.pending.claims, func(claim *wire.Lock) bool {
		canCommit := meta.Uptime(claim.Attempt.Deadline) > m.state.uptime()
		return canCommit && olderThan(attempt)(claim) && (writesInto(part, claim.Part) || writesInto(claim.Part, part))
	})
}

func writesInto(writer, other *wire.Transaction) bool {
	touched := func(op *wire.Write) bool { return other.Within(meta.Only(string(op.Key))) != nil }
	return slices.ContainsFunc(writer.Then, touched) || slices.ContainsFunc(writer.Otherwise, touched)
}

// blocks reports whether a lock is in the way of a transaction's part.
func (p *pending) blocks(part *wire.Transaction, counts lockFilter) bool {
	writes := func(op *wire.Write) bool { return p.guards(op.Key, counts) }
	tests := func(c *api.Condition) bool { return p.mayWrite(c.Key, counts) }
	scans := func(span *api.Span) bool { return p.oldestAmong(meta.RangeFrom(span), counts) != meta.Newest }
	return p != nil && (slices.ContainsFunc(part.Then, writes) || slices.ContainsFunc(part.Otherwise, writes) ||
		slices.ContainsFunc(part.Conditions, tests) || slices.ContainsFunc(part.Scanned, scans))
}

// blocksChange reports whether a lock is in the way of a write to one key. A renewal changes only the expiry,
// so a holder whose transactions all test its fence does not keep itself from renewing.
func (p *pending) blocksChange(write *wire.Write) bool {
	if write.Kind == wire.Write_RENEW {
		return p.writer(write.Key) != nil || p.testsExpiry(write.Key)
	}
	return p.blocksWrite(write.Key)
}

// testsExpiry reports whether a prepared transaction depends on when a key expires.
func (p *pending) testsExpiry(key []byte) bool {
	return p != nil && slices.ContainsFunc(p.read[string(key)], func(lock *wire.Lock) bool {
		onKey := lock.Part.Within(meta.Only(string(key))).Conditions
		return slices.ContainsFunc(onKey, func(c *api.Condition) bool { return c.Expires != 0 })
	})
}

// blocksWrite reports whether any transaction has locked a key.
func (p *pending) blocksWrite(key []byte) bool { return p != nil && p.guards(key, anyLock) }

func (p *pending) guards(key []byte, counts lockFilter) bool {
	return p.mayWrite(key, counts) || slices.ContainsFunc(p.read[string(key)], counts) || slices.ContainsFunc(p.scanning, func(lock *wire.Lock) bool {
		spans := lock.Part.Scanned
		above := sort.Search(len(spans), func(i int) bool { return string(spans[i].Start) > string(key) })
		return above > 0 && meta.RangeFrom(spans[above-1]).Contains(string(key)) && counts(lock)
	})
}

func (p *pending) mayWrite(key []byte, counts lockFilter) bool {
	lock := p.writer(key)
	return lock != nil && counts(lock)
}

func (p *pending) writer(key []byte) (lock *wire.Lock) {
	if p != nil && p.written.Len() > 0 {
		lock, _ = p.written.Get(string(key))
	}
	return lock
}

// writerOf is the revision of the lock that may write a key, or Newest if there is none.
func (p *pending) writerOf(key []byte) meta.Revision {
	if lock := p.writer(key); lock != nil {
		return meta.Revision(lock.Revision)
	}
	return meta.Newest
}

// oldestWriter is the lowest writerOf in a range.
func (p *pending) oldestWriter(keys meta.Range) meta.Revision { return p.oldestAmong(keys, anyLock) }

func (p *pending) oldestAmong(keys meta.Range, counts lockFilter) meta.Revision {
	oldest := meta.Newest
	if p != nil {
		p.written.Ascend(keys.Start, func(key string, lock *wire.Lock) bool {
			inside := keys.Contains(key)
			if inside && counts(lock) {
				oldest = min(oldest, meta.Revision(lock.Revision))
			}
			return inside
		})
	}
	return oldest
}

// oldestLock is the oldestWriter of all keys. It goes by locks, since one may have a hundred thousand keys.
func (m *Machine) oldestLock() meta.Revision {
	oldest := meta.Newest
	if m.pending != nil {
		m.pending.locks.Scan(func(_ string, locks []*wire.Lock) bool {
			for _, lock := range locks {
				if !lock.Reservation && len(lock.Part.Then)+len(lock.Part.Otherwise) > 0 {
					oldest = min(oldest, meta.Revision(lock.Revision))
				}
			}
			return true
		})
	}
	return oldest
}
