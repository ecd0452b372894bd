package shard

import (
	"fmt"
	"slices"
	"sort"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/store"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
)

// Splits reports whether an entry is a split.
func Splits(entry raft.Entry) bool {
	var command wire.Command
	return command.UnmarshalVTUnsafe(entry.Data) == nil && command.Split != nil
}

// split makes each key the start of a shard. No data moves, so its time does not depend on the shard's size.
func (m *Machine) split(command *wire.SplitCommand) []*Machine {
	parent := &m.state.Descriptor
	parent.Generation++
	keys := command.Keys
	if string(keys[0]) == parent.Range.Start {
		parent.Pinned, keys = parent.Pinned || command.Pinned, keys[1:]
	}
	if len(keys) > 0 {
		parent.NoteSplit(meta.SplitEntry{Index: uint64(m.state.Applied.Index), Term: uint64(m.state.Applied.Term)})
		m.state.history.restart(m.state.Size)
		m.state.forgetSize(m.state.uncounted.unindexed)
	}

	// Going backwards, each child takes the top off what is left of the parent.
	states := make([]State, len(keys))
	for i, start := range slices.Backward(keys) {
		key := string(start)
		if key == parent.Range.Start || !parent.Range.Contains(key) {
			panic(fmt.Sprintf("shard %d: split at %q, outside %v", parent.ID, key, parent.Range))
		}
		child := m.state
		child.Applied, child.Cut, child.NextExpiry, child.WatchedUntil, child.Absorbed = Origin, Origin, 0, 0, nil
		child.forgetSize(m.state.mayExpire())
		child.Descriptor.ID = meta.ShardID(command.FirstId) + meta.ShardID(i)
		child.Descriptor.Range.Start, child.Descriptor.Pinned, child.Descriptor.Splits = key, command.Pinned, nil
		states[i], parent.Range.End = child, key
	}

	bequests := m.bequeath(m.replica, states)
	m.trimPending()
	children := make([]*Machine, len(states))
	for i, table := range m.table.Split(m.state.Proto(), bequests) {
		children[i] = newMachine(m.replica, states[i], table)
	}
	return children
}

// bequeath gives each child the locks and decisions on its keys, and the retry records of the clients that may have written them.
func (m *Machine) bequeath(replica meta.ReplicaID, states []State) []store.Child {
	children := make([]store.Child, len(states))
	for i := range states {
		state, child := &states[i], &children[i]
		if child.Locks, child.Decisions = m.pendingWithin(state.Descriptor.Range); len(child.Locks)+len(child.Decisions) == 0 {
			state.Overdue = 0
		}
		child.Address, child.State = store.Address{Shard: state.Descriptor.ID, Replica: replica}, state.Proto()
	}
	startsAbove := func(key []byte) int {
		return sort.Search(len(states), func(i int) bool { return states[i].Descriptor.Range.Start > string(key) })
	}
	for stored := range m.table.Sessions(meta.SessionID{}) {
		if m.expired(stored.Session) {
			continue
		}
		for i := max(startsAbove(stored.Session.LowestKey)-1, 0); i < startsAbove(stored.Session.HighestKey); i++ {
			children[i].Sessions = append(children[i].Sessions, stored)
		}
	}
	return children
}
