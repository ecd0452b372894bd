package shard

import (
	"fmt"
	"slices"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
)

// absorbCommand is the whole of the entry that commits a merge; the descriptor says the rest.
var absorbCommand = string(wire.Encode(&wire.Command{Absorb: true}))

// maxAbsorbed is how many of the shards that it has absorbed a shard remembers.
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
	leftSessions, rightSessions := m.data.Sessions(), right.data.Sessions()
	m.state.advanceTo(entry)
	s.upgrade(r.Version)
	r.upgrade(s.Version)
	if s.hasStamps() {
		s.catchUp(r.Timeline)
		r.catchUp(s.Timeline)
		s.Timeline.absorb(r.Timeline)
	}
	dedupThreshold := max(s.DedupThreshold, r.DedupThreshold)
	for stored := range leftSessions {
		if s.outlive(stored.Session, s.DedupThreshold, dedupThreshold) {
			m.data.PutSession(stored.ID, stored.Session)
		}
	}
	for stored := range rightSessions {
		if !right.state.expired(stored.Session) {
			s.outlive(stored.Session, r.DedupThreshold, dedupThreshold)
			m.inherit(stored)
		}
	}

	d.Range.End = r.Descriptor.Range.End
	d.Next = r.Descriptor.Next
	d.Absorbing = nil
	d.Generation = max(d.Generation, r.Descriptor.Generation) + 1
	s.Revision = max(s.Revision, r.Revision)
	s.DedupThreshold = dedupThreshold
	s.GCThreshold = max(s.GCThreshold, r.GCThreshold)
	s.Sealed = max(s.Sealed, r.Sealed)
	s.Linked = max(s.Linked, r.Linked)
	s.HaltedFor = meta.Sooner(s.HaltedFor, r.HaltedFor)
	s.ForceCommittedAfter = meta.Sooner(s.ForceCommittedAfter, r.ForceCommittedAfter)
	s.Absorbed = slices.Concat(s.Absorbed, r.Absorbed, []meta.ShardID{r.Descriptor.ID})
	s.Absorbed = s.Absorbed[max(len(s.Absorbed)-maxAbsorbed, 0):]
	s.fence = s.fence.join(r.fence)
	s.history.absorb(r.history, s.hasStamps())
	s.Absorb(r.Usage, r.mayExpire())
	m.absorbLocks(right)
	m.forgetRecent()
	m.data.Absorb(right.data.Owner())
}
