package shard

import (
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/store"
)

// Recreation is how the keys of a shard that has lost its majority start again.
type Recreation struct {
	// Shards ascend, and all have the same one voter.
	Shards []meta.Descriptor
	Term   raft.Term
	// Revision is above any that the lost replicas gave out. The heirs' history begins there, since writes below it may
	// have been seen and are gone.
	Revision meta.Revision
	// HaltedFor, unless 0, has the heirs start halted. They then keep their history until they are rolled back.
	HaltedFor meta.Revision
	// Versions is what the system shard's heir holds from then on.
	Versions []store.Version
}

// Empty is the state of an heir that gets no data.
func (b Recreation) Empty() State { return b.heir(State{Version: meta.RulesVersion}, b.Shards[0]) }

func (b Recreation) heir(s State, d meta.Descriptor) State {
	s.history = history{}
	s.uncounted = uncounted{revision: b.Revision, unindexed: s.mayExpire()}
	s.Descriptor, s.Applied, s.Truncated, s.Revision = d, InitialPosition, InitialPosition, b.Revision
	s.HaltedFor, s.ForceCommittedAfter = b.HaltedFor, 0
	if b.HaltedFor == 0 {
		s.GCThreshold = b.Revision
		s.history.passAll()
	}
	s.Size, s.NextExpiry, s.WatchedUntil = store.Size{}, 0, 0
	return s
}

// Recreate ends the machine and gives its keys to the heirs, as a split would. It is durable on return.
func (m *Machine) Recreate(b Recreation) []*Machine {
	m.flush()
	for _, v := range b.Versions {
		m.table.Put(v)
	}
	kept := make([]meta.Range, len(b.Shards))
	for i, d := range b.Shards {
		kept[i] = d.Range
	}
	m.finishCommitted(kept)
	states := make([]State, len(b.Shards))
	for i, d := range b.Shards {
		states[i] = b.heir(m.state, d)
	}
	var dropped []meta.Range
	for _, gap := range meta.Gaps(kept) {
		if own := gap.Intersect(m.state.Descriptor.Range); !own.Empty() {
			dropped = append(dropped, own)
		}
	}
	replica := b.Shards[0].Voters[0]
	heirs := make([]*Machine, len(states))
	for i, table := range m.table.Recreate(m.bequeath(replica, states), b.Term, dropped) {
		heirs[i] = newMachine(replica, states[i], table)
	}
	return heirs
}
