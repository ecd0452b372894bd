package shard

import (
	"bytes"
	"slices"

	"github.com/tidwall/btree"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

// lockTable is a shard's share of the transactions that are under way: the locks of the parts that it has prepared, and
// the decisions that it has made as the primary key's shard. A decision is the commit record of an attempt; an abort
// has none. The table is replicated state, and all of it is in memory too,
// since every write looks at it. A nil lockTable has no locks.
type lockTable struct {
	// byAttempt and decisions are keyed by attempt id. An attempt has several locks here only after a merge.
	byAttempt btree.Map[string, []*wire.Lock]
	decisions btree.Map[string, *api.Attempt]

	// written has the one lock that may write each key, and read the locks whose conditions test it.
	written btree.Map[string, *wire.Lock]
	read    map[string][]*wire.Lock
	// scanning is the locks that have scanned spans, and deleting those that may delete spans.
	scanning, deleting []*wire.Lock
	// reservations wait for keys and hold none, so they are in none of those four.
	reservations []*wire.Lock
}

// openLocks gives the lock table for adding a lock or a decision of an attempt, and notes the attempt's deadline.
func (m *Machine) openLocks(attempt *api.Attempt) *lockTable {
	if m.locks == nil {
		m.locks = &lockTable{read: make(map[string][]*wire.Lock)}
	}
	m.state.Overdue = meta.Sooner(m.state.Overdue, meta.Uptime(attempt.Deadline))
	return m.locks
}

// shrinkLocks frees a lock table that is empty.
func (m *Machine) shrinkLocks() {
	if t := m.locks; t != nil && t.byAttempt.Len()+t.decisions.Len() == 0 {
		m.locks = nil
		m.state.Overdue = 0
	}
}

// lock adds a lock or a reservation, in memory and in the store.
func (m *Machine) lock(lock *wire.Lock) {
	m.openLocks(lock.Attempt).index(lock)
	m.data.PutLock(lock)
}

// index adds a lock to the table, and unindex takes it out of all but byAttempt.
func (t *lockTable) index(lock *wire.Lock) {
	id := string(lock.Attempt.Id)
	others, _ := t.byAttempt.Get(id)
	t.byAttempt.Set(id, append(others, lock))
	if lock.Reservation {
		t.reservations = append(t.reservations, lock)
		return
	}
	for _, op := range slices.Concat(lock.Part.Then, lock.Part.Otherwise) {
		t.written.Set(string(op.Key), lock)
	}
	for _, condition := range lock.Part.Conditions {
		t.read[string(condition.Key)] = append(t.read[string(condition.Key)], lock)
	}
	if len(lock.Part.Scanned) > 0 {
		t.scanning = append(t.scanning, lock)
	}
	if len(lock.Part.RangeDeletions) > 0 {
		t.deleting = append(t.deleting, lock)
	}
}

// unlock releases some of an attempt's locks, and returns them.
func (m *Machine) unlock(attempt []byte, which lockFilter) (released []*wire.Lock) {
	t := m.locks
	if t == nil {
		return nil
	}
	locks, _ := t.byAttempt.Delete(string(attempt))
	var kept []*wire.Lock
	for _, lock := range locks {
		if !which(lock) {
			kept = append(kept, lock)
			continue
		}
		m.data.DropLock(lock)
		t.unindex(lock)
		released = append(released, lock)
	}
	if len(kept) > 0 {
		t.byAttempt.Set(string(attempt), kept)
	}
	return released
}

func (t *lockTable) unindex(lock *wire.Lock) {
	same := func(other *wire.Lock) bool { return other == lock }
	if lock.Reservation {
		t.reservations = slices.DeleteFunc(t.reservations, same)
		return
	}
	for _, op := range slices.Concat(lock.Part.Then, lock.Part.Otherwise) {
		t.written.Delete(string(op.Key))
	}
	for _, condition := range lock.Part.Conditions {
		key := string(condition.Key)
		t.read[key] = slices.DeleteFunc(t.read[key], same)
		if len(t.read[key]) == 0 {
			delete(t.read, key)
		}
	}
	t.scanning = slices.DeleteFunc(t.scanning, same)
	t.deleting = slices.DeleteFunc(t.deleting, same)
}

// recordDecision keeps an attempt that has committed, in memory and in the store, until all its locks are resolved.
func (m *Machine) recordDecision(decision *api.Attempt) {
	m.openLocks(decision).decisions.Set(string(decision.Id), decision)
	m.data.PutDecision(decision)
}

// decision finds an attempt that has committed here, or gives nil.
func (t *lockTable) decision(attempt []byte) *api.Attempt {
	if t == nil {
		return nil
	}
	decision, _ := t.decisions.Get(string(attempt))
	return decision
}

func (m *Machine) dropDecision(decision *api.Attempt) {
	m.locks.decisions.Delete(string(decision.Id))
	m.data.DropDecision(decision)
}

// all lists the locks, with the reservations, and the decisions.
func (t *lockTable) all() ([]*wire.Lock, []*api.Attempt) {
	if t == nil {
		return nil, nil
	}
	return slices.Concat(t.byAttempt.Values()...), t.decisions.Values()
}

// within gives the locks cut down to a range, and the decisions whose primary keys lie in it.
func (t *lockTable) within(keys meta.Range) (locks []*wire.Lock, decisions []*api.Attempt) {
	whole, decisions := t.all()
	for _, lock := range whole {
		if part := lock.Part.Within(keys); part != nil {
			locks = append(locks, &wire.Lock{
				Attempt: lock.Attempt, Revision: lock.Revision, Time: lock.Time, Part: part, Reservation: lock.Reservation,
			})
		}
	}
	return locks, slices.DeleteFunc(decisions, func(d *api.Attempt) bool { return !keys.Contains(string(d.PrimaryKey)) })
}

// trimLocks lets go of the locks and decisions that a split has given away.
func (m *Machine) trimLocks() {
	kept, _ := m.locks.within(m.state.Descriptor.Range)
	locks, decisions := m.locks.all()
	for _, lock := range locks {
		m.unlock(lock.Attempt.Id, anyLock)
	}
	for _, lock := range kept {
		m.lock(lock)
	}
	for _, decision := range decisions {
		if !m.state.holds(decision.PrimaryKey) {
			m.dropDecision(decision)
		}
	}
}

// absorbLocks takes over the locks and decisions of a shard that is being merged in.
func (m *Machine) absorbLocks(right *Machine) {
	locks, decisions := right.locks.all()
	for _, lock := range locks {
		m.lock(lock)
	}
	for _, decision := range decisions {
		m.recordDecision(decision)
	}
}

// AwaitedDecisions gives the primary keys of the attempts that hold keys here past a deadline, up to a limit. Only the shard of
// such a key can say whether the attempt has committed.
func (m *Machine) AwaitedDecisions(deadline meta.Uptime, limit int) (primaryKeys [][]byte) {
	locks, _ := m.locks.all()
	for _, lock := range locks {
		key := lock.Attempt.PrimaryKey
		listed := slices.ContainsFunc(primaryKeys, func(other []byte) bool { return bytes.Equal(other, key) })
		if !lock.Reservation && meta.Uptime(lock.Attempt.Deadline) < deadline && !listed && len(primaryKeys) < limit {
			primaryKeys = append(primaryKeys, bytes.Clone(key))
		}
	}
	return primaryKeys
}

// Overdue lists the locks and decisions whose attempts are past their deadlines, so that their coordinators may be gone.
// The leader then resolves them itself. It also brings State.Overdue up to date.
func (m *Machine) Overdue(now meta.Uptime) (overdue []*api.Attempt) {
	locks, attempts := m.locks.all()
	for _, lock := range locks {
		a, locked := lock.Attempt, []*api.Span{meta.Reach(lock.Part).Proto()}
		attempts = append(attempts, &api.Attempt{Id: a.Id, PrimaryKey: a.PrimaryKey, Deadline: a.Deadline, Prepared: locked})
	}
	m.state.Overdue = 0
	for _, attempt := range attempts {
		deadline := meta.Uptime(attempt.Deadline)
		m.state.Overdue = meta.Sooner(m.state.Overdue, deadline)
		if deadline < now {
			overdue = append(overdue, attempt)
		}
	}
	return overdue
}
