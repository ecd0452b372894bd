package shard

import (
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/store"
)

// A key with a time to live exists until its removal is applied, so applying and reading need no clock. Each replica keeps
// an index of expiries, from which the leader proposes removals.

// renew replaces the newest version under its own revision, so no reader or watcher sees a change.
func (m *Machine) renew(write *api.Write) result {
	v, _ := m.table.Newest(write.Key, nil)
	switch {
	case v.Deleted:
		return result{outcome: api.Outcome_NOT_FOUND}
	case v.Expires == 0:
		return result{outcome: api.Outcome_PERMANENT, revision: v.Revision}
	}
	m.table.DropExpiry(v.Expiry())
	if write.Ttl != 0 {
		v.TTL = time.Duration(write.Ttl) * time.Microsecond
	}
	v.Expires = max(v.Expires, m.state.Revision.Add(v.TTL))
	m.table.Put(v)
	m.state.NextExpiry = meta.Sooner(m.state.NextExpiry, v.Expires)
	return result{revision: v.Revision, expires: v.Expires}
}

// index is for a version that expires and is about to be stored. An add keeps the expiry of the version before it, whose
// entry it replaces: a busy counter would otherwise leave thousands that are all due at once.
func (m *Machine) index(v store.Version) {
	m.state.NextExpiry = meta.Sooner(m.state.NextExpiry, v.Expires)
	if inherited := v.Expires != v.Revision.Add(v.TTL); inherited {
		before, _ := m.table.Newest(v.Key, nil)
		m.table.DropExpiry(before.Expiry())
	}
}

// expire does nothing to a key that has been put or renewed since its removal was proposed. Adds do not save a key,
// or a busy counter would never expire.
func (m *Machine) expire(key []byte, due meta.Revision) {
	if v, _ := m.table.Newest(key, nil); v.Expires == due {
		m.table.DropExpiry(v.Expiry())
		m.delete(key, m.state.Revision)
	}
}

// Sweep is one look at the keys whose time is up.
type Sweep struct {
	// Through is the latest expiry that is due.
	Through meta.Revision
	Grace   Grace
	// Steps is how many entries of the index to look at, and Bytes about how many bytes of keys to give.
	Steps, Bytes int
}

// Expired lists the writes that would remove keys, and reports whether it stopped short and has made headway.
// It drops the entries of the index that are out of date.
func (m *Machine) Expired(s Sweep) (removals []*api.Write, more bool) {
	if m.state.NextExpiry == 0 || m.state.NextExpiry > s.Through {
		return nil, false
	}
	m.flush()
	var next meta.Revision
	headway := false
	for e := range m.table.Expiries(m.state.NextExpiry) {
		if s.Steps--; e.Time > s.Through || s.Steps < 0 || s.Bytes <= 0 {
			next, more = meta.Sooner(next, e.Time), headway && e.Time <= s.Through
			break
		}
		v, current := m.indexed(e)
		if !current {
			m.table.DropExpiry(e)
			headway = true
			continue
		}
		if next = meta.Sooner(next, e.Time); !s.Grace.spares(v, s.Through) {
			removals = append(removals, &api.Write{Kind: api.Write_EXPIRE, Key: v.Key, Delta: int64(v.Expires)})
			// The removal of a locked key only claims it.
			headway, s.Bytes = headway || !m.pending.blocksWrite(v.Key), s.Bytes-len(v.Key)
		}
	}
	m.state.NextExpiry = next
	return removals, more
}

// indexed finds the version that an entry stands for, if that is still its key's newest.
func (m *Machine) indexed(e store.Expiry) (v store.Version, current bool) {
	if !m.state.Descriptor.Range.Contains(e.Key) {
		return v, false
	}
	v, _ = m.table.Newest([]byte(e.Key), nil)
	return v, v.Revision == e.Revision && v.Expires == e.Time
}
