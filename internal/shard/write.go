package shard

import (
	"bytes"
	"fmt"
	"strconv"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/store"
	"github.com/shardd/shardd/internal/wire"
)

// result is api.Result without the weight of a generated message, since most are never sent.
type result struct {
	outcome  api.Outcome
	revision meta.Revision
	sum      int64
}

func (r result) fill(p *api.Result) *api.Result {
	p.Outcome, p.Revision, p.Sum = r.outcome, int64(r.revision), r.sum
	return p
}

func (m *Machine) applyWrites(command *wire.Command, wantResults bool) (all [][]*api.Result) {
	if meta.Revision(command.Revision) <= m.state.Revision {
		panic(fmt.Sprintf("shard %d: revision %d does not rise above %d", m.state.Descriptor.ID, command.Revision, m.state.Revision))
	}
	m.state.Revision = meta.Revision(command.Revision) - 1
	m.state.Floor = max(m.state.Floor, meta.Revision(command.Floor))
	m.state.advanceHorizon(meta.Revision(command.Horizon))
	before := m.state.Size
	for _, batch := range command.Writes {
		var results []*api.Result
		if wantResults {
			results = newResults(len(batch.Writes))
		}
		session := m.openSession(batch)
		for i, write := range batch.Writes {
			m.state.Revision++
			if r := m.applyOnce(&session, i, write); wantResults {
				r.fill(results[i])
			}
		}
		if wantResults {
			all = append(all, results)
		}
	}
	written := period{first: meta.Revision(command.Revision), last: m.state.Revision, size: m.state.Size.Minus(before)}
	written.size.Bytes, m.deletedBytes = written.size.Bytes+m.deletedBytes, 0
	m.state.history.record(written, meta.Revision(command.Horizon))
	return all
}

func turnAway(batches []*api.Writes) (all [][]*api.Result) {
	for _, batch := range batches {
		results := newResults(len(batch.Writes))
		for _, r := range results {
			r.Outcome = api.Outcome_ELSEWHERE
		}
		all = append(all, results)
	}
	return all
}

// newResults takes two allocations, however many results there are.
func newResults(count int) []*api.Result {
	values, results := make([]api.Result, count), make([]*api.Result, count)
	for i := range results {
		results[i] = &values[i]
	}
	return results
}

func (m *Machine) applyOnce(s *session, position int, write *api.Write) result {
	if !m.holds(write.Key) {
		// Not recorded: the shard that holds the key now also holds any record of an earlier sending.
		return result{outcome: api.Outcome_ELSEWHERE}
	}
	if s.record == nil {
		return m.execute(write)
	}
	if earlier, found := s.recall(meta.Sequence(write.Sequence)); found {
		return earlier
	}
	if write.Sequence < s.record.Mark || meta.Revision(write.Born) < m.state.Floor {
		return result{outcome: api.Outcome_FORGOTTEN}
	}
	r := m.execute(write)
	s.remember(position, write, r)
	return r
}

// holds is Range.Contains, written so that the key is not copied.
func (m *Machine) holds(key []byte) bool {
	keys := m.state.Descriptor.Range
	return string(key) >= keys.Start && (keys.End == "" || string(key) < keys.End)
}

func (m *Machine) execute(write *api.Write) result {
	done := result{revision: m.state.Revision}
	next := store.Version{Key: write.Key, Value: write.Value, Revision: done.revision}
	if write.IfRevision != nil {
		if current, _ := m.table.Head(write.Key); current != meta.Revision(*write.IfRevision) {
			return result{outcome: api.Outcome_CONDITION_FAILED, revision: current}
		}
	}
	switch write.Kind {
	case api.Write_PUT:
	case api.Write_DELETE:
		current, valueBytes := m.table.Head(write.Key)
		if current == 0 {
			return done
		}
		next.Value, next.Deleted = nil, true
		m.deletedBytes += int64(valueBytes)
	case api.Write_ADD:
		current, _ := m.table.Newest(write.Key, nil)
		if done.sum, done.outcome = add(current, write.Delta); done.outcome != api.Outcome_OK {
			return result{outcome: done.outcome, revision: current.Revision}
		}
		next.Value = strconv.AppendInt(nil, done.sum, 10)
	}
	m.put(next)
	return done
}

func (m *Machine) put(v store.Version) {
	m.table.Put(v)
	m.state.Size = m.state.Size.Plus(v.Size())
}

// add allows space around the number, since a value piped in from a shell ends with a newline.
func add(counter store.Version, delta int64) (int64, api.Outcome) {
	if counter.Deleted {
		return delta, api.Outcome_OK
	}
	count, err := strconv.ParseInt(string(bytes.Trim(counter.Value, " \t\r\n")), 10, 64)
	if err != nil {
		return 0, api.Outcome_NOT_A_NUMBER
	}
	sum := count + delta
	if (sum < count) != (delta < 0) {
		return 0, api.Outcome_OVERFLOW
	}
	return sum, api.Outcome_OK
}
