package shard

import (
	"bytes"
	"cmp"
	"slices"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/store"
)

// session is a client's retry record while one of its batches is applied.
// The record is nil for a node's own writes, which may safely apply twice.
type session struct {
	record *wire.Session
	// receipt is this batch's, the last in the record.
	receipt *wire.Receipt
	// highest is the highest sequence number on record. A write above it, as nearly all are, is new without a search.
	highest meta.Sequence
	// fingerprint is this batch's, if its session is that of a request id.
	fingerprint uint64
	// now is the shard's uptime, or 0 under the rules of format 1.
	now meta.Uptime
}

// openSession takes the revision of the batch's first write.
func (m *Machine) openSession(batch *api.Writes, first meta.Revision) session {
	if len(batch.Session) == 0 {
		return session{}
	}
	id := meta.SessionID(batch.Session)
	record := m.table.Session(id)
	// An expired record counts as gone whether or not this replica has swept it yet.
	if record == nil || m.expired(record) {
		record = &wire.Session{}
	}
	m.table.PutSession(id, record)
	record.Mark = max(record.Mark, batch.LowestAwaited)
	for _, write := range batch.Writes {
		record.Born = max(record.Born, write.Born)
	}
	record.Receipts = slices.DeleteFunc(record.Receipts, func(r *wire.Receipt) bool { return r.HighestSequence < max(record.Mark, 1) })

	s := session{record: record, fingerprint: batch.Fingerprint, now: m.state.Timeline.Uptime}
	for _, receipt := range record.Receipts {
		s.highest = max(s.highest, meta.Sequence(receipt.HighestSequence))
	}
	s.receipt = &wire.Receipt{Revision: int64(first), Sequences: make([]uint64, len(batch.Writes))}
	record.Receipts = append(record.Receipts, s.receipt)
	return s
}

func (m *Machine) expired(record *wire.Session) bool {
	return meta.Uptime(record.Born) < m.state.Floor
}

// precluded gives the result of a write that must not be applied: it has been, it is too old to tell,
// or its request id stands for another write.
func (m *Machine) precluded(s *session, write *api.Write) (result, bool) {
	if s.record.Fingerprint != 0 && s.record.Fingerprint != s.fingerprint {
		return result{outcome: api.Outcome_REUSED}, true
	}
	if earlier, found := s.recall(meta.Sequence(write.Sequence)); found {
		return earlier, true
	}
	if write.FirstSent != 0 && !m.state.Timeline.remembersSince(meta.Time(write.FirstSent)) {
		return result{outcome: api.Outcome_TOO_OLD}, true
	}
	return result{outcome: api.Outcome_FORGOTTEN}, write.Sequence < s.record.Mark || meta.Uptime(write.Born) < m.state.Floor
}

func (s *session) recall(sequence meta.Sequence) (result, bool) {
	if sequence > s.highest {
		return result{}, false
	}
	for _, receipt := range s.record.Receipts {
		if receipt.HighestSequence < uint64(sequence) {
			continue
		}
		if position := slices.Index(receipt.Sequences, uint64(sequence)); position >= 0 {
			return resultAt(receipt, position), true
		}
	}
	return result{}, false
}

func resultAt(receipt *wire.Receipt, position int) result {
	i, found := slices.BinarySearchFunc(receipt.Details, position, func(d *wire.ReceiptDetail, position int) int {
		return cmp.Compare(int(d.Position), position)
	})
	if !found {
		return plainResult(receipt, position)
	}
	stored := receipt.Details[i].Result
	return result{
		outcome: stored.GetOutcome(), revision: meta.Revision(stored.GetRevision()), sum: stored.GetSum(),
		expires: meta.Time(stored.GetExpires()), time: stored.GetTime(), verdict: stored.GetVerdict(), end: string(stored.GetValue()),
	}
}

// plainResult is that of a write that went through and has nothing else to say, which a receipt need not spell out.
func plainResult(receipt *wire.Receipt, position int) result {
	return result{revision: meta.Revision(receipt.Revision) + meta.Revision(position)}
}

func (s *session) remember(position int, write *api.Write, r result) {
	s.record.Fingerprint = s.fingerprint
	s.record.Born = max(s.record.Born, int64(s.now)) // The write may have waited long since its birth.
	s.receipt.Sequences[position] = write.Sequence
	s.receipt.HighestSequence = max(s.receipt.HighestSequence, write.Sequence)
	s.highest = max(s.highest, meta.Sequence(write.Sequence))
	if r != plainResult(s.receipt, position) {
		s.receipt.Details = append(s.receipt.Details, &wire.ReceiptDetail{Position: uint32(position), Result: r.fill(&api.Result{})})
	}
	widen(s.record, write.Key)
}

func widen(record *wire.Session, key []byte) {
	if len(key) > 0 && (len(record.LowestKey) == 0 || bytes.Compare(key, record.LowestKey) < 0) {
		record.LowestKey = bytes.Clone(key)
	}
	if bytes.Compare(key, record.HighestKey) > 0 {
		record.HighestKey = bytes.Clone(key)
	}
}

// inherit adds an absorbed shard's record to this one's for the same client.
func (m *Machine) inherit(other store.StoredSession) {
	record := other.Session
	if own := m.table.Session(other.ID); own != nil && !m.expired(own) {
		record.Mark, record.Born = max(record.Mark, own.Mark), max(record.Born, own.Born)
		record.Fingerprint = cmp.Or(record.Fingerprint, own.Fingerprint)
		widen(record, own.LowestKey)
		widen(record, own.HighestKey)
		// Those from before a split are in both, and would double at every split and merge.
		for _, receipt := range own.Receipts {
			if !slices.ContainsFunc(record.Receipts, func(r *wire.Receipt) bool { return slices.Equal(r.Sequences, receipt.Sequences) }) {
				record.Receipts = append(record.Receipts, receipt)
			}
		}
	}
	m.table.PutSession(other.ID, record)
}

// outlive keeps a record alive through a merge that raises its floor, and reports whether it had to. The other shard may
// have served while the record's own could not, so the record starts its time again.
func (s *State) outlive(record *wire.Session, oldFloor, newFloor meta.Uptime) bool {
	born := meta.Uptime(record.Born)
	doomed := s.timed() && oldFloor <= born && born < newFloor
	if doomed {
		record.Born = int64(max(s.uptime(), newFloor))
	}
	return doomed
}

// sweep is a replica's progress in deleting expired retry records, which each does in its own time.
type sweep struct {
	next meta.SessionID
	// due is the floor at which the next pass starts.
	due meta.Uptime
}

const (
	sweepEvery = time.Minute
	sweepStep  = 256
)

// sweepSessions looks at more records than the last flush wrote, so that it keeps up. It reports whether any expired.
func (m *Machine) sweepSessions(written int) (found bool) {
	if m.state.Floor <= m.sweep.due {
		return false
	}
	budget := sweepStep + 4*written
	for stored := range m.table.Sessions(m.sweep.next) {
		if budget--; budget < 0 {
			m.sweep.next = stored.ID
			return found
		}
		if m.expired(stored.Session) {
			m.table.PutSession(stored.ID, nil)
			found = true
		}
	}
	m.sweep = sweep{due: m.state.Floor.Add(sweepEvery)}
	return found
}
