package shard

import (
	"bytes"
	"cmp"
	"iter"
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/store"
)

// transact checks a shard's part of a transaction and, going by what the other parts found too, runs one of its branches.
// The attempt is nil if there are no other parts.
func (m *Machine) transact(part *wire.Transaction, attempt *api.Attempt) result {
	others := attempt.GetVerdict()
	own, obstacle := m.examine(part, others.GetFailed())
	if obstacle != api.Outcome_OK {
		return result{outcome: obstacle}
	}
	if fault := faultOf(own, others); fault != nil {
		kept := &api.Fault{Outcome: fault.Outcome, Key: bytes.Clone(fault.Key)}
		return result{outcome: fault.Outcome, verdict: &api.Verdict{Faults: []*api.Fault{kept}}}
	}
	m.state.fence = m.state.fence.after(part.RangeDeletions)
	done := result{revision: m.state.Revision, time: m.now().differingTime(), count: m.deletions(part), unnumbered: m.unnumbered}
	m.runBranch(part, attempt, own.Failed, m.now())
	if own.Failed {
		done.outcome = api.Outcome_CONDITION_FAILED
	}
	return done
}

// faultOf gives the first fault in the branch that is to run, or nil. It takes the verdicts of this part and of the others.
func faultOf(own, others *api.Verdict) *api.Fault {
	for _, fault := range slices.Concat(own.Faults, others.GetFaults()) {
		if fault.Otherwise == own.Failed {
			return fault
		}
	}
	return nil
}

// examine finds out what a part would do, and changes nothing: whether a condition is false, and which operations would fail.
// It is told whether another part has failed already. The obstacle, unless OK, says why the part cannot run here and now.
func (m *Machine) examine(part *wire.Transaction, failed bool) (verdict *api.Verdict, obstacle api.Outcome) {
	if !m.state.Descriptor.Range.Covers(meta.Reach(part)) {
		return nil, api.Outcome_STRADDLES
	}
	verdict = &api.Verdict{Failed: failed || !m.satisfies(part)}
	if verdict.Failed && part.Optimistic {
		return verdict, api.Outcome_OK
	}
	if m.locks.blocks(part, anyLock) {
		return nil, api.Outcome_LOCKED
	}
	for _, otherwise := range [...]bool{false, true} {
		branch, _ := part.Branch(otherwise)
		for ops := range byKey(branch) {
			_, outcome := m.fold(ops, m.now())
			if slices.ContainsFunc(ops, m.state.fence.stops) {
				outcome = api.Outcome_LEASE_UNCHECKED
			}
			if outcome != api.Outcome_OK {
				verdict.Faults = append(verdict.Faults, &api.Fault{Otherwise: otherwise, Outcome: outcome, Key: bytes.Clone(ops[0].Key)})
				break
			}
		}
	}
	return verdict, api.Outcome_OK
}

// satisfies reports whether all of a part's conditions hold, and nothing has changed in the spans that it scanned.
func (m *Machine) satisfies(part *wire.Transaction) bool {
	// The conditions are sorted by key, so a large value that many of them test is read once.
	var last store.Version
	newest := func(key []byte) store.Version {
		if !bytes.Equal(last.Key, key) || len(key) == 0 {
			last, _ = m.data.Newest(key, nil)
		}
		return last
	}
	if slices.ContainsFunc(part.Conditions, func(c *api.Condition) bool { return !m.meets(c, newest) }) {
		return false
	}
	// Spans that were read below the GC threshold count as changed, since replicas differ in what they still hold of that time.
	read := meta.Revision(part.ReadRevision)
	return len(part.Scanned) == 0 || read >= m.state.GCThreshold && !m.data.ChangedAfter(meta.Ranges(part.Scanned), read)
}

// meets reports whether a condition holds for its key's newest version.
func (m *Machine) meets(c *api.Condition, newest func(key []byte) store.Version) bool {
	if c.Expires != 0 && int64(newest(c.Key).Expires) != c.Expires {
		return false
	}
	var order int
	if c.Revision != nil {
		revision := m.data.Head(c.Key)
		order = cmp.Compare(int64(revision), *c.Revision)
	} else if testsEtcdField(c) {
		own, given := testedField(c, m.data.Fields(c.Key))
		order = cmp.Compare(own, *given)
	} else if v := newest(c.Key); v.Deleted {
		return c.Is == api.Condition_NOT_EQUAL
	} else {
		order = bytes.Compare(v.Value, c.Value)
	}
	return meta.Satisfies(order, c.Is)
}

// byKey cuts a sorted branch into each key's operations.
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

// fold gives the one version that all the operations on a key leave. Its revision is 0 if they only hold the key.
func (m *Machine) fold(ops []*wire.Write, at moment) (v store.Version, outcome api.Outcome) {
	for _, op := range ops {
		if op.Kind == wire.Write_ADD && v.Revision == 0 {
			v, _ = m.data.Newest(op.Key, nil)
		}
		v, _, outcome = mutate(v, op, at)
		if outcome != api.Outcome_OK {
			return v, outcome
		}
	}
	return v, api.Outcome_OK
}

// runBranch makes the writes of one branch of a part. The part must have been examined, and its keys must not have changed
// since.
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
			// The expiry is older than this write, so an add has taken it over from the counter.
			counter, _ := m.data.Newest(v.Key, nil)
			m.unindexReplaced(counter)
		}
		if m.counted {
			v = withEtcdFields(m.data, v, ops...)
		}
		m.put(v)
	}
	if !otherwise {
		for key, place := range rangeDeleted(m.data, part) {
			m.put(store.Version{Key: key, Revision: at.revision, Deleted: true, Place: place})
		}
	}
}

// deletions counts the deletes in the first branch that find a key, and the other keys that its range deletions find.
func (m *Machine) deletions(part *wire.Transaction) (count int64) {
	isDelete := func(op *wire.Write) bool { return op.Kind == wire.Write_DELETE }
	for _, op := range part.Then {
		if isDelete(op) && m.data.Head(op.Key) != 0 {
			count++
		}
	}
	for key := range rangeDeleted(m.data, part) {
		if len(part.Then) == 0 || !slices.ContainsFunc(meta.Within(part.Then, meta.Only(string(key))), isDelete) {
			count++
		}
	}
	return count
}
