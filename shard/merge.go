package shard

import (
	"fmt"
	"slices"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/store"
)

// absorbCommand is the whole of the entry that commits a merge; the descriptor says the rest.
var absorbCommand = string(store.Encode(&wire.Command{Absorb: true}))

const maxAbsorbed = 16

// Absorbs reports whether an entry commits a merge, and so is for Absorb and not for Apply.
func Absorbs(entry raft.Entry) bool { return string(entry.Data) == absorbCommand }

// Absorb takes in the frozen shard to the right, whose machine nobody may use again. No data moves.
// It is durable on return, with the right replica's records gone.
func (m *Machine) Absorb(entry raft.Entry, right *Machine) {
	s, r := &m.state, right.state
	d := &s.Descriptor
	if d.Absorbing == nil || d.Absorbing.Aborted || r.Descriptor.Frozen == nil || *r.Descriptor.Frozen != d.Absorbing.MergeAttempt {
		panic(fmt.Sprintf("shard %d: %+v cannot absorb %+v", d.ID, *d, r.Descriptor))
	}
	m.flush()
	right.flush()
	m.advanceTo(entry)
	s.upgrade(r.Version)
	r.upgrade(s.Version)
	if s.timed() {
		s.catchUp(r.Timeline)
		r.catchUp(s.Timeline)
		s.Timeline.absorb(r.Timeline)
	}
	floor := max(s.DedupThreshold, r.DedupThreshold)
	for stored := range m.table.Sessions(meta.SessionID{}) {
		if s.outlive(stored.Session, s.DedupThreshold, floor) {
			m.table.PutSession(stored.ID, stored.Session)
		}
	}
	for stored := range right.table.Sessions(meta.SessionID{}) {
		if !right.expired(stored.Session) {
			s.outlive(stored.Session, r.DedupThreshold, floor)
			m.inherit(stored)
		}
	}

	d.Range.End, d.Next, d.Absorbing = r.Descriptor.Range.End, r.Descriptor.Next, nil
	d.Generation = max(d.Generation, r.Descriptor.Generation) + 1
	s.Revision, s.DedupThreshold, s.GCThreshold = max(s.Revision, r.Revision), floor, max(s.GCThreshold, r.GCThreshold)
	s.Sealed, s.Linked = max(s.Sealed, r.Sealed), max(s.Linked, r.Linked)
	s.HaltedFor, s.ForceCommittedAfter = meta.Sooner(s.HaltedFor, r.HaltedFor), meta.Sooner(s.ForceCommittedAfter, r.ForceCommittedAfter)
	s.Absorbed = slices.Concat(s.Absorbed, r.Absorbed, []meta.ShardID{r.Descriptor.ID})
	s.Absorbed = s.Absorbed[max(len(s.Absorbed)-maxAbsorbed, 0):]
	s.history.restart(s.Size)
	r.history.restart(r.Size)
	s.history.absorb(r.history)
	unindexed := s.uncounted.unindexed || r.mayExpire()
	if s.Size = s.Size.Plus(r.Size); s.needsRecount() || r.needsRecount() || unindexed {
		s.Size, s.uncounted = store.Size{}, uncounted{revision: s.Revision, unindexed: unindexed}
	}
	m.absorbPending(right)
	m.forgetRecent()
	m.table.Absorb(s.Proto(), store.Address{Shard: r.Descriptor.ID, Replica: right.replica})
}
