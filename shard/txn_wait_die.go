package shard

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"slices"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

// Applying never waits: a step that meets a lock changes nothing, and its sender tries again. Conflicts between attempts
// follow wait-die. An attempt that is older than all in its way keeps its locks and asks again, and any other gives up.
// The one that waits leaves a reservation on the contested keys, which keeps younger attempts from locking them meanwhile.
//
// The locks of attempts that only read a key are shared, and can overlap for ever. So a plain write that has waited long
// reserves its keys too. If it never comes back, its reservation is resolved like a dead attempt's lock.

const (
	// reserveAfter is how long a plain write waits for locks before it reserves its keys.
	reserveAfter = 250 * time.Millisecond
	// reservationLife outlasts the pause between two sendings of a write, and between two sweeps for expired keys.
	reservationLife = 500 * time.Millisecond
	// maxReservations bounds what each prepare has to look at. Further writes reserve when they come again.
	maxReservations = 64
)

// olderThan picks the locks of an attempt and of all older ones. Ids break ties, so all attempts are in one order, and
// those that wait only for younger ones never wait in a circle.
func olderThan(attempt *api.Attempt) lockFilter {
	return func(lock *wire.Lock) bool {
		return cmp.Or(cmp.Compare(lock.Attempt.FirstSentUptime, attempt.FirstSentUptime), bytes.Compare(lock.Attempt.Id, attempt.Id)) <= 0
	}
}

// waitOrDie gives the result of a step that has met an obstacle. An attempt that is older than all in its way reserves the
// keys and is told to wait, and any other gives up. The reservation keeps younger attempts from taking the keys in turn, so
// the oldest attempt always gets through.
func (m *Machine) waitOrDie(attempt *api.Attempt, part *wire.Transaction, obstacle api.Outcome) result {
	now := m.state.uptime()
	if obstacle != api.Outcome_LOCKED || m.locks.blocks(part, olderThan(attempt)) || m.locks.reservedByOlder(attempt, part, now) {
		return result{outcome: obstacle}
	}
	name := &api.Attempt{
		Id: attempt.Id, PrimaryKey: attempt.PrimaryKey, Deadline: attempt.Deadline, FirstSentUptime: attempt.FirstSentUptime,
	}
	m.lock(&wire.Lock{Attempt: name, Revision: int64(m.state.Revision), Part: part, Reservation: true})
	return result{outcome: obstacle, verdict: &api.Verdict{Oldest: true}}
}

// reservedByOlder reports whether an older attempt waits for keys that a part would keep from it.
func (t *lockTable) reservedByOlder(attempt *api.Attempt, part *wire.Transaction, now meta.Uptime) bool {
	return t != nil && slices.ContainsFunc(t.reservations, func(reservation *wire.Lock) bool {
		canCommit := meta.Uptime(reservation.Attempt.Deadline) > now
		return canCommit && olderThan(attempt)(reservation) && (writesInto(part, reservation.Part) || writesInto(reservation.Part, part))
	})
}

// writesInto reports whether one part may write a key that another writes, tests or has scanned.
func writesInto(writer, other *wire.Transaction) bool {
	touched := func(op *wire.Write) bool { return other.Within(meta.Only(string(op.Key))) != nil }
	swept := func(d *api.RangeDeletion) bool { return other.Within(meta.RangeFrom(d.Span)) != nil }
	return slices.ContainsFunc(writer.Then, touched) || slices.ContainsFunc(writer.Otherwise, touched) ||
		slices.ContainsFunc(writer.RangeDeletions, swept)
}

// reserveIfStarved follows a write that is no step of an attempt. It reserves the keys of one that has met locks for long,
// and releases the reservation of one that has got through. A key has one such reservation, that of its oldest write, under
// an id that is a hash of the key.
func (m *Machine) reserveIfStarved(write *wire.Write, outcome api.Outcome) {
	t := m.locks
	starved := outcome == api.Outcome_LOCKED && meta.Uptime(write.FirstSentUptime).Add(reserveAfter) < m.state.uptime()
	if t == nil || !starved && (len(t.reservations) == 0 || outcome == api.Outcome_LOCKED) {
		return
	}
	sum := sha256.Sum256(write.Key)
	id := sum[:len(meta.AttemptID{})]
	older := func(reservation *wire.Lock) bool {
		return reservation.Attempt.FirstSentUptime < write.FirstSentUptime && meta.Uptime(reservation.Attempt.Deadline) > m.state.uptime()
	}
	if reservations, _ := t.byAttempt.Get(string(id)); slices.ContainsFunc(reservations, older) {
		return
	}
	m.unlock(id, isReservation)
	if !starved || len(t.reservations) >= maxReservations {
		return
	}
	key, part := bytes.Clone(write.Key), write.Transaction
	if write.Kind != wire.Write_TRANSACT {
		part = &wire.Transaction{Then: []*wire.Write{{Kind: wire.Write_HOLD, Key: key}}}
	}
	deadline := m.state.uptime().Add(reservationLife)
	name := &api.Attempt{Id: id, PrimaryKey: key, Deadline: int64(deadline), FirstSentUptime: write.FirstSentUptime}
	m.lock(&wire.Lock{Attempt: name, Revision: int64(m.state.Revision), Part: part, Reservation: true})
}
