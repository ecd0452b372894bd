package shard

import (
	"cmp"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/store"
)

// load stores the rows up to the first that it cannot, and leaves the rest to another write. So one retry record, which
// follows the first key through any split, answers for all of them.
func (m *Machine) load(write *wire.Write) result {
	if write.Operand != 0 && m.state.Sealed > meta.Revision(write.Operand) {
		return result{outcome: api.Outcome_CONDITION_FAILED, revision: m.state.Sealed}
	}
	taken := 0
	for row, end := range meta.Rows(write.Value).All() {
		if !m.holds(row.Key) || m.pending.blocksWrite(row.Key) {
			break
		}
		v := m.loaded(row)
		m.state.NextExpiry = meta.Sooner(m.state.NextExpiry, v.Expires)
		m.table.PutUncached(v)
		m.account(v)
		taken = end
	}
	if taken == 0 {
		return result{outcome: api.Outcome_LOCKED}
	}
	return result{revision: m.state.Revision, count: int64(taken)}
}

// loaded keeps a row's expiry, except that its holder gets the grace that follows a long outage.
func (m *Machine) loaded(row meta.Row) store.Version {
	v := store.Version{Key: row.Key, Value: row.Value, Revision: m.state.Revision}
	if row.Expires == 0 {
		return v
	}
	now := m.now().time
	v.TTL = cmp.Or(row.TTL, min(max(row.Expires.Sub(now), minGrace), meta.MaxTTL))
	return m.withExpiry(v, max(row.Expires, m.longGraceEnd(v)))
}

// seal refuses every read and watch from before it, whatever is pinned: what they have seen may have been rolled back.
// It also stops the loads of any restore that began earlier.
func (m *Machine) seal() result {
	m.state.GCThreshold, m.state.Sealed = m.state.Revision, m.state.Revision
	return result{revision: m.state.Revision, resumeKey: m.state.Descriptor.Range.End}
}

// pack is fill for a page of packed rows.
func (m *Machine) pack(page *api.Page, wanted meta.Range, limit int) {
	m.flushVersions()
	keys := wanted.Intersect(m.state.Descriptor.Range)
	rows := make(meta.Rows, 0, min(int64(limit), max(m.state.Size.Bytes, 0)))
	for v := range m.table.Scan(&keys, meta.Revision(page.Revision), false) {
		if len(rows) >= limit {
			page.More, page.Resume = true, append([]byte(nil), v.Key...)
			break
		}
		if limit -= rowCost; !v.Deleted {
			rows = rows.Append(meta.Row{Key: v.Key, Value: v.Value, Expires: v.Expires, TTL: v.TTL})
		}
	}
	page.Packed = rows
}
