package shard

import (
	"bytes"
	"cmp"
	"slices"
	"sort"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/store"
)

// A split gives each child the results of the writes to its keys that a client may still await, and nothing else. So its
// cost is that of the records, however many children there are and however far apart a client's keys lay.
//
// A child needs no memory of the writes that were no longer awaited. A write applies only in the shard that its client
// sent it to, and the client had stopped sending those before the child existed. A copy that was held up therefore goes
// to an earlier shard. That shard has kept the whole session, and can get the key back only by a merge, which brings
// the sessions of all the shards in between.

// shareSession gives some children, which are in key order, their parts of a session.
func shareSession(parent store.StoredSession, children []*Machine, records []store.Child) {
	// holder is the index of the child that holds a key, or -1 if the key lies below them all.
	holder := func(key []byte) int {
		return sort.Search(len(children), func(i int) bool { return children[i].state.Descriptor.Range.Start > string(key) }) - 1
	}
	whole := parent.Session
	// Records of format 1 have no keys, so the session goes whole to every child in the range that they lay in.
	first, last := max(holder(whole.LowestKey), 0), holder(whole.HighestKey)
	for i := first; i <= last; i++ {
		records[i].Sessions = append(records[i].Sessions, parent)
	}
	for _, record := range whole.Records {
		for position, key := range record.Keys {
			i := holder(key)
			if i < 0 || first <= i && i <= last || record.Sequences[position] < max(whole.LowestAwaited, 1) {
				continue
			}
			part := partIn(&records[i], parent)
			part.Records = append(part.Records, recordOfOne(record, position))
		}
	}
}

// partIn finds or starts a child's part of the session that is being shared.
func partIn(child *store.Child, parent store.StoredSession) *wire.Session {
	if count := len(child.Sessions); count > 0 && child.Sessions[count-1].ID == parent.ID {
		return child.Sessions[count-1].Session
	}
	whole := parent.Session
	part := &wire.Session{LowestAwaited: whole.LowestAwaited, LastActive: whole.LastActive, Fingerprint: whole.Fingerprint}
	child.Sessions = append(child.Sessions, store.StoredSession{ID: parent.ID, Session: part})
	return part
}

// recordOfOne is a dedup record of only the write at one position in another.
func recordOfOne(record *wire.DedupRecord, position int) *wire.DedupRecord {
	sequence := record.Sequences[position]
	one := &wire.DedupRecord{
		Revision:  record.Revision + int64(position),
		Sequences: []uint64{sequence}, HighestSequence: sequence, Keys: [][]byte{record.Keys[position]},
	}
	if r := resultAt(record, position); r != plainResult(one, 0) {
		one.Details = []*wire.DedupDetail{{Result: r.proto()}}
	}
	return one
}

// widen makes a session's range of written keys take in a key.
func widen(stored *wire.Session, key []byte) {
	if len(key) > 0 && (len(stored.LowestKey) == 0 || bytes.Compare(key, stored.LowestKey) < 0) {
		stored.LowestKey = bytes.Clone(key)
	}
	if bytes.Compare(key, stored.HighestKey) > 0 {
		stored.HighestKey = bytes.Clone(key)
	}
}

// inherit adds a session of an absorbed shard to this shard's session for the same client.
func (m *Machine) inherit(other store.StoredSession) {
	stored := other.Session
	if own := m.data.Session(other.ID); own != nil && !m.state.expired(own) {
		stored.LowestAwaited = max(stored.LowestAwaited, own.LowestAwaited)
		stored.LastActive = max(stored.LastActive, own.LastActive)
		stored.Fingerprint = cmp.Or(stored.Fingerprint, own.Fingerprint)
		widen(stored, own.LowestKey)
		widen(stored, own.HighestKey)
		stored.Records = joinRecords(stored.Records, own.Records)
	}
	m.data.PutSession(other.ID, stored)
}

// joinRecords adds to some dedup records those others that tell of a further write. The results from before a split are in
// both shards, and would double at every split and merge.
func joinRecords(records, others []*wire.DedupRecord) []*wire.DedupRecord {
	known := map[uint64]bool{0: true}
	for _, record := range records {
		for _, sequence := range record.Sequences {
			known[sequence] = true
		}
	}
	for _, record := range others {
		if slices.ContainsFunc(record.Sequences, func(sequence uint64) bool { return !known[sequence] }) {
			records = append(records, record)
		}
	}
	return records
}

// outlive keeps a session alive through a merge that raises its dedup threshold, and reports whether it had to. The other
// shard may have served while the session's own could not, so the session starts its time again.
func (s *State) outlive(stored *wire.Session, oldThreshold, newThreshold meta.Uptime) bool {
	active := meta.Uptime(stored.LastActive)
	threatened := s.hasStamps() && oldThreshold <= active && active < newThreshold
	if threatened {
		stored.LastActive = int64(max(s.uptime(), newThreshold))
	}
	return threatened
}
