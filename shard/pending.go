package shard

import (
	"slices"

	"github.com/tidwall/btree"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

// pending is a shard's share of the transactions that are under way. It is replicated state, and all of it is in memory
// too, since every write looks at it. A nil pending has no locks.
type pending struct {
	// locks and decisions are by attempt. An attempt has several locks here only after a merge.
	locks     btree.Map[string, []*wire.Lock]
	decisions btree.Map[string, *api.Attempt]

	// written has the one lock that may write each key, and read those that tested it.
	written btree.Map[string, *wire.Lock]
	read    map[string][]*wire.Lock
	// scanning is the locks that have spans.
	scanning []*wire.Lock
	// claims are in none of those three.
	claims []*wire.Lock
}

func (m *Machine) openPending(attempt *api.Attempt) *pending {
	if m.pending == nil {
		m.pending = &pending{read: make(map[string][]*wire.Lock)}
	}
	m.state.Overdue = meta.Sooner(m.state.Overdue, meta.Uptime(attempt.Deadline))
	return m.pending
}

func (m *Machine) loadPending() {
	for _, lock := range m.table.Locks() {
		m.openPending(lock.Attempt).index(lock)
	}
	for _, decision := range m.table.Decisions() {
		m.openPending(decision).decisions.Set(string(decision.Id), decision)
	}
}

func (m *Machine) shrinkPending() {
	if p := m.pending; p != nil && p.locks.Len()+p.decisions.Len() == 0 {
		m.pending, m.state.Overdue = nil, 0
	}
}

func (m *Machine) lock(lock *wire.Lock) {
	m.openPending(lock.Attempt).index(lock)
	m.table.PutLock(lock)
}

func (p *pending) index(lock *wire.Lock) {
	id := string(lock.Attempt.Id)
	others, _ := p.locks.Get(id)
	p.locks.Set(id, append(others, lock))
	if lock.Reservation {
		p.claims = append(p.claims, lock)
		return
	}
	for _, op := range slices.Concat(lock.Part.Then, lock.Part.Otherwise) {
		p.written.Set(string(op.Key), lock)
	}
	for _, condition := range lock.Part.Conditions {
		p.read[string(condition.Key)] = append(p.read[string(condition.Key)], lock)
	}
	if len(lock.Part.Scanned) > 0 {
		p.scanning = append(p.scanning, lock)
	}
}

// unlock releases some of an attempt's locks, and returns them.
func (m *Machine) unlock(attempt []byte, which lockFilter) (released []*wire.Lock) {
	p := m.pending
	if p == nil {
		return nil
	}
	locks, _ := p.locks.Delete(string(attempt))
	var kept []*wire.Lock
	for _, lock := range locks {
		if !which(lock) {
			kept = append(kept, lock)
			continue
		}
		m.table.DropLock(lock)
		p.unindex(lock)
		released = append(released, lock)
		if meta.Revision(lock.Revision) <= m.state.GCThreshold {
			m.state.history.passed = everything // It may have held a clean-up back.
		}
	}
	if len(kept) > 0 {
		p.locks.Set(string(attempt), kept)
	}
	return released
}

func (p *pending) unindex(lock *wire.Lock) {
	same := func(other *wire.Lock) bool { return other == lock }
	if lock.Reservation {
		p.claims = slices.DeleteFunc(p.claims, same)
		return
	}
	for _, op := range slices.Concat(lock.Part.Then, lock.Part.Otherwise) {
		p.written.Delete(string(op.Key))
	}
	for _, condition := range lock.Part.Conditions {
		key := string(condition.Key)
		if p.read[key] = slices.DeleteFunc(p.read[key], same); len(p.read[key]) == 0 {
			delete(p.read, key)
		}
	}
	p.scanning = slices.DeleteFunc(p.scanning, same)
}

func (m *Machine) recordDecision(decision *api.Attempt) {
	m.openPending(decision).decisions.Set(string(decision.Id), decision)
	m.table.PutDecision(decision)
}

func (p *pending) decision(attempt []byte) *api.Attempt {
	if p == nil {
		return nil
	}
	decision, _ := p.decisions.Get(string(attempt))
	return decision
}

func (m *Machine) dropDecision(decision *api.Attempt) {
	m.pending.decisions.Delete(string(decision.Id))
	m.table.DropDecision(decision)
}

func (p *pending) all() ([]*wire.Lock, []*api.Attempt) {
	if p == nil {
		return nil, nil
	}
	return slices.Concat(p.locks.Values()...), p.decisions.Values()
}

// pendingWithin cuts the locks down to a range. A decision goes with its anchor.
func (m *Machine) pendingWithin(keys meta.Range) (locks []*wire.Lock, decisions []*api.Attempt) {
	whole, decisions := m.pending.all()
	for _, lock := range whole {
		if part := lock.Part.Within(keys); part != nil {
			locks = append(locks, &wire.Lock{Attempt: lock.Attempt, Revision: lock.Revision, Time: lock.Time, Part: part, Reservation: lock.Reservation})
		}
	}
	return locks, slices.DeleteFunc(decisions, func(d *api.Attempt) bool { return !keys.Contains(string(d.PrimaryKey)) })
}

// trimPending lets go of what a split has given away.
func (m *Machine) trimPending() {
	kept, _ := m.pendingWithin(m.state.Descriptor.Range)
	locks, decisions := m.pending.all()
	for _, lock := range locks {
		m.unlock(lock.Attempt.Id, anyLock)
	}
	for _, lock := range kept {
		m.lock(lock)
	}
	for _, decision := range decisions {
		if !m.holds(decision.PrimaryKey) {
			m.dropDecision(decision)
		}
	}
}

func (m *Machine) absorbPending(right *Machine) {
	locks, decisions := right.pending.all()
	for _, lock := range locks {
		m.lock(lock)
	}
	for _, decision := range decisions {
		m.recordDecision(decision)
	}
}

// Overdue lists the locks and decisions whose attempts are past their deadlines, so that their coordinators may be gone.
func (m *Machine) Overdue(now meta.Uptime) (overdue []*api.Attempt) {
	locks, attempts := m.pending.all()
	for _, lock := range locks {
		a := lock.Attempt
		attempts = append(attempts, &api.Attempt{Id: a.Id, PrimaryKey: a.PrimaryKey, Deadline: a.Deadline, Prepared: []*api.Span{meta.Reach(lock.Part).Proto()}})
	}
	m.state.Overdue = 0
	for _, attempt := range attempts {
		deadline := meta.Uptime(attempt.Deadline)
		if m.state.Overdue = meta.Sooner(m.state.Overdue, deadline); deadline < now {
			overdue = append(overdue, attempt)
		}
	}
	return overdue
}
