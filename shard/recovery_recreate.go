package shard

import (
	"slices"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/store"
)

// Recreation is how the keys of a shard that has lost its majority start again.
type Recreation struct {
	// Shards ascend, and all have the same one voter.
	Shards []meta.Descriptor
	Term   raft.Term
	// Revision is above any that the lost replicas gave out. The new shards' history begins there, since writes below it may
	// have been seen and are gone.
	Revision meta.Revision
	// HaltedFor, unless 0, has the new shards start halted. They then keep their history until they are rolled back.
	HaltedFor meta.Revision
	// Versions is what a recreated system shard holds from then on.
	Versions []store.Version
	// Ceiling, unless 0, is where the revision counter of a recreated system shard goes on.
	Ceiling meta.Revision
	// LeaseFloor is set for the users' shards of an etcd cluster. They may have lost revocations, so they take no put whose
	// lease was checked before this revision of the system shard.
	LeaseFloor meta.Revision
}

// Empty is the state of a recreated shard that gets no data.
func (r Recreation) Empty() State { return r.stateFrom(State{Version: meta.RulesVersion}, r.Shards[0]) }

// stateFrom gives the state of a recreated shard that takes its keys from a replica in the old state.
func (r Recreation) stateFrom(old State, d meta.Descriptor) State {
	s := old.childWith(d)
	s.Revision = r.Revision
	s.HaltedFor = r.HaltedFor
	s.ForceCommittedAfter = 0
	s.history = history{}
	s.Ceiling = max(s.Ceiling, r.Ceiling)
	s.fence.floor = max(s.fence.floor, r.LeaseFloor)
	s.Recount(old.mayExpire())
	if r.HaltedFor == 0 {
		s.GCThreshold = r.Revision
		s.history.passAll()
	}
	return s
}

// Recreate ends the machine and gives its keys to the recreated shards, as a split would. It is durable on return.
func (m *Machine) Recreate(r Recreation) []*Machine {
	sessions := slices.Collect(m.data.Sessions())
	for _, v := range r.Versions {
		m.data.Put(v)
	}
	kept := make([]meta.Range, len(r.Shards))
	for i, d := range r.Shards {
		kept[i] = d.Range
	}
	m.counted = r.LeaseFloor != 0
	m.finishCommitted(kept)
	children := make([]*Machine, len(r.Shards))
	for i, d := range r.Shards {
		children[i] = &Machine{state: r.stateFrom(m.state, d)}
	}
	var dropped []meta.Range
	for _, gap := range meta.Gaps(kept) {
		if own := gap.Intersect(m.state.Descriptor.Range); !own.Empty() {
			dropped = append(dropped, own)
		}
	}
	records := m.recordsFor(children, r.Shards[0].Voters[0])
	for i := range records {
		records[i].Sessions = sessions // No parent is left to keep them, and a copy of any write may still be on its way.
	}
	for i, data := range m.data.Recreate(records, r.Term, dropped) {
		children[i].attach(data)
	}
	return children
}
