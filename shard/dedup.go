package shard

import (
	"cmp"
	"slices"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

// Each write applies exactly once, however often it is sent. A shard keeps a session for each client, with a dedup record
// of the results of each batch that the client may still await. dedup_reshape.go takes them through splits and merges.

// session is a client's session while one of its batches is applied.
type session struct {
	// stored is nil for a node's own writes, which may safely apply twice.
	stored *wire.Session
	// record is this batch's dedup record, the last in stored.
	record *wire.DedupRecord
	// highest is the highest sequence number on record. A write above it, as nearly all are, is new without a search.
	highest meta.Sequence
	// fingerprint is this batch's, if its session is that of a request id.
	fingerprint uint64
	// now is the shard's uptime, or 0 under the rules of format 1.
	now meta.Uptime
}

// openSession finds or starts a batch's session, drops the dedup records that the client no longer awaits, and adds one for
// the batch. It takes the revision of the batch's first write.
func (m *Machine) openSession(batch *wire.Writes, first meta.Revision) session {
	if len(batch.Session) == 0 {
		return session{}
	}
	id := meta.SessionID(batch.Session)
	stored := m.data.Session(id)
	// An expired session counts as gone whether or not this replica has swept it yet.
	if stored == nil || m.state.expired(stored) {
		stored = &wire.Session{}
	}
	m.data.PutSession(id, stored)
	stored.LowestAwaited = max(stored.LowestAwaited, batch.LowestAwaited)
	for _, write := range batch.Writes {
		stored.LastActive = max(stored.LastActive, write.FirstSentUptime)
	}
	stored.Records = slices.DeleteFunc(stored.Records, func(r *wire.DedupRecord) bool {
		return r.HighestSequence < max(stored.LowestAwaited, 1) // The client awaits none of its writes, or it has none.
	})

	s := session{stored: stored, fingerprint: batch.Fingerprint, now: m.state.Timeline.Uptime}
	for _, record := range stored.Records {
		s.highest = max(s.highest, meta.Sequence(record.HighestSequence))
	}
	s.record = &wire.DedupRecord{Revision: int64(first), Sequences: make([]uint64, len(batch.Writes))}
	if m.state.hasStamps() {
		s.record.Keys = make([][]byte, len(batch.Writes))
	}
	stored.Records = append(stored.Records, s.record)
	return s
}

// expired reports whether a session lies below the dedup threshold, and so counts as gone.
func (s *State) expired(stored *wire.Session) bool {
	return meta.Uptime(stored.LastActive) < s.DedupThreshold
}

// precluded gives the result of a write that must not be applied: it has been, it is too old to tell,
// or its request id stands for another write.
func (s *session) precluded(write *wire.Write, state *State) (result, bool) {
	if s.stored.Fingerprint != 0 && s.stored.Fingerprint != s.fingerprint {
		return result{outcome: api.Outcome_REUSED}, true
	}
	if earlier, found := s.recall(meta.Sequence(write.Sequence)); found {
		return earlier, true
	}
	if write.FirstSent != 0 && !state.Timeline.remembersSince(meta.Time(write.FirstSent)) {
		return result{outcome: api.Outcome_TOO_OLD}, true
	}
	forgotten := write.Sequence < s.stored.LowestAwaited || meta.Uptime(write.FirstSentUptime) < state.DedupThreshold
	return result{outcome: api.Outcome_FORGOTTEN}, forgotten
}

// recall gives the recorded result of the write with a sequence number, if there is one.
func (s *session) recall(sequence meta.Sequence) (result, bool) {
	if sequence > s.highest {
		return result{}, false
	}
	for _, record := range s.stored.Records {
		if record.HighestSequence < uint64(sequence) {
			continue
		}
		if position := slices.Index(record.Sequences, uint64(sequence)); position >= 0 {
			return resultAt(record, position), true
		}
	}
	return result{}, false
}

func resultAt(record *wire.DedupRecord, position int) result {
	i, found := slices.BinarySearchFunc(record.Details, position, func(d *wire.DedupDetail, position int) int {
		return cmp.Compare(int(d.Position), position)
	})
	if !found {
		return plainResult(record, position)
	}
	return resultFrom(record.Details[i].Result)
}

// plainResult is the result of a write that went through and has nothing else to say, which a dedup record leaves out.
func plainResult(record *wire.DedupRecord, position int) result {
	return result{revision: meta.Revision(record.Revision) + meta.Revision(position)}
}

// remember records the result of the write at a position in the batch.
func (s *session) remember(position int, write *wire.Write, r result) {
	s.stored.Fingerprint = s.fingerprint
	s.stored.LastActive = max(s.stored.LastActive, int64(s.now)) // The write may have waited long since it was first sent.
	s.record.Sequences[position] = write.Sequence
	s.record.HighestSequence = max(s.record.HighestSequence, write.Sequence)
	s.highest = max(s.highest, meta.Sequence(write.Sequence))
	if r != plainResult(s.record, position) {
		s.record.Details = append(s.record.Details, &wire.DedupDetail{Position: uint32(position), Result: r.proto()})
	}
	if s.record.Keys != nil {
		s.record.Keys[position] = write.Key
	} else {
		widen(s.stored, write.Key)
	}
}

// sessionSweep is a replica's progress in deleting expired sessions, which each replica does in its own time.
type sessionSweep struct {
	next meta.SessionID
	// due is the dedup threshold at which the next pass starts.
	due meta.Uptime
}

const (
	sweepEvery = time.Minute
	sweepStep  = 256
)

// sweepSessions deletes some expired sessions, and reports whether it found any. It follows a flush, and looks at more
// sessions than that flush wrote, so that it keeps up.
func (m *Machine) sweepSessions(written int) (found bool) {
	if m.state.DedupThreshold <= m.sweep.due {
		return false
	}
	budget := sweepStep + 4*written
	for each := range m.data.FlushedSessions(m.sweep.next) {
		if budget == 0 {
			m.sweep.next = each.ID
			return found
		}
		budget--
		if m.state.expired(each.Session) {
			m.data.PutSession(each.ID, nil)
			found = true
		}
	}
	m.sweep = sessionSweep{due: m.state.DedupThreshold.Add(sweepEvery)}
	return found
}
