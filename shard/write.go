package shard

import (
	"fmt"
	"iter"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/store"
)

// applyWrites applies a command's writes in order, each at the next revision unless it is unnumbered, and gives their results
// if those are wanted.
func (m *Machine) applyWrites(command *wire.Command, limit gcLimit, wantResults bool) (all [][]*api.Result) {
	if meta.Revision(command.Revision) <= m.state.Revision {
		panic(fmt.Sprintf("shard %d: revision %d does not rise above %d", m.state.Descriptor.ID, command.Revision, m.state.Revision))
	}
	m.state.Revision = meta.Revision(command.Revision) - 1
	m.state.advanceGCThreshold(limit, m.locks)
	m.written = store.Size{}
	began := m.now().time + 1
	for _, batch := range command.Writes {
		var results []*api.Result
		if wantResults {
			results = newMessages[api.Result](len(batch.Writes))
			all = append(all, results)
		}
		session := m.openSession(batch, m.state.Revision+1)
		if len(batch.Writes) >= store.MinPrefetch {
			m.data.Prefetch(keysOf(batch.Writes))
		}
		for i, write := range batch.Writes {
			m.unnumbered = write.Unnumbered
			if !write.Unnumbered {
				m.state.Revision++
			}
			// An entry of format 1 has no stamp, and other replicas may have applied it without links.
			if write.Kind == wire.Write_TRANSACT && command.Stamp != nil && !write.NoSpace {
				t := write.Transaction
				t.ThenLinks, t.OtherwiseLinks = meta.Links(t.Then), meta.Links(t.Otherwise)
			}
			r := m.applyOnce(&session, i, write)
			if wantResults {
				r.fillReply(results[i], write.Kind)
			}
		}
	}
	written := period{
		first: min(meta.Revision(command.Revision), m.state.Revision), last: m.state.Revision, began: began, time: m.now().time, size: m.written,
	}
	m.state.history.record(written, limit)
	return all
}

// keysOf yields the keys of the writes that have just one.
func keysOf(writes []*wire.Write) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for _, write := range writes {
			if len(write.Key) > 0 && !yield(write.Key) {
				return
			}
		}
	}
}

// allElsewhere answers the writes that reach a frozen shard, whose keys are passing to another.
func allElsewhere(batches []*wire.Writes) (all [][]*api.Result) {
	for _, batch := range batches {
		results := newMessages[api.Result](len(batch.Writes))
		for _, r := range results {
			r.Outcome = api.Outcome_ELSEWHERE
		}
		all = append(all, results)
	}
	return all
}

// applyOnce applies the write at a position in its batch, unless its session shows that it has been applied before.
func (m *Machine) applyOnce(s *session, position int, write *wire.Write) result {
	if !m.state.holds(write.Key) {
		// This result is not recorded: the shard that holds the key now also holds any record of an earlier sending.
		return result{outcome: api.Outcome_ELSEWHERE}
	}
	if s.stored != nil {
		if earlier, precluded := s.precluded(write, &m.state); precluded {
			return earlier
		}
	}
	if write.Unnumbered && (dryRun{m}).changes(write) {
		return result{outcome: api.Outcome_NEEDS_REVISION} // This is not recorded either, since the write is sent again.
	}
	r := m.execute(write)
	// A client sends a write that met a lock again, so that result is not recorded. A coordinator acts on every answer,
	// so each of its steps is recorded, and no late copy of the step can get another answer.
	if s.stored != nil && (r.final() || write.Attempt != nil) {
		s.remember(position, write, r)
	}
	return r
}

// holds reports whether a key is in the shard's range. It is Range.Contains, written so that the key is not copied.
func (s *State) holds(key []byte) bool {
	keys := s.Descriptor.Range
	return string(key) >= keys.Start && (keys.End == "" || string(key) < keys.End)
}

