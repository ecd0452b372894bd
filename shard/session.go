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
	receipt *wire.DedupRecord
	// highest is the highest sequence number on record. A write above it, as nearly all are, is new without a search.
	highest meta.Sequence
	// fingerprint is this batch's, if its session is that of a request id.
	fingerprint uint64
	// now is the shard's uptime, or 0 under the rules of format 1.
	now meta.Uptime
}

// openSession takes the revision of the batch's first write.
func (m *Machine) openSession(batch *wire.Writes, first meta.Revision) session {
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
	record.LowestAwaited = max(record.LowestAwaited, batch.LowestAwaited)
	for _, write := range batch.Writes {
		record.LastActive = max(record.LastActive, write.FirstSentUptime)
	}
	record.Records = slices.DeleteFunc(record.Records, func(r *wire.DedupRecord) bool { return r.HighestSequence < max(record.LowestAwaited, 1) })

	s := session{record: record, fingerprint: batch.Fingerprint, now: m.state.Timeline.Uptime}
	for _, receipt := range record.Records {
		s.highest = max(s.highest, meta.Sequence(receipt.HighestSequence))
	}
	s.receipt = &wire.DedupRecord{Revision: int64(first), Sequences: make([]uint64, len(batch.Writes))}
	record.Records = append(record.Records, s.receipt)
	return s
}

func (m *Machine) expired(record *wire.Session) bool {
	return meta.Uptime(record.LastActive) < m.state.DedupThreshold
}

// precluded gives the result of a write that must not be applied: it has been, it is too old to tell,
// or its request id stands for another write.
func (m *Machine) precluded(s *session, write *wire.Write) (result, bool) {
	if s.record.Fingerprint != 0 && s.record.Fingerprint != s.fingerprint {
		return result{outcome: api.Outcome_REUSED}, true
	}
	if earlier, found := s.recall(meta.Sequence(write.Sequence)); found {
		return earlier, true
	}
	if write.FirstSent != 0 && !m.state.Timeline.remembersSince(meta.Time(write.FirstSent)) {
		return result{outcome: api.Outcome_TOO_OLD}, true
	}
	return result{outcome: api.Outcome_FORGOTTEN}, write.Sequence < s.record.LowestAwaited || meta.Uptime(write.FirstSentUptime) < m.state.DedupThreshold
}

func (s *session) recall(sequence meta.Sequence) (result, bool) {
	if sequence > s.highest {
		return result{}, false
	}
	for _, receipt := range s.record.Records {
		if receipt.HighestSequence < uint64(sequence) {
			continue
		}
		if position := slices.Index(receipt.Sequences, uint64(sequence)); position >= 0 {
			return resultAt(receipt, position), true
		}
	}
	return result{}, false
}

func resultAt(receipt *wire.DedupRecord, position int) result {
	i, found := slices.BinarySearchFunc(receipt.Details, position, func(d *wire.DedupDetail, position int) int {
		return cmp.Compare(int(d.Position), position)
	})
	if !found {
		return plainResult(receipt, position)
	}
	return resultFrom(receipt.Details[i].Result)
}

// plainResult is that of a write that went through and has nothing else to say, which a receipt need not spell out.
func plainResult(receipt *wire.DedupRecord, position int) result {
	return result{revision: meta.Revision(receipt.Revision) + meta.Revision(position)}
}

func (s *session) remember(position int, write *wire.Write, r result) {
	s.record.Fingerprint = s.fingerprint
	s.record.LastActive = max(s.record.LastActive, int64(s.now)) // The write may have waited long since its birth.
	s.receipt.Sequences[position] = write.Sequence
	s.receipt.HighestSequence = max(s.receipt.HighestSequence, write.Sequence)
	s.highest = max(s.highest, meta.Sequence(write.Sequence))
	if r != plainResult(s.receipt, position) {
		s.receipt.Details = append(s.receipt.Details, &wire.DedupDetail{Position: uint32(position), Result: r.proto()})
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
		record.LowestAwaited, record.LastActive = max(record.LowestAwaited, own.LowestAwaited), max(record.LastActive, own.LastActive)
		record.Fingerprint = cmp.Or(record.Fingerprint, own.Fingerprint)
		widen(record, own.LowestKey)
		widen(record, own.HighestKey)
		// Those from before a split are in both, and would double at every split and merge.
		for _, receipt := range own.Records {
			if !slices.ContainsFunc(record.Records, func(r *wire.DedupRecord) bool { return slices.Equal(r.Sequences, receipt.Sequences) }) {
				record.Records = append(record.Records, receipt)
			}
		}
	}
	m.table.PutSession(other.ID, record)
}

// outlive keeps a record alive through a merge that raises its floor, and reports whether it had to. The other shard may
// have served while the record's own could not, so the record starts its time again.
func (s *State) outlive(record *wire.Session, oldFloor, newFloor meta.Uptime) bool {
	born := meta.Uptime(record.LastActive)
	doomed := s.timed() && oldFloor <= born && born < newFloor
	if doomed {
		record.LastActive = int64(max(s.uptime(), newFloor))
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
	if m.state.DedupThreshold <= m.sweep.due {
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
	m.sweep = sweep{due: m.state.DedupThreshold.Add(sweepEvery)}
	return found
}
