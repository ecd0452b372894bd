package shard

import (
	"bytes"
	"cmp"
	"iter"
	"math"
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/store"
)

// A transaction within one shard is one write: transact. Over several shards it takes these:
//
//	other shards   prepare: check, lock ──┐                    ┌─► resolve: write, unlock ──┐
//	the anchor's                          └─► decide: transact ┘                            └─► forget
//
// The transaction has committed once decide is applied. That can happen only up to the attempt's deadline, so the anchor
// needs no record of aborts: past the deadline, an attempt that it does not know will never commit.

// transact checks a shard's part and, going by what the other parts found too, runs one of its branches.
// The attempt is nil if there are no other parts.
func (m *Machine) transact(part *wire.Transaction, attempt *api.Attempt) result {
	others := attempt.GetVerdict()
	own, obstacle := m.examine(part, others.GetFailed())
	if obstacle != api.Outcome_OK {
		return result{outcome: obstacle}
	}
	for _, fault := range slices.Concat(own.Faults, others.GetFaults()) {
		if fault.Otherwise == own.Failed {
			kept := &api.Fault{Outcome: fault.Outcome, Key: bytes.Clone(fault.Key)}
			return result{outcome: fault.Outcome, verdict: &api.Verdict{Faults: []*api.Fault{kept}}}
		}
	}
	done := result{revision: m.state.Revision, time: m.now().differingTime(), count: m.deletions(part)}
	m.runBranch(part, attempt, own.Failed, m.now())
	if own.Failed {
		done.outcome = api.Outcome_CONDITION_FAILED
	}
	return done
}

// examine changes nothing. It takes whether a condition is already known to be false.
func (m *Machine) examine(part *wire.Transaction, failed bool) (verdict *api.Verdict, obstacle api.Outcome) {
	if !m.state.Descriptor.Range.Covers(meta.Reach(part)) {
		return nil, api.Outcome_STRADDLES
	}
	verdict = &api.Verdict{Failed: failed || !m.satisfies(part)}
	if verdict.Failed && part.Optimistic {
		return verdict, api.Outcome_OK
	}
	if m.pending.blocks(part, anyLock) {
		return nil, api.Outcome_LOCKED
	}
	for _, otherwise := range [...]bool{false, true} {
		branch, _ := part.Branch(otherwise)
		for ops := range byKey(branch) {
			if _, outcome := m.fold(ops, m.now()); outcome != api.Outcome_OK {
				verdict.Faults = append(verdict.Faults, &api.Fault{Otherwise: otherwise, Outcome: outcome, Key: bytes.Clone(ops[0].Key)})
				break
			}
		}
	}
	return verdict, api.Outcome_OK
}

func (m *Machine) satisfies(part *wire.Transaction) bool {
	return !slices.ContainsFunc(part.Conditions, func(c *api.Condition) bool { return !m.meets(c) }) &&
		m.unchanged(part.Scanned, meta.Revision(part.ReadRevision))
}

func (m *Machine) meets(c *api.Condition) bool {
	if c.Expires != 0 {
		if v, _ := m.table.Newest(c.Key, nil); int64(v.Expires) != c.Expires {
			return false
		}
	}
	var order int
	if c.Revision != nil {
		revision, _ := m.table.Head(c.Key)
		order = cmp.Compare(int64(revision), *c.Revision)
	} else if v, _ := m.table.Newest(c.Key, nil); v.Deleted {
		return c.Is == api.Condition_NOT_EQUAL
	} else {
		order = bytes.Compare(v.Value, c.Value)
	}
	switch c.Is {
	case api.Condition_NOT_EQUAL:
		return order != 0
	case api.Condition_LESS:
		return order < 0
	case api.Condition_GREATER:
		return order > 0
	default:
		return order == 0
	}
}

// unchanged takes spans read below the horizon for changed, since replicas differ in what they still hold of that time.
func (m *Machine) unchanged(spans []*api.Span, since meta.Revision) bool {
	if len(spans) == 0 {
		return true
	}
	if since < m.state.GCThreshold {
		return false
	}
	unchanged := true
	ranges := meta.Ranges(spans)
	m.table.Unflushed(since, func(key []byte) { unchanged = unchanged && !meta.AnyContains(ranges, string(key)) })
	if unchanged {
		m.table.Recent(ranges, since, meta.Newest, nil, math.MaxInt, func([]byte, meta.Revision, int) bool {
			unchanged = false
			return false
		})
	}
	return unchanged
}

// byKey yields each key's operations.
func byKey(ops []*wire.Write) iter.Seq[[]*wire.Write] {
	return func(yield func([]*wire.Write) bool) {
		for len(ops) > 0 {
			count := 1
			for count < len(ops) && bytes.Equal(ops[count].Key, ops[0].Key) {
				count++
			}
			if !yield(ops[:count]) {
				return
			}
			ops = ops[count:]
		}
	}
}

// fold gives the one version that a key's operations leave, whose revision is 0 if they only hold it.
func (m *Machine) fold(ops []*wire.Write, at moment) (v store.Version, outcome api.Outcome) {
	for _, op := range ops {
		if op.Kind == wire.Write_ADD && v.Revision == 0 {
			v, _ = m.table.Newest(op.Key, nil)
		}
		v, _, outcome = mutate(v, op, at)
		if outcome != api.Outcome_OK {
			return v, outcome
		}
	}
	return v, api.Outcome_OK
}

