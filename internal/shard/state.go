package shard

import (
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
)

// Origin is where the log of a founded or split-off shard begins. It lies above an empty log,
// so a replica that has no data can accept no entry, only a snapshot.
var Origin = raft.Position{Index: 1, Term: 1}

// State is all of a replica's applied state but its keys and retry records.
type State struct {
	Descriptor meta.Descriptor
	Applied    raft.Position
	// Cut is the entry before the stored log.
	Cut raft.Position
	// Revision is the last that a write was given. Nothing new can appear at or below it.
	Revision meta.Revision
	// Floor is the time of birth below which writes are no longer remembered.
	Floor meta.Revision
	// Bytes is the size of the stored versions, less any that Recount has yet to reach.
	Bytes     int64
	uncounted uncounted
}

// Founding is the state in which a founding shard starts.
func Founding(id meta.ShardID, founders []meta.NodeID) State {
	d := meta.Descriptor{ID: id, Generation: 1}
	for _, node := range founders {
		d.Voters = append(d.Voters, meta.NewReplicaID(d.Generation, node))
	}
	return State{Descriptor: d, Applied: Origin, Cut: Origin, Revision: 1}
}

// Members is a descriptor's replicas as Raft sees them.
func Members(d meta.Descriptor) raft.Membership {
	return raft.Membership{
		Voters:   meta.Convert[raft.ID](d.Voters),
		Outgoing: meta.Convert[raft.ID](d.Outgoing),
		Learners: meta.Convert[raft.ID](d.Learners),
	}
}

// Proto is the state as it is stored.
func (s State) Proto() *wire.ReplicaState {
	return &wire.ReplicaState{
		Shard:        s.Descriptor.Proto(),
		AppliedIndex: uint64(s.Applied.Index), AppliedTerm: uint64(s.Applied.Term),
		CutIndex: uint64(s.Cut.Index), CutTerm: uint64(s.Cut.Term),
		Revision: int64(s.Revision), Floor: int64(s.Floor), Bytes: s.Bytes,
		UncountedRevision: int64(s.uncounted.revision), UncountedKey: s.uncounted.from,
	}
}

// StateFrom is the reverse of State.Proto.
func StateFrom(p *wire.ReplicaState) State {
	return State{
		Descriptor: meta.DescriptorFrom(p.Shard),
		Applied:    raft.Position{Index: raft.Index(p.AppliedIndex), Term: raft.Term(p.AppliedTerm)},
		Cut:        raft.Position{Index: raft.Index(p.CutIndex), Term: raft.Term(p.CutTerm)},
		Revision:   meta.Revision(p.Revision), Floor: meta.Revision(p.Floor), Bytes: p.Bytes,
		uncounted: uncounted{revision: meta.Revision(p.UncountedRevision), from: append([]byte(nil), p.UncountedKey...)},
	}
}
