package shard

import (
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/store"
)

// InitialPosition is where the log of a founded or split-off shard begins. It lies above an empty log,
// so a replica that has no data can accept no entry, only a snapshot.
var InitialPosition = raft.Position{Index: 1, Term: 1}

// State is all of a replica's applied state but its keys, dedup records and locks.
type State struct {
	Descriptor meta.Descriptor
	Applied    raft.Position
	// Truncated is the entry before the stored log.
	Truncated raft.Position
	// Revision is the last that a write was given. Nothing new can appear at or below it, except on locked keys.
	Revision meta.Revision
	// Version is that of the last upgrade entry. Entries are applied by its rules.
	Version  meta.Version
	Timeline Timeline
	// DedupThreshold is an uptime. Writes that were first sent below it are no longer remembered.
	DedupThreshold meta.Uptime
	// GCThreshold is the oldest revision that can be read.
	GCThreshold meta.Revision
	// Sealed is when a restore last began or ended here.
	Sealed meta.Revision
	// Linked is at or above the revision of every version that has a link.
	Linked meta.Revision
	// HaltedFor, unless 0, is the revision that a recovery is rolling back to. Until that is done the shard serves nobody.
	HaltedFor meta.Revision
	// ForceCommittedAfter, unless 0, is the revision after which a recovery has applied entries that may never have been
	// committed.
	ForceCommittedAfter meta.Revision
	// Ceiling is the highest revision that the revision counter may have given out. Only the system shard has one.
	Ceiling meta.Revision
	// Usage is what this replica stores.
	store.Usage
	// No lock or decision has a deadline before Overdue, and no key expires before NextExpiry. Either is 0 if there are none.
	Overdue    meta.Uptime
	NextExpiry meta.Time
	// WatchedUntil is when the replica may let go of its recent changes, or 0 if it keeps none. It is not stored.
	WatchedUntil meta.Revision
	// Absorbed is the last few shards that were merged into this one. Copies share it.
	Absorbed []meta.ShardID

	history history
	fence   leaseFence
}

// FoundingRevision is that of the keys that a cluster starts with.
const FoundingRevision meta.Revision = 1

// Founding is the state in which a founding shard starts.
func Founding(id meta.ShardID, founders []meta.NodeID) State {
	d := meta.Descriptor{ID: id, Generation: 1}
	for _, node := range founders {
		d.Voters = append(d.Voters, meta.NewReplicaID(d.Generation, node))
	}
	return State{
		Descriptor: d, Applied: InitialPosition, Truncated: InitialPosition, Revision: FoundingRevision, Version: meta.RulesVersion,
	}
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
	h := s.history
	p := &wire.ReplicaState{
		Shard:        s.Descriptor.Proto(),
		AppliedIndex: uint64(s.Applied.Index), AppliedTerm: uint64(s.Applied.Term),
		TruncatedIndex: uint64(s.Truncated.Index), TruncatedTerm: uint64(s.Truncated.Term),
		Revision: int64(s.Revision), DedupThreshold: int64(s.DedupThreshold),
		GcThreshold: int64(s.GCThreshold), Sealed: int64(s.Sealed),
		GcPassThreshold: int64(h.passThreshold),
		Overdue:         int64(s.Overdue), NextExpiry: int64(s.NextExpiry),
		Absorbed: meta.Convert[uint64](s.Absorbed), Version: uint32(s.Version),
		Linked: int64(s.Linked), HaltedFor: int64(s.HaltedFor), ForceCommittedAfter: int64(s.ForceCommittedAfter),
		Ceiling: int64(s.Ceiling), LeaseFence: s.fence.proto(),
	}
	s.Store(p)
	if s.hasStamps() {
		p.Timeline = s.Timeline.proto()
	}
	for _, period := range h.periods {
		p.Periods = append(p.Periods, &wire.Period{
			First: int64(period.first), Last: int64(period.last), Bytes: period.size.Bytes, Versions: period.size.Versions,
			Time:  moment{revision: period.last, time: period.time}.differingTime(),
			Began: moment{revision: period.first, time: period.began}.differingTime(),
		})
	}
	return p
}

// StateFrom is the reverse of State.Proto.
func StateFrom(p *wire.ReplicaState) State {
	s := State{
		Descriptor: meta.DescriptorFrom(p.Shard),
		Applied:    raft.Position{Index: raft.Index(p.AppliedIndex), Term: raft.Term(p.AppliedTerm)},
		Truncated:  raft.Position{Index: raft.Index(p.TruncatedIndex), Term: raft.Term(p.TruncatedTerm)},
		Revision:   meta.Revision(p.Revision), DedupThreshold: meta.Uptime(p.DedupThreshold),
		GCThreshold: meta.Revision(p.GcThreshold), Sealed: meta.Revision(p.Sealed),
		Usage:   store.UsageFrom(p),
		Version: meta.Version(p.Version), Timeline: timelineFrom(p.Timeline),
		Overdue: meta.Uptime(p.Overdue), NextExpiry: meta.Time(p.NextExpiry), Absorbed: meta.Convert[meta.ShardID](p.Absorbed),
		Linked: meta.Revision(p.Linked), HaltedFor: meta.Revision(p.HaltedFor), ForceCommittedAfter: meta.Revision(p.ForceCommittedAfter),
		Ceiling: meta.Revision(p.Ceiling), fence: fenceFrom(p.LeaseFence),
		history: history{passThreshold: meta.Revision(p.GcPassThreshold)},
	}
	for _, stored := range p.Periods {
		s.history.periods = append(s.history.periods, period{
			first: meta.Revision(stored.First), last: meta.Revision(stored.Last),
			size: store.Size{Bytes: stored.Bytes, Versions: stored.Versions}, time: momentFrom(stored.Last, stored.Time).time,
			began: momentFrom(stored.First, stored.Began).time,
		})
	}
	return s
}
