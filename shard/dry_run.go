package shard

import (
	"math"
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

// In an etcd cluster a write that changes nothing takes no revision. So a leader makes a dry run of its waiting writes
// before it asks the counter, and logs those that would change nothing as unnumbered. That is only a forecast, since other
// entries may be applied first. Applying therefore makes the dry run again, and sends back an unnumbered write that
// has come to need a revision. The opposite mistake only skips a number.

// dryRun finds out what writes would do to a machine, and changes nothing.
type dryRun struct{ m *Machine }

// SurelyChanges reports whether a write needs a revision whatever the shard's keys hold, so that it needs no dry run.
func (s *State) SurelyChanges(write *api.Write) bool {
	blind := write.Kind == api.Write_PUT && write.IfRevision == nil && write.Lease == 0 && !write.Resent
	return write.NeedsRevision || blind && s.Overdue == 0 && !s.halted() && s.holds(write.Key)
}

// Forecast says of each write in a batch whether it would change a key, if it alone were applied next.
func Forecast(m *Machine, batch *wire.Writes) []bool {
	d, changes := dryRun{m}, make([]bool, len(batch.Writes))
	s := d.session(batch.Session, batch.Fingerprint)
	for i, write := range batch.Writes {
		changes[i] = m.state.holds(write.Key) && !d.precluded(s, write) && d.changes(write)
	}
	return changes
}

// session reads a session's dedup records, which after a flush means decoding them all. Without an id it has none.
func (d dryRun) session(id []byte, fingerprint uint64) session {
	if len(id) == 0 {
		return session{}
	}
	stored := d.m.data.Session(meta.SessionID(id))
	if stored == nil || d.m.state.expired(stored) {
		stored = &wire.Session{}
	}
	return session{stored: stored, fingerprint: fingerprint, highest: math.MaxUint64}
}

// precluded reports whether a session's dedup records keep a write from being applied.
func (d dryRun) precluded(s session, write *wire.Write) bool {
	if s.stored == nil {
		return false
	}
	_, precluded := s.precluded(write, &d.m.state)
	return precluded
}

// changes reports whether executing a write would make a version, or otherwise needs a revision of its own.
func (d dryRun) changes(write *wire.Write) bool {
	if write.NoSpace || d.m.state.halted() && !KindOf(write.Kind).passesHalt {
		return false
	}
	switch write.Kind {
	case wire.Write_PUT, wire.Write_DELETE, wire.Write_ADD, wire.Write_EXPIRE:
		_, refused := d.refusal(write)
		return !refused && d.changesKey(write)
	case wire.Write_TRANSACT:
		return d.commitChanges(write.Transaction, nil)
	case wire.Write_DECIDE:
		o := write.Attempt.Origin
		return !d.m.state.tooLateFor(write.Attempt) && !d.precluded(d.session(o.Session, o.Fingerprint), originWrite(o)) &&
			d.commitChanges(write.Transaction, write.Attempt.Verdict)
	case wire.Write_LOAD, wire.Write_SEAL, wire.Write_HALT, wire.Write_ROLL_BACK, wire.Write_RESUME:
		return true
	default:
		return false
	}
}

// refusal gives the result of a write to one key that a lock, its condition or its lease keeps from being applied.
func (d dryRun) refusal(write *wire.Write) (r result, refused bool) {
	if d.m.locks.blocksChange(write) {
		return result{outcome: api.Outcome_LOCKED}, true
	}
	if write.IfRevision != nil {
		if current := d.m.data.Head(write.Key); current != meta.Revision(*write.IfRevision) {
			return result{outcome: api.Outcome_CONDITION_FAILED, revision: current}, true
		}
	}
	return result{outcome: api.Outcome_LEASE_UNCHECKED}, d.m.state.fence.stops(write)
}

// changesKey reports whether an operation that nothing keeps from running would make a version.
func (d dryRun) changesKey(op *wire.Write) bool {
	switch op.Kind {
	case wire.Write_DELETE:
		return d.m.data.Head(op.Key) != 0
	case wire.Write_EXPIRE:
		v, _ := d.m.data.Newest(op.Key, nil)
		return v.Expires == meta.Time(op.Operand)
	default:
		return op.Kind != wire.Write_HOLD
	}
}

// commitChanges reports whether a transaction would change any key, going by its part here and by what the others found.
func (d dryRun) commitChanges(part *wire.Transaction, others *api.Verdict) bool {
	own, obstacle := d.m.examine(part, others.GetFailed())
	switch {
	case obstacle != api.Outcome_OK || faultOf(own, others) != nil:
		return false
	case own.Failed:
		return others.GetOtherwiseChanges() || d.branchChanges(part, true)
	default:
		return others.GetThenChanges() || d.branchChanges(part, false)
	}
}

// branchChanges reports whether running one of a part's branches would make a version.
func (d dryRun) branchChanges(part *wire.Transaction, otherwise bool) bool {
	if ops, _ := part.Branch(otherwise); slices.ContainsFunc(ops, d.changesKey) {
		return true
	}
	if !otherwise {
		for range rangeDeleted(d.m.data, part) {
			return true
		}
	}
	return false
}
