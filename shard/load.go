package shard

import (
	"cmp"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/store"
)

// load applies a LOAD. It stores the rows up to the first that is locked or in another shard, and leaves the rest to
// another write. So one dedup record, which follows the first key through any split, answers for all the rows that it
// stores.
//
// In an etcd cluster no two keys of a load may share its revision, so it also stops at the second row that needs that.
func (m *Machine) load(write *wire.Write) result {
	if write.Operand != 0 && m.state.Sealed > meta.Revision(write.Operand) {
		return result{outcome: api.Outcome_CONDITION_FAILED, revision: m.state.Sealed}
	}
	taken, revisionUsed := 0, false
	for row, end := range meta.Rows(write.Value).All() {
		if !m.state.holds(row.Key) || m.locks.blocksWrite(row.Key) {
			break
		}
		backdated := m.counted && keepsRevision(m, row)
		if m.counted && revisionUsed && !backdated {
			break
		}
		v := m.loaded(row)
		m.state.NextExpiry = meta.Sooner(m.state.NextExpiry, v.Expires)
		if backdated {
			v.Revision = row.Revision
			m.data.Backdate(v)
		} else {
			m.data.PutUncached(v)
			m.account(v)
			revisionUsed = true
		}
		taken = end
	}
	if taken == 0 {
		return result{outcome: api.Outcome_LOCKED}
	}
	return result{revision: m.state.Revision, count: int64(taken)}
}

// keepsRevision reports whether a row can be stored under the revision that it brings. That rewrites the past, so the history
// must begin after both the row and its key's last change. The seal with which a restore begins sees to that.
func keepsRevision(m *Machine, row meta.Row) bool {
	return row.Revision != 0 && row.Revision <= m.state.GCThreshold && !m.data.KeyChangedAfter(row.Key, m.state.GCThreshold)
}

// loaded gives the version for a loaded row. The row keeps its expiry, except that its holder gets the grace that follows a
// long outage.
func (m *Machine) loaded(row meta.Row) store.Version {
	v := store.Version{Key: row.Key, Value: row.Value, Revision: m.state.Revision}
	switch {
	case !m.counted:
	case row.Revision != 0 && row.Revision < v.Revision:
		v.EtcdFields = row.EtcdFields
	default:
		v.EtcdFields = m.data.Fields(row.Key).After(v.Revision, 0)
	}
	if row.Expires == 0 {
		return v
	}
	now := m.now().time
	v.TTL = cmp.Or(row.TTL, min(max(row.Expires.Sub(now), minGrace), meta.MaxTTL))
	return m.withExpiry(v, max(row.Expires, m.longGraceEnd(v)))
}

// seal applies a SEAL, which stops the loads of any restore that began earlier. Unless it keeps the history, it ends that,
// so that every read and watch from before it is refused whatever is pinned: what they have seen may have been rolled back.
func (s *State) seal(keepHistory bool) result {
	if !keepHistory {
		s.GCThreshold = s.Revision
	}
	s.Sealed = s.Revision
	return s.shardDone()
}
