package shard

import (
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/store"
)

// Snapshots and checksums pass between nodes that may store their keys differently, so neither holds anything that
// depends on the layout. Both take the whole state except for what is named here, so a new field is carried unasked.

// Export starts a snapshot. It gives the state to offer, whose log is empty.
func (m *Machine) Export() (*wire.ReplicaState, *store.Export) {
	state := m.state
	state.Truncated = state.Applied
	offered := state.Proto()
	offered.SettlingKey = nil // It means nothing on another node, which begins its walk anew.
	return offered, m.data.Export(state.Descriptor.Range, state.GCThreshold)
}

// Received is the state with which an offered snapshot is installed. A snapshot has no index of expiries or leases.
// The receiver builds those as the child of a split does, in the walk that counts its keys. Those are all settled, so
// the sender's size holds only if its were too.
func Received(offered *wire.ReplicaState) *wire.ReplicaState {
	s := StateFrom(offered)
	if s.mayExpire() || s.MayHaveLeases() || !s.Settled() {
		s.Recount(s.mayExpire())
		s.NextExpiry = 0
	}
	return s.Proto()
}

// newChecksum begins the replica's hash for a consistency check.
func (m *Machine) newChecksum() *store.Checksum {
	// The checksum's jobs run beside the machine's, so they judge sessions by a copy of its state.
	atCheck := m.state
	readable := store.Readable{Keys: m.state.Descriptor.Range, GCThreshold: m.state.GCThreshold, Expired: atCheck.expired}
	return m.data.NewChecksum(readable, m.state.replicated().Proto())
}

// replicated is the part of the state that is alike on all replicas. It leaves out what each does in its own time, and the
// account of sizes.
func (s State) replicated() State {
	s.Truncated = s.Applied
	s.Usage = store.Usage{}
	s.history = history{}
	s.Overdue, s.NextExpiry = 0, 0
	return s
}
