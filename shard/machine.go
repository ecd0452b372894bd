// Package shard is the state machine of one replica: it applies a log of commands to a range of keys, and reads them.
//
// Applying reads no clock and never waits, so replicas that have applied the same entries are equal.
// Who leads, what is committed and when a read is safe are the node's business.
package shard

import (
	"fmt"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/store"
)

// Machine is one replica's state machine. One job at a time may use it, and calls Rest when it is done.
type Machine struct {
	replica meta.ReplicaID
	state   State
	table   *store.ReplicaData
	sweep   sweep
	// pending is nil while the replica has no locks or decisions, and recent while nobody watches it.
	pending *pending
	recent  *recent
	// written is what the command being applied has added, and the values that it has deleted.
	written store.Size
	// lead is how far that command's revisions are ahead of their times of day.
	lead meta.Revision
}

// Open resumes a replica from its stored state.
func Open(st *store.Store, replica meta.ReplicaID, stored *wire.ReplicaState) *Machine {
	state := StateFrom(stored)
	owner := store.Address{Shard: state.Descriptor.ID, Replica: replica}
	return newMachine(replica, state, st.OpenReplicaData(owner, stored))
}

func newMachine(replica meta.ReplicaID, state State, table *store.ReplicaData) *Machine {
	m := &Machine{replica: replica, state: state, table: table}
	if state.Overdue != 0 {
		m.loadPending()
	}
	return m
}

// State is the machine's state after the last entry applied.
func (m *Machine) State() State { return m.state }

// Quiesce lets go of what a job's reads held open.
func (m *Machine) Quiesce() { m.table.Quiesce() }

// Effect is what applying an entry did.
type Effect struct {
	// Results has a list for each batch of writes, if they were asked for.
	Results [][]*api.Result
	// Versions is how many the writes added.
	Versions int
	// Children are the shards that a split made, in key order.
	Children []*Machine
	// Checksum is what a check has begun, and Slowly how it wants that done. The caller must close it.
	Checksum *store.Checksum
	Slowly   bool
	// Unknown says what this build does not know of the entry, which is then not applied. Nor can any later one be.
	Unknown error
}

// Apply applies the next entry of the log. Only the replica that proposed it has a use for its results.
func (m *Machine) Apply(entry raft.Entry, wantResults bool) Effect {
	var command wire.Command
	if err := command.UnmarshalVTUnsafe(entry.Data); err != nil {
		panic(fmt.Sprintf("shard %d: entry %d is damaged: %v", m.state.Descriptor.ID, entry.Index, err))
	}
	// Format 1 let a caller's unknown fields into the log and ignored them, and its entries keep that meaning.
	if err := command.CheckKnown(); err != nil && (m.state.timed() || command.Version != 0) {
		return Effect{Unknown: fmt.Errorf("entry %d of shard %d has %w, which this release does not know; run a newer shardd", entry.Index, m.state.Descriptor.ID, err)}
	}
	if command.Split != nil {
		// The children's retry records are copied from the stored ones. This batch must not claim the split's index.
		m.flush()
	}
	if m.halted() {
		m.flush() // A rollback searches what is unflushed for each key.
	}
	m.advanceTo(entry)
	limit := horizonLimit{revision: meta.Revision(command.GcThreshold), stamped: command.Stamp != nil}
	if m.state.Descriptor.Frozen == nil {
		limit.time = m.takeStamp(&command)
	}
	switch {
	case command.Split != nil:
		return Effect{Children: m.split(command.Split)}
	case command.NextDescriptor != nil:
		m.reshape(meta.DescriptorFrom(command.NextDescriptor))
	case m.state.Descriptor.Frozen != nil:
		// Replicas are absorbed wherever they have got to after the freeze, so nothing there may make a difference.
		return Effect{Results: turnAway(command.Writes)}
	case command.Check != nil:
		return Effect{Checksum: m.digest(), Slowly: command.Check.Slowly}
	case len(command.Writes) > 0:
		wasHalted := m.halted()
		results := m.applyWrites(&command, limit, wantResults)
		m.syncNewHalt(wasHalted)
		return Effect{Results: results, Versions: int(m.written.Versions)}
	default:
		m.advanceHorizon(limit)
	}
	return Effect{}
}

func (m *Machine) advanceTo(entry raft.Entry) {
	if entry.Index != m.state.Applied.Index+1 {
		panic(fmt.Sprintf("shard %d: applying entry %d after %d", m.state.Descriptor.ID, entry.Index, m.state.Applied.Index))
	}
	m.state.Applied = raft.Position{Index: entry.Index, Term: entry.Term}
}

func (m *Machine) reshape(next meta.Descriptor) {
	if current := m.state.Descriptor; next.Generation != current.Generation+1 || next.Range != current.Range {
		panic(fmt.Sprintf("shard %d: descriptor %+v cannot follow %+v", current.ID, next, current))
	}
	if m.state.Descriptor = next; next.Frozen != nil {
		// The merge will count on finding this replica frozen, even after a crash.
		m.table.FlushDurably(m.state.Proto())
	}
}

// Flush hands what has been applied to the engine, and with it cuts the stored log. An idle machine also frees its buffers.
func (m *Machine) Flush(cut raft.Position, idle bool) {
	m.state.Truncated = cut
	written := m.table.UnflushedSessions()
	m.flush()
	if m.sweepSessions(written) {
		m.flush()
	}
	if idle {
		m.table.Shrink()
		m.shrinkPending()
	}
}

func (m *Machine) flush() { m.table.Flush(m.state.Proto()) }

// flushVersions lets the engine's iterators see them all.
func (m *Machine) flushVersions() {
	if m.table.HasUnflushedVersions() {
		m.flush()
	}
}
