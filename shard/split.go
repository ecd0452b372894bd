package shard

import (
	"fmt"
	"iter"
	"slices"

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
	_, children := splitDescriptor(d, peek(split).Split)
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

// splitDescriptor gives the descriptors after a split, the children's in key order.
func splitDescriptor(parent meta.Descriptor, command *wire.SplitCommand) (rest meta.Descriptor, children []meta.Descriptor) {
	parent.Generation++
	keys := command.Keys
	if string(keys[0]) == parent.Range.Start {
		parent.Pinned = parent.Pinned || command.Pinned
		keys = keys[1:]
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
		child.Range.Start = key
		child.Pinned = command.Pinned
		children[i] = child
		parent.Range.End = key
		parent.Next = 0
		if command.Linked {
			parent.Next = child.ID
		}
	}
	return parent, children
}

// split makes each key the start of a shard. No data moves, so its time does not depend on the shard's size.
func (m *Machine) split(command *wire.SplitCommand, sessions iter.Seq[store.StoredSession]) []*Machine {
	rest, descriptors := splitDescriptor(m.state.Descriptor, command)
	m.state.Descriptor = rest
	if len(descriptors) > 0 {
		m.state.forgetSize(false)
	}
	children := make([]*Machine, len(descriptors))
	for i, d := range descriptors {
		children[i] = &Machine{state: m.state.childWith(d)}
		children[i].state.Absorbed = nil
		children[i].state.forgetSize(m.state.mayExpire())
	}
	records := m.recordsFor(children, m.data.Owner().Replica)
	for stored := range sessions {
		if !m.state.expired(stored.Session) {
			shareSession(stored, children, records)
		}
	}
	m.trimLocks()
	for i, data := range m.data.Split(rest.Range, records) {
		children[i].attach(data)
	}
	return children
}

// childWith gives the state of a new shard that takes over some of the keys. Its log is empty, and so is its index of expiries.
func (s State) childWith(d meta.Descriptor) State {
	s.Descriptor = d
	s.Applied, s.Truncated = InitialPosition, InitialPosition
	s.NextExpiry = 0
	s.WatchedUntil = 0
	return s
}

// recordsFor gives what each child is to store: its state, and the locks and decisions on its keys.
func (m *Machine) recordsFor(children []*Machine, replica meta.ReplicaID) []store.Child {
	records := make([]store.Child, len(children))
	for i, child := range children {
		d := child.state.Descriptor
		locks, decisions := m.locks.within(d.Range)
		if len(locks)+len(decisions) == 0 {
			child.state.Overdue = 0
		}
		address := store.Address{Shard: d.ID, Replica: replica}
		records[i] = store.Child{Address: address, Keys: d.Range, State: &child.state, Usage: &child.state.Usage, Locks: locks, Decisions: decisions}
	}
	return records
}

// Division is a search for the keys that cut a shard into pieces of about one size. It first settles the shard, so that what
// was replaced does not make it split.
type Division struct {
	// Keys is complete once Done. It is empty if the shard holds a single key, or if settling has Shrunk it below the limit.
	Keys         [][]byte
	Done, Shrunk bool

	limit int64
	// begun says that settling has been asked for, and oversized that the shard was then above the limit.
	begun, oversized bool
	// pieceBytes is 0 until the shard is settled.
	pieceBytes int64
	maxKeys    int
	from       store.Cursor
	// previous is the last key that the walk has met, with which the piece has earlierBytes.
	previous     []byte
	earlierBytes int64
}

// NewDivision prepares to cut a shard into pieces, at least two, that are each below a limit.
func NewDivision(limit int64) *Division { return &Division{limit: max(limit, 1)} }

// Divide carries a division on over about this many keys.
func (m *Machine) Divide(d *Division, steps int) {
	s := &m.state
	if !d.begun {
		d.begun, d.oversized = true, s.LiveBytes() > d.limit
		s.BeginSettling()
	}
	switch {
	case d.pieceBytes != 0:
	case s.Settling():
		s.settle(m.data, steps)
		return
	case d.oversized && s.LiveBytes() <= d.limit:
		d.Done, d.Shrunk = true, true
		return
	default:
		pieces := min(max(s.LiveBytes()/d.limit+1, 2), meta.MaxBatchCalls/16)
		d.pieceBytes, d.maxKeys = max(s.LiveBytes()/pieces, 1), int(pieces)-1
	}
	d.from = m.data.Sizes(store.Stretch{Keys: s.Descriptor.Range, From: d.from, Steps: steps}, d.add)
	d.Done = d.from == nil || len(d.Keys) == d.maxKeys
}

// add starts a new piece with a key if most of it lies beyond the present one's share.
func (d *Division) add(key []byte, size store.Size) {
	if d.earlierBytes > 0 && d.earlierBytes+size.Bytes/2 >= d.pieceBytes && len(d.Keys) < d.maxKeys {
		d.Keys = append(d.Keys, []byte(meta.Separator(string(d.previous), string(key))))
		d.earlierBytes = 0
	}
	d.earlierBytes += size.Bytes
	d.previous = append(d.previous[:0], key...)
}