// runBranch is for one that has been examined, and whose keys have not changed since.
func (m *Machine) runBranch(part *wire.Transaction, attempt *api.Attempt, otherwise bool, at moment) {
	branch, links := part.Branch(otherwise)
	for ops := range byKey(branch) {
		v, _ := m.fold(ops, at)
		if len(links) > 0 {
			v.Link = meta.Link(links[0]).Of(attempt, otherwise)
			links = links[len(ops):]
			m.state.Linked = max(m.state.Linked, at.revision)
		}
		if v.Revision == 0 {
			continue
		}
		if v.Expires != 0 && v.Renewed() != at.time {
			counter, _ := m.table.Newest(v.Key, nil)
			m.unindexReplaced(counter)
		}
		m.put(v)
	}
}

// deletions counts the deletes in the first branch that find a key.
func (m *Machine) deletions(part *wire.Transaction) (count int64) {
	for _, op := range part.Then {
		if op.Kind != wire.Write_DELETE {
			continue
		}
		if revision, _ := m.table.Head(op.Key); revision != 0 {
			count++
		}
	}
	return count
}

func (m *Machine) prepare(attempt *api.Attempt, part *wire.Transaction) result {
	m.unlock(attempt.Id, isClaim)
	verdict, obstacle := m.examine(part, false)
	switch {
	case obstacle != api.Outcome_OK:
		return m.hindered(attempt, part, obstacle)
	case verdict.Failed && part.Optimistic:
		return result{outcome: api.Outcome_CONDITION_FAILED, revision: m.state.Revision, verdict: verdict}
	case m.claimedBefore(attempt, part):
		return result{outcome: api.Outcome_LOCKED}
	}
	m.lock(&wire.Lock{Attempt: attempt, Revision: int64(m.state.Revision), Time: m.now().differingTime(), Part: part})
	if !verdict.Failed && len(verdict.Faults) == 0 {
		verdict = nil // Spares the retry record the usual case.
	}
	return result{revision: m.state.Revision, count: m.deletions(part), verdict: verdict}
}

// decide goes through the client's own retry record, as transact does when the client sends it,
// so that the transaction applies once by either way and under any number of coordinators.
func (m *Machine) decide(attempt *api.Attempt, part *wire.Transaction) result {
	m.unlock(attempt.Id, isClaim)
	origin, whole, earlier, precluded := m.openOrigin(attempt)
	if precluded {
		return earlier
	}
	if m.state.uptime() > meta.Uptime(attempt.Deadline) {
		return result{outcome: api.Outcome_LATE}
	}
	r := m.transact(part, attempt)
	if !r.final() {
		return m.hindered(attempt, part, r.outcome)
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

// openOrigin opens the client's retry record, and gives the transaction's result if that is already settled.
func (m *Machine) openOrigin(attempt *api.Attempt) (origin session, whole *wire.Write, earlier result, precluded bool) {
	o := attempt.Origin
	whole = &wire.Write{Sequence: o.Write.Sequence, FirstSentUptime: o.Write.FirstSentUptime, FirstSent: o.Write.FirstSent, Key: o.Write.Key}
	batch := &wire.Writes{Session: o.Session, LowestAwaited: o.LowestAwaited, Fingerprint: o.Fingerprint, Writes: []*wire.Write{whole}}
	origin = m.openSession(batch, m.state.Revision)
	earlier, precluded = m.precluded(&origin, whole)
	if precluded {
		earlier.verdict = &api.Verdict{Recalled: true, Faults: earlier.verdict.GetFaults()}
	}
	return origin, whole, earlier, precluded
}

// resolve has a revision above the commit's, so whatever follows it on these keys does too.
func (m *Machine) resolve(attempt *api.Attempt) result {
	if !m.state.Descriptor.Range.Covers(meta.RangeFrom(attempt.Prepared[0])) {
		return result{outcome: api.Outcome_STRADDLES}
	}
	for _, lock := range m.unlock(attempt.Id, anyLock) {
		if attempt.Commit > lock.Revision && !lock.Reservation {
			m.runBranch(lock.Part, attempt, attempt.Otherwise, m.commitMoment(attempt))
		}
		m.graceAfterLock(lock)
	}
	return result{revision: m.state.Revision}
}

// commitMoment is when a prepared part's writes take effect. If it is resolved late, or the clocks have stepped since,
// its times to live count from now: nobody could renew the keys while they were locked.
func (m *Machine) commitMoment(attempt *api.Attempt) moment {
	at := momentFrom(attempt.Commit, attempt.CommitTime)
	if now := m.now().time; m.state.timed() && !now.Near(at.time, slowLock) {
		at.time = now
	}
	return at
}

// inquire answers as decide did, or LATE. The asker's uptime has passed the deadline, so the shard's does too,
// and no decision can follow whatever the clock of a later leader says.
func (m *Machine) inquire(attempt *api.Attempt) result {
	if t := &m.state.Timeline; m.state.timed() {
		t.Uptime = max(t.Uptime, meta.Uptime(attempt.Deadline)+1)
	}
	decision := m.pending.decision(attempt.Id)
	if decision == nil {
		return result{outcome: api.Outcome_LATE}
	}
	r := result{revision: meta.Revision(decision.Commit), time: decision.CommitTime}
	if decision.Otherwise {
		r.outcome = api.Outcome_CONDITION_FAILED
	}
	return r
}

func (m *Machine) forget(attempt *api.Attempt) result {
	if decision := m.pending.decision(attempt.Id); decision != nil {
		m.dropDecision(decision)
	}
	return result{revision: m.state.Revision}
}