// execute applies a write by its kind.
func (m *Machine) execute(write *wire.Write) (r result) {
	if write.NoSpace {
		return m.refuseForSpace(write)
	}
	if m.state.halted() && !KindOf(write.Kind).passesHalt {
		return result{outcome: api.Outcome_LOCKED}
	}
	switch write.Kind {
	case wire.Write_TRANSACT:
		r = m.transact(write.Transaction, nil)
	case wire.Write_PREPARE:
		return m.prepare(write.Attempt, write.Transaction)
	case wire.Write_DECIDE:
		return m.decide(write.Attempt, write.Transaction)
	case wire.Write_RESOLVE:
		return m.resolve(write.Attempt)
	case wire.Write_INQUIRE:
		return m.inquire(write.Attempt)
	case wire.Write_FORGET:
		return m.forget(write.Attempt)
	case wire.Write_LOAD:
		r = m.load(write)
	case wire.Write_RETIME:
		return m.retime(write.Key)
	case wire.Write_SEAL:
		return m.state.seal(write.Operand != 0)
	case wire.Write_HALT:
		return m.state.halt(meta.Revision(write.Operand))
	case wire.Write_ROLL_BACK:
		return m.rollBack(write.Key, meta.Revision(write.Operand))
	case wire.Write_RESUME:
		return m.state.resume()
	default:
		if m.state.holdsLeaseAt(write.Key) {
			return leaseRecords{m}.apply(write)
		}
		r = m.writeKey(write)
	}
	m.reserveIfStarved(write, r.outcome)
	return r
}

// refuseForSpace applies a write that a full disk has refused, and that has no dedup record. The refusal is recorded like
// any result, so it is definite: a sending that was held up cannot be applied after it.
func (m *Machine) refuseForSpace(write *wire.Write) result {
	refused := result{outcome: api.Outcome_NO_SPACE}
	if write.Attempt != nil {
		m.unlock(write.Attempt.Id, isReservation)
	}
	if write.Kind != wire.Write_DECIDE {
		return refused
	}
	origin, whole, earlier, precluded := m.openOrigin(write.Attempt)
	if precluded {
		return earlier
	}
	origin.remember(0, whole, refused)
	return refused
}

// writeKey applies a write to a single key, unless the key is locked or the write's condition is false.
func (m *Machine) writeKey(write *wire.Write) result {
	if refusal, refused := (dryRun{m}).refusal(write); refused {
		return refusal
	}
	done := result{revision: m.state.Revision, unnumbered: m.unnumbered}
	switch write.Kind {
	case wire.Write_PUT, wire.Write_DELETE, wire.Write_ADD:
		var before store.Version
		if write.Kind == wire.Write_ADD {
			before, _ = m.data.Newest(write.Key, nil)
		}
		after, sum, outcome := mutate(before, write, m.now())
		if outcome != api.Outcome_OK {
			return result{outcome: outcome, revision: before.Revision}
		}
		m.unindexReplaced(before)
		if m.counted {
			after = withEtcdFields(m.data, after, write)
		}
		versions := m.written.Versions
		m.put(after)
		done.count = sum
		if m.counted && after.Deleted {
			done.count = m.written.Versions - versions
		}
	case wire.Write_RENEW:
		return m.renew(write)
	case wire.Write_EXPIRE:
		m.expire(write.Key, meta.Time(write.Operand))
	default:
		panic(fmt.Sprintf("shard %d: a write of kind %v is in the log", m.state.Descriptor.ID, write.Kind))
	}
	return done
}

// mutate is meta.Mutation.Apply for a logged write.
func mutate(before store.Version, w *wire.Write, at moment) (after store.Version, sum int64, outcome api.Outcome) {
	mutation := meta.Mutation{Kind: api.Write_Kind(w.Kind), Key: w.Key, Value: w.Value, Delta: w.Operand, TTL: micros(w.Ttl)}
	v, sum, outcome := mutation.Apply(meta.KeyVersion(before), at.revision, at.time)
	if w.Expires != 0 {
		return store.Version(v).WithExpiry(min(meta.Time(w.Expires), at.time.Add(meta.MaxTTL)), at.time), sum, outcome
	}
	return store.Version(v), sum, outcome
}

// put stores a new version. It stores no deletion marker for a key that is absent.
func (m *Machine) put(v store.Version) {
	if v.Deleted {
		valueBytes, found := m.data.Delete(v)
		if !found {
			return
		}
		m.written.Bytes += int64(valueBytes) // The small marker does not show how much history the deletion leaves.
	} else {
		m.state.NextExpiry = meta.Sooner(m.state.NextExpiry, v.Expires)
		m.data.Put(v)
	}
	m.account(v)
}

// account adds a version that has just been stored to the command's writes, and to the changes that watches poll for.
func (m *Machine) account(v store.Version) {
	m.written = m.written.Plus(v.Size())
	if m.recent != nil {
		m.recent.add(store.Change{Revision: v.Revision, Key: string(v.Key), ValueBytes: len(v.Value), Deleted: v.Deleted, Place: v.Place})
	}
}

// delete stores a deletion at the revision of the write that is being applied.
func (m *Machine) delete(key []byte) {
	m.put(store.Version{Key: key, Revision: m.state.Revision, Deleted: true})
}
