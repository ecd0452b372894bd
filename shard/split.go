package shard

import (
	"bytes"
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
		m.state.history.restart(m.state.Size)
		m.state.forgetSize(m.state.uncounted.unindexed)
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
	for i, data := range m.data.Split(records) {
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
		records[i] = store.Child{Address: address, State: &child.state, Locks: locks, Decisions: decisions}
	}
	return records
}

// Division is a search for the keys that cut a shard into pieces of about one size.
type Division struct {
	// Keys is complete once Done. It is empty if the shard holds a single key.
	Keys [][]byte
	Done bool

	pieceBytes int64
	maxKeys    int
	from       store.Cursor
	// key is the one that the walk is in, with keyBytes so far. It follows previous, and the piece has earlierBytes before it.
	previous, key          []byte
	keyBytes, earlierBytes int64
}

// NewDivision prepares to cut a shard of this size into pieces, at least two, that are each below a limit.
func NewDivision(size, limit int64) *Division {
	pieces := min(max(size/max(limit, 1)+1, 2), meta.MaxBatchCalls/16)
	return &Division{pieceBytes: max(size/pieces, 1), maxKeys: int(pieces) - 1}
}

// Divide carries a division on over about this many versions.
func (m *Machine) Divide(d *Division, steps int) {
	stretch := store.Stretch{Keys: m.state.Descriptor.Range, From: d.from, Steps: steps}
	d.from = m.data.Sizes(stretch, func(key []byte, size store.Size) {
		if !bytes.Equal(key, d.key) {
			d.finishKey()
			d.previous, d.key = d.key, append(d.previous[:0], key...)
		}
		d.keyBytes += size.Bytes
	})
	if d.from == nil {
		d.finishKey()
	}
	d.Done = d.from == nil || len(d.Keys) == d.maxKeys
}

// finishKey starts a new piece with the key if most of it lies beyond the present one's share.
func (d *Division) finishKey() {
	if d.earlierBytes > 0 && d.earlierBytes+d.keyBytes/2 >= d.pieceBytes && len(d.Keys) < d.maxKeys {
		d.Keys = append(d.Keys, []byte(meta.Separator(string(d.previous), string(d.key))))
		d.earlierBytes = 0
	}
	d.earlierBytes += d.keyBytes
	d.keyBytes = 0
}
