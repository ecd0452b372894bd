package shard

import (
	"cmp"
	"fmt"
	"iter"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/store"
)

// Machine is one replica's state machine. One job at a time may use it, and calls Quiesce when it is done.
type Machine struct {
	state State
	// data holds the replica's versions and records, and stores state with them at each flush.
	data   *store.ReplicaData
	sweep  sessionSweep
	stamps stampOrigins
	// locks is nil while the replica has no locks or decisions.
	locks *lockTable
	// recent is nil while nobody watches the replica.
	recent *recentChanges
	// written is the size of the versions that the command being applied has added, and of the values that it has deleted.
	written store.Size
	// revisionLead is how far that command's revisions are ahead of their times of day.
	revisionLead meta.Revision
	// expiredLeases gathers that command's Effect.ExpiredLeases.
	expiredLeases []meta.Lease
	// counted says that the command is one of an etcd cluster, and unnumbered that the write being applied has no revision.
	counted, unnumbered bool
}

// Open resumes a replica from its stored state. It first migrates one that an earlier format stored.
func Open(st *store.Store, replica meta.ReplicaID, stored *wire.ReplicaState) *Machine {
	owner := store.Address{Shard: meta.ShardID(stored.Shard.GetId()), Replica: replica}
	m := &Machine{state: StateFrom(st.Migrate(owner, stored))}
	m.attach(st.OpenReplicaData(owner, &m.state, &m.state.Usage))
	return m
}

// attach gives a new machine its data, and reads the locks and decisions into memory.
func (m *Machine) attach(data *store.ReplicaData) {
	m.data = data
	if m.state.Overdue == 0 {
		return
	}
	for _, lock := range data.Locks() {
		m.openLocks(lock.Attempt).index(lock)
	}
	for _, decision := range data.Decisions() {
		m.openLocks(decision).decisions.Set(string(decision.Id), decision)
	}
}

// State is the machine's state after the last entry applied.
func (m *Machine) State() State { return m.state }

// ReleaseFiles lets go of the engine's files, which a job's reads hold open.
func (m *Machine) ReleaseFiles() { m.data.ReleaseFiles() }

// Effect is what applying an entry did.
type Effect struct {
	// Results has a list for each batch of writes, if they were asked for.
	Results [][]*api.Result
	// Versions is how many the writes added.
	Versions int
	// ExpiredLeases are closed, and wait for the leader to finish their revocations.
	ExpiredLeases []meta.Lease
	// Children are the shards that a split made, in key order.
	Children []*Machine
	// Checksum is the hashing that a consistency check has begun, and Slowly how the check wants it done. The caller must
	// close the checksum.
	Checksum *store.Checksum
	Slowly   bool
	// Unknown says which part of the entry this build does not know. Neither it nor any later entry can be applied.
	Unknown error
}

// Apply applies the next entry of the log. Only the replica that proposed an entry has a use for its results.
func (m *Machine) Apply(entry raft.Entry, wantResults bool) Effect {
	var command wire.Command
	if err := command.UnmarshalVTUnsafe(entry.Data); err != nil {
		panic(fmt.Sprintf("shard %d: entry %d is damaged: %v", m.state.Descriptor.ID, entry.Index, err))
	}
	// Format 1 let a caller's unknown fields into the log and ignored them, and its entries keep that meaning.
	if err := command.CheckKnown(); err != nil && (m.state.hasStamps() || command.Version != 0) {
		return Effect{Unknown: fmt.Errorf("entry %d of shard %d has %w, which this release does not know; run a newer shardd",
			entry.Index, m.state.Descriptor.ID, err)}
	}
	var sessions iter.Seq[store.StoredSession]
	if command.Split != nil {
		m.data.ExpectSplit(len(command.Split.Keys) + 1)
		sessions = m.data.Sessions() // The children get copies, which can be asked for only between entries.
	}
	if m.state.halted() {
		m.data.ExpectPastReads() // A rollback reads each key as it was.
	}
	m.state.advanceTo(entry)
	m.stamps.follow(&m.state)
	m.counted = command.Counted
	m.state.Ceiling = cmp.Or(meta.Revision(command.Ceiling), m.state.Ceiling)
	limit := gcLimit{revision: meta.Revision(command.GcThreshold), stamped: command.Stamp != nil, surplus: micros(command.Stamp.GetSurplus())}
	if m.state.Descriptor.Frozen == nil {
		limit.time = m.takeStamp(&command)
	}
	switch {
	case command.Split != nil:
		return Effect{Children: m.split(command.Split, sessions)}
	case command.NextDescriptor != nil:
		m.setDescriptor(meta.DescriptorFrom(command.NextDescriptor))
	case m.state.Descriptor.Frozen != nil:
		// A merge absorbs each replica wherever it has got to after the freeze, so no entry from there on may make a
		// difference.
		return Effect{Results: allElsewhere(command.Writes)}
	case command.Check != nil:
		return Effect{Checksum: m.newChecksum(), Slowly: command.Check.Slowly}
	case len(command.Writes) > 0:
		wasHalted := m.state.halted()
		results := m.applyWrites(&command, limit, wantResults)
		if m.state.halted() && !wasHalted {
			m.data.FlushDurably() // A recovery that is run again must find the halt, even after a crash.
		}
		expired := m.expiredLeases
		m.expiredLeases = nil
		return Effect{Results: results, Versions: int(m.written.Versions), ExpiredLeases: expired}
	default:
		m.state.advanceGCThreshold(limit, m.locks)
	}
	return Effect{}
}

// advanceTo makes an entry the last applied. It must be the next.
func (s *State) advanceTo(entry raft.Entry) {
	if entry.Index != s.Applied.Index+1 {
		panic(fmt.Sprintf("shard %d: applying entry %d after %d", s.Descriptor.ID, entry.Index, s.Applied.Index))
	}
	s.Applied = raft.Position{Index: entry.Index, Term: entry.Term}
}

// setDescriptor applies a conf change, or a step of a merge. Neither changes the shard's range.
func (m *Machine) setDescriptor(next meta.Descriptor) {
	if current := m.state.Descriptor; next.Generation != current.Generation+1 || next.Range != current.Range {
		panic(fmt.Sprintf("shard %d: descriptor %+v cannot follow %+v", current.ID, next, current))
	}
	m.state.Descriptor = next
	if next.Frozen != nil {
		// The merge will count on finding this replica frozen, even after a crash.
		m.data.FlushDurably()
	}
}

// Flush hands what has been applied to the engine, and truncates the stored log through a position. It also deletes some
// expired sessions. An idle machine frees its buffers too.
func (m *Machine) Flush(truncated raft.Position, idle bool) {
	m.state.Truncated = truncated
	written := m.data.UnflushedSessions()
	m.data.Flush()
	if m.sweepSessions(written) {
		m.data.Flush()
	}
	if idle {
		m.data.Shrink()
		m.shrinkLocks()
	}
}
