package shard

import (
	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

// This file is a participant's side of two-phase commit, which follows Percolator. The coordinator is in package router.
// A transaction within one shard is one write, in txn_run.go. Over several shards each attempt takes these steps:
//
//	the other shards     prepare: check, lock ──┐                    ┌─► resolve: write, unlock ──┐
//	the primary key's                           └─► decide: transact ┘                            └─► forget
//
// In Percolator's terms prepare is the prewrite, decide commits the primary, resolve commits or rolls back the secondaries,
// and inquire is the check of the primary's status. Unlike there, the primary key is never locked.
//
// The transaction has committed once decide is applied. That can happen only up to the attempt's deadline, so the primary
// key's shard needs no record of aborts: past the deadline, an attempt that it does not know will never commit.

// prepare checks a shard's part of a transaction and locks its keys, so that the verdict stays true until the attempt is
// resolved. An optimistic transaction with a false condition takes no locks.
func (m *Machine) prepare(attempt *api.Attempt, part *wire.Transaction) result {
	m.unlock(attempt.Id, isReservation)
	verdict, obstacle := m.examine(part, false)
	switch {
	case obstacle != api.Outcome_OK:
		return m.waitOrDie(attempt, part, obstacle)
	case verdict.Failed && part.Optimistic:
		return result{outcome: api.Outcome_CONDITION_FAILED, revision: m.state.Revision, verdict: verdict}
	case m.locks.reservedByOlder(attempt, part, m.state.uptime()):
		return result{outcome: api.Outcome_LOCKED}
	}
	m.lock(&wire.Lock{Attempt: attempt, Revision: int64(m.state.Revision), Time: m.now().differingTime(), Part: part})
	m.state.fence = m.state.fence.after(part.RangeDeletions) // The lease is closed for good, whether or not this attempt commits.
	if d := (dryRun{m}); m.counted {
		verdict.ThenChanges, verdict.OtherwiseChanges = d.branchChanges(part, false), d.branchChanges(part, true)
	} else if !verdict.Failed && len(verdict.Faults) == 0 {
		verdict = nil // The usual case then takes no room in the dedup record.
	}
	return result{revision: m.state.Revision, count: m.deletions(part), verdict: verdict}
}

// decide is the commit point of an attempt. It runs the primary key's part, going by what the prepared parts found, and
// stores the decision for the other shards. It goes through the client's own dedup record, as a transaction within one
// shard does, so that the transaction applies once by either way and under any number of coordinators.
func (m *Machine) decide(attempt *api.Attempt, part *wire.Transaction) result {
	m.unlock(attempt.Id, isReservation)
	if m.state.passedOn(attempt) {
		// A split has passed the key on, and with it only the results that the client still awaited. If it awaits this one,
		// it sends the transaction again.
		return result{outcome: api.Outcome_LATE}
	}
	origin, whole, earlier, precluded := m.openOrigin(attempt)
	if precluded {
		return earlier
	}
	if m.state.tooLateFor(attempt) {
		return result{outcome: api.Outcome_LATE}
	}
	r := m.transact(part, attempt)
	if !r.final() {
		return m.waitOrDie(attempt, part, r.outcome)
	}
	r.count += attempt.Verdict.GetDeletions()
	origin.remember(0, whole, r)
	if meta.Commits(r.outcome, part) && len(attempt.Prepared) > 0 {
		m.recordDecision(&api.Attempt{
			Id: attempt.Id, PrimaryKey: attempt.PrimaryKey, Deadline: attempt.Deadline, Prepared: attempt.Prepared,
			Commit: int64(r.revision), CommitTime: r.time, Otherwise: r.outcome != api.Outcome_OK,
		})
	}
	return r
}

// passedOn reports whether an attempt's client sent the transaction to another shard than this.
func (s *State) passedOn(attempt *api.Attempt) bool {
	sentTo := meta.ShardID(attempt.Origin.Shard)
	return sentTo != 0 && sentTo != s.Descriptor.ID
}

// tooLateFor reports whether the shard can no longer commit an attempt.
func (s *State) tooLateFor(attempt *api.Attempt) bool {
	return s.passedOn(attempt) || s.uptime() > meta.Uptime(attempt.Deadline)
}

// originWrite is a transaction as a write of its client's session.
func originWrite(o *api.Origin) *wire.Write {
	w := o.Write
	return &wire.Write{Sequence: w.Sequence, FirstSentUptime: w.FirstSentUptime, FirstSent: w.FirstSent, Key: w.Key}
}

// openOrigin opens the session of the client that sent a transaction, and gives the transaction as a write of that session.
// If the session precludes that write, it gives the transaction's result too.
func (m *Machine) openOrigin(attempt *api.Attempt) (origin session, whole *wire.Write, earlier result, precluded bool) {
	o := attempt.Origin
	whole = originWrite(o)
	batch := &wire.Writes{Session: o.Session, LowestAwaited: o.LowestAwaited, Fingerprint: o.Fingerprint, Writes: []*wire.Write{whole}}
	origin = m.openSession(batch, m.state.Revision)
	earlier, precluded = origin.precluded(whole, &m.state)
	if precluded {
		earlier.verdict = &api.Verdict{Recalled: true, Faults: earlier.verdict.GetFaults()}
	}
	return origin, whole, earlier, precluded
}

// resolve releases an attempt's locks, and makes their writes at the commit's revision if it has committed. The shard's
// revision is by then at or above the commit's, so that of any later write to these keys is higher.
func (m *Machine) resolve(attempt *api.Attempt) result {
	if !m.state.Descriptor.Range.Covers(meta.RangeFrom(attempt.Prepared[0])) {
		return result{outcome: api.Outcome_STRADDLES}
	}
	for _, lock := range m.unlock(attempt.Id, anyLock) {
		if attempt.Commit > lock.Revision && !lock.Reservation {
			m.runBranch(lock.Part, attempt, attempt.Otherwise, m.commitMoment(attempt))
			m.stamps.noteCommit(meta.Revision(lock.Revision), meta.Revision(attempt.Commit))
		}
		m.graceAfterLock(lock)
	}
	return result{revision: m.state.Revision}
}

// commitMoment is when a prepared part's writes take effect. If the part is resolved late, or the clocks have stepped since
// the commit, its times to live count from now: nobody could renew the keys while they were locked.
func (m *Machine) commitMoment(attempt *api.Attempt) moment {
	at := momentFrom(attempt.Commit, attempt.CommitTime)
	if now := m.now().time; m.state.hasStamps() && !now.Near(at.time, slowLock) {
		at.time = now
	}
	return at
}

// inquire gives an attempt's outcome: what decide answered, or LATE if it has not committed. The asker's uptime has passed
// the deadline, so the shard's is moved past it too. No decision can then follow, whatever the clock of a later leader
// says, and so the lack of one means that the attempt is aborted.
func (m *Machine) inquire(attempt *api.Attempt) result {
	if t := &m.state.Timeline; m.state.hasStamps() {
		t.Uptime = max(t.Uptime, meta.Uptime(attempt.Deadline)+1)
	}
	decision := m.locks.decision(attempt.Id)
	if decision == nil {
		return result{outcome: api.Outcome_LATE}
	}
	r := result{revision: meta.Revision(decision.Commit), time: decision.CommitTime}
	if decision.Otherwise {
		r.outcome = api.Outcome_CONDITION_FAILED
	}
	return r
}

// forget drops a decision, once every prepared part has been resolved.
func (m *Machine) forget(attempt *api.Attempt) result {
	if decision := m.locks.decision(attempt.Id); decision != nil {
		m.dropDecision(decision)
	}
	return result{revision: m.state.Revision}
}
