package shard

import (
	"fmt"
	"strconv"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/store"
)

// result is api.Result without the weight of a generated message, since most are never sent.
type result struct {
	outcome  api.Outcome
	revision meta.Revision
	sum      int64
	expires  meta.Time
	// time is a transaction's differingTime.
	time    int64
	verdict *api.Verdict
	// end is the key from which a pass over the shards goes on.
	end string
}

func (r result) fill(p *api.Result) *api.Result {
	p.Outcome, p.Revision, p.Sum, p.Expires, p.Verdict = r.outcome, int64(r.revision), r.sum, int64(r.expires), r.verdict
	p.Time = r.time
	if r.end != "" {
		p.Value = []byte(r.end)
	}
	return p
}

func (m *Machine) applyWrites(command *wire.Command, limit horizonLimit, wantResults bool) (all [][]*api.Result) {
	if meta.Revision(command.Revision) <= m.state.Revision {
		panic(fmt.Sprintf("shard %d: revision %d does not rise above %d", m.state.Descriptor.ID, command.Revision, m.state.Revision))
	}
	m.state.Revision = meta.Revision(command.Revision) - 1
	m.advanceHorizon(limit)
	m.written = store.Size{}
	m.table.ExpectReads(wantResults)
	for _, batch := range command.Writes {
		var results []*api.Result
		if wantResults {
			results = newResults(len(batch.Writes))
		}
		session := m.openSession(batch, m.state.Revision+1)
		for i, write := range batch.Writes {
			m.state.Revision++
			// An entry of format 1 has no stamp, and other replicas may have applied it without links.
			if write.Kind == api.Write_TRANSACT && command.Stamp != nil && !write.NoSpace {
				meta.SetLinks(write.Transaction)
			}
			if r := m.applyOnce(&session, i, write); wantResults {
				r.fill(results[i])
			}
		}
		if wantResults {
			all = append(all, results)
		}
	}
	written := period{first: meta.Revision(command.Revision), last: m.state.Revision, time: m.now().time, size: m.written}
	m.state.history.record(written, limit)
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
	if earlier, precluded := m.precluded(s, write); precluded {
		return earlier
	}
	r := m.execute(write)
	// A client sends a write that met a lock again. A coordinator acts on every answer, so no late copy may get another.
	if r.final() || write.Attempt != nil {
		s.remember(position, write, r)
	}
	return r
}

// final reports whether the result is the end of a client's call.
func (r result) final() bool {
	return r.outcome != api.Outcome_LOCKED && r.outcome != api.Outcome_STRADDLES
}

// holds is Range.Contains, written so that the key is not copied.
func (m *Machine) holds(key []byte) bool {
	keys := m.state.Descriptor.Range
	return string(key) >= keys.Start && (keys.End == "" || string(key) < keys.End)
}

func (m *Machine) execute(write *api.Write) (r result) {
	if write.NoSpace {
		return m.refuseForSpace(write)
	}
	if m.halted() && !passesHalt(write.Kind) {
		return result{outcome: api.Outcome_LOCKED}
	}
	switch write.Kind {
	case api.Write_TRANSACT:
		r = m.transact(write.Transaction, nil)
	case api.Write_PREPARE:
		return m.prepare(write.Attempt, write.Transaction)
	case api.Write_DECIDE:
		return m.decide(write.Attempt, write.Transaction)
	case api.Write_RESOLVE:
		return m.resolve(write.Attempt)
	case api.Write_INQUIRE:
		return m.inquire(write.Attempt)
	case api.Write_FORGET:
		return m.forget(write.Attempt)
	case api.Write_LOAD:
		r = m.load(write)
	case api.Write_RETIME:
		m.retime(write.Key)
		return result{revision: m.state.Revision}
	case api.Write_SEAL:
		return m.seal()
	case api.Write_HALT:
		return m.halt(meta.Revision(write.Delta))
	case api.Write_ROLL_BACK:
		return m.rollBack(write.Key, meta.Revision(write.Delta))
	case api.Write_RESUME:
		return m.resume()
	default:
		r = m.writeKey(write)
	}
	m.tendClaim(write, r.outcome)
	return r
}

func (m *Machine) writeKey(write *api.Write) result {
	if m.pending.blocksChange(write) {
		return result{outcome: api.Outcome_LOCKED}
	}
	if write.IfRevision != nil {
		if current, _ := m.table.Head(write.Key); current != meta.Revision(*write.IfRevision) {
			return result{outcome: api.Outcome_CONDITION_FAILED, revision: current}
		}
	}
	done := result{revision: m.state.Revision}
	switch write.Kind {
	case api.Write_PUT:
		m.put(versionOf(write, m.now()))
	case api.Write_DELETE:
		m.delete(write.Key, done.revision)
	case api.Write_ADD:
		counter, _ := m.table.Newest(write.Key, nil)
		if done.sum, done.outcome = add(counter, write.Delta); done.outcome != api.Outcome_OK {
			return result{outcome: done.outcome, revision: counter.Revision}
		}
		m.unindexReplaced(counter)
		m.put(withCount(counter, done.sum, done.revision))
	case api.Write_RENEW:
		return m.renew(write)
	case api.Write_EXPIRE:
		m.expire(write.Key, meta.Time(write.Delta))
	default:
		panic(fmt.Sprintf("shard %d: a write of kind %v is in the log", m.state.Descriptor.ID, write.Kind))
	}
	return done
}

// versionOf is what a put stores.
func versionOf(put *api.Write, at moment) store.Version {
	v := store.Version{Key: put.Key, Value: put.Value, Revision: at.revision}
	if put.Ttl != 0 {
		v.TTL = time.Duration(put.Ttl) * time.Microsecond
		v.Expires = at.time.Add(v.TTL)
	}
	return v
}

// withCount is what an add stores. It keeps the counter's expiry.
func withCount(counter store.Version, count int64, revision meta.Revision) store.Version {
	counter.Value, counter.Revision, counter.Deleted = strconv.AppendInt(nil, count, 10), revision, false
	counter.Link = nil
	return counter
}

func (m *Machine) put(v store.Version) {
	m.state.NextExpiry = meta.Sooner(m.state.NextExpiry, v.Expires)
	m.table.Put(v)
	m.account(v)
}

// account is for a version that has just been stored.
func (m *Machine) account(v store.Version) {
	m.count(v, v.Size())
	m.written = m.written.Plus(v.Size())
	if m.recent != nil {
		m.recent.add(change{revision: v.Revision, key: string(v.Key), valueBytes: len(v.Value)})
	}
}

func (m *Machine) delete(key []byte, revision meta.Revision) {
	m.putMarker(store.Version{Key: key, Revision: revision, Deleted: true})
}

// putMarker stores a deletion, unless the key is absent.
func (m *Machine) putMarker(marker store.Version) {
	if current, valueBytes := m.table.Head(marker.Key); current != 0 {
		m.put(marker)
		m.written.Bytes += int64(valueBytes) // The small marker does not show how much there is to clean up.
	}
}

func add(counter store.Version, delta int64) (int64, api.Outcome) {
	if counter.Deleted {
		return delta, api.Outcome_OK
	}
	return meta.Add(counter.Value, delta)
}
