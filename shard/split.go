package shard

import (
	"fmt"
	"slices"
	"sort"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/store"
)

// Splits reports whether an entry is a split.
func Splits(entry raft.Entry) bool { return peek(entry).Split != nil }

// ChangesDescriptor reports whether an entry changes its shard's descriptor.
func ChangesDescriptor(entry raft.Entry) bool {
	command := peek(entry)
	return command.Split != nil || command.NextDescriptor != nil || command.Absorb
}

// ChildrenOf lists the shards that a split would make, if it were the next change to a descriptor.
func ChildrenOf(d meta.Descriptor, split raft.Entry) []meta.Descriptor {
	_, children := cut(d, peek(split).Split)
	return children
}

// peek decodes an entry that is yet to be applied. It leaves a damaged one for Apply to report.
func peek(entry raft.Entry) *wire.Command {
	command := &wire.Command{}
	if command.UnmarshalVTUnsafe(entry.Data) != nil {
		return &wire.Command{}
	}
	return command
}

// cut gives the descriptors after a split, the children's in key order.
func cut(parent meta.Descriptor, command *wire.SplitCommand) (rest meta.Descriptor, children []meta.Descriptor) {
	parent.Generation++
	keys := command.Keys
	if string(keys[0]) == parent.Range.Start {
		parent.Pinned, keys = parent.Pinned || command.Pinned, keys[1:]
	}
	// Going backwards, each child takes the top off what is left of the parent.
	children = make([]meta.Descriptor, len(keys))
	for i, start := range slices.Backward(keys) {
		key := string(start)
		if key == parent.Range.Start || !parent.Range.Contains(key) {
			panic(fmt.Sprintf("shard %d: split at %q, outside %v", parent.ID, key, parent.Range))
		}
		child := parent
		child.ID = meta.ShardID(command.FirstId) + meta.ShardID(i)
		child.Range.Start, child.Pinned = key, command.Pinned
		children[i] = child
		parent.Range.End, parent.Next = key, 0
		if command.Linked {
			parent.Next = child.ID
		}
	}
	return parent, children
}

// split makes each key the start of a shard. No data moves, so its time does not depend on the shard's size.
func (m *Machine) split(command *wire.SplitCommand) []*Machine {
	var offspring []meta.Descriptor
	m.state.Descriptor, offspring = cut(m.state.Descriptor, command)
	if len(offspring) > 0 {
		m.state.history.restart(m.state.Size)
		m.state.forgetSize(m.state.uncounted.unindexed)
	}

	states := make([]State, len(offspring))
	for i, d := range offspring {
		child := m.state
		child.Applied, child.Truncated, child.NextExpiry, child.WatchedUntil, child.Absorbed = InitialPosition, InitialPosition, 0, 0, nil
		child.forgetSize(m.state.mayExpire())
		child.Descriptor = d
		states[i] = child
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
