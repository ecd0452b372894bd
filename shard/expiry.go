package shard

import (
	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/store"
)

// A key with a time to live exists until its removal is applied, so applying and reading need no clock. Each replica keeps
// an index of expiries, from which the leader proposes removals.

func (s State) mayExpire() bool { return s.NextExpiry != 0 || s.Indexing() }

// MayExpireBy reports whether any key may expire at or before a time.
func (s State) MayExpireBy(t meta.Time) bool {
	return s.Indexing() || s.NextExpiry != 0 && s.NextExpiry <= t
}

// renew moves a key's expiry on. It replaces the newest version under that version's own revision, so no reader or watcher
// sees a change.
func (m *Machine) renew(write *wire.Write) result {
	v, _ := m.data.Newest(write.Key, nil)
	switch {
	case v.Deleted:
		return result{outcome: api.Outcome_NOT_FOUND}
	case v.Expires == 0:
		return result{outcome: api.Outcome_PERMANENT, revision: v.Revision}
	}
	now := m.now().time
	renewed := m.state.Timeline.retimed(v, now)
	if write.Ttl != 0 {
		renewed.TTL = micros(write.Ttl)
	}
	renewed = m.withExpiry(renewed, max(renewed.Expires, now.Add(renewed.TTL)))
	m.rewrite(renewed)
	return result{revision: v.Revision, expires: renewed.Expires}
}

// withExpiry gives a version an expiry, as of the write that is being applied. Format 1 did not record when that was.
func (m *Machine) withExpiry(v store.Version, expires meta.Time) store.Version {
	if !m.state.hasStamps() {
		v.Expires = expires
		return v
	}
	return v.WithExpiry(expires, m.now().time)
}

// rewrite replaces a key's newest version with one that differs only in how it expires.
func (m *Machine) rewrite(v store.Version) {
	m.data.Renew(v, m.state.Revision)
	m.state.NextExpiry = meta.Sooner(m.state.NextExpiry, v.Expires)
	if m.state.hasStamps() {
		// The history lists the renewal until the GC threshold passes it, so it needs a period. Format 1 gave it none.
		m.written = m.written.Plus(store.Size{Bytes: int64(len(v.Key)), Versions: 1})
	}
}

// unindexReplaced drops the index's entry for a version whose expiry an add is about to take over. A busy counter would
// otherwise leave thousands of entries that are all due at once.
func (m *Machine) unindexReplaced(counter store.Version) {
	if counter.Expires != 0 {
		m.data.DropExpiry(counter.Expiry())
	}
}

// expire deletes a key whose time is up, unless it has been put or renewed since its removal was proposed. Adds do not save
// a key, or a busy counter would never expire.
func (m *Machine) expire(key []byte, due meta.Time) {
	if v, _ := m.data.Newest(key, nil); v.Expires == due {
		m.data.DropExpiry(v.Expiry())
		m.delete(key)
	}
}

// Sweep is one look at the keys whose time is up.
type Sweep struct {
	// Now is the leader's time of day, and Through the latest expiry that is due by it.
	Now, Through meta.Time
	// Outage is one that the leader has measured and the log lacks, or zero.
	Outage Outage
	// Steps is how many entries of the index to look at, and Bytes about how many bytes of keys to give.
	Steps, Bytes int
}

// Expired lists the writes that would remove keys, and reports whether it stopped short and has made headway.
// It drops the entries of the index that are out of date, and leaves NextExpiry at the first that is not.
//
// A key is due only once the shard has committed a command that was stamped after its time and its grace. So an outage
// that began before then has ended, and has been measured.
func (m *Machine) Expired(s Sweep) (removals []*wire.Write, more bool) {
	if m.state.NextExpiry == 0 {
		return nil, false
	}
	t := &m.state.Timeline
	proven := min(s.Now, t.Time)
	through := min(s.Through, t.Time)
	var next meta.Time
	headway := false
	for e := range m.data.Expiries(store.Expiry{Time: m.state.NextExpiry}) {
		if s.Steps <= 0 || s.Bytes <= 0 {
			next = meta.Sooner(next, e.Time)
			more = headway
			break
		}
		s.Steps--
		v, current := m.indexed(e)
		if !current {
			m.data.DropExpiry(e)
			headway = true
			continue
		}
		next = meta.Sooner(next, e.Time)
		if e.Time > through {
			break
		}
		switch {
		case t.needsRetiming(v):
			removals = append(removals, retiming(v.Key))
			headway = true
		case t.frozenSince != 0 || s.Outage.spares(v, proven) || t.outages.spare(v, proven):
			continue
		default:
			removals = append(removals, &wire.Write{Kind: wire.Write_EXPIRE, Key: v.Key, Operand: int64(v.Expires)})
			headway = headway || !m.locks.blocksWrite(v.Key) // The removal of a locked key only reserves it.
		}
		s.Bytes -= len(v.Key)
	}
	m.state.NextExpiry = next
	return removals, more
}

// indexed finds the version that an entry of the index stands for, and reports whether that is still its key's newest.
func (m *Machine) indexed(e store.Expiry) (v store.Version, current bool) {
	if !m.state.Descriptor.Range.Contains(e.Key) {
		return v, false
	}
	v, _ = m.data.Newest([]byte(e.Key), nil)
	return v, v.Revision == e.Revision && v.Expires == e.Time
}
