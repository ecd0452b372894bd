package shard

import (
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/store"
)

// Snapshots and digests pass between nodes that may store their keys differently, so neither holds anything that
// depends on the layout. Both take the whole state except for what is named here, so a new field is carried unasked.

// Export starts a snapshot. It gives the state to offer, whose log is empty.
func (m *Machine) Export() (*wire.ReplicaState, *store.Export) {
	m.flush()
	state := m.state
	state.Truncated = state.Applied
	// A walk's place is a stored key, so the receiver begins its walks anew.
	state.history.restart(state.Size)
	state.uncounted.from = nil
	return state.Proto(), m.table.Export(state.Descriptor.Range)
}

// Received is the state with which an offered snapshot is installed. A snapshot has no index of expiries.
// The receiver builds one as the child of a split does, in the walk that counts its versions.
func Received(offered *wire.ReplicaState) *wire.ReplicaState {
	s := StateFrom(offered)
	if s.mayExpire() || s.needsRecount() {
		s.forgetSize(s.mayExpire())
		s.NextExpiry = 0
	}
	return s.Proto()
}

func (m *Machine) digest() *store.Checksum {
	m.flush()
	// The digest's jobs run beside the machine's, so they judge retry records by a copy of its state.
	atCheck := &Machine{state: m.state}
	readable := store.Readable{Keys: m.state.Descriptor.Range, GCThreshold: m.state.GCThreshold, Expired: atCheck.expired}
	return m.table.NewChecksum(readable, m.state.replicated().Proto())
}

// replicated leaves out what each replica does in its own time, and its account of sizes.
func (s State) replicated() State {
	s.Truncated = s.Applied
	s.Size, s.uncounted, s.history = store.Size{}, uncounted{}, history{}
	s.Overdue, s.NextExpiry = 0, 0
	return s
}
