package store

import (
	"bytes"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

// Usage is the account of what a replica stores, and of the upkeep that it needs. It is part of the applied state, and the
// replica's ReplicaData keeps it up to date. It differs between replicas, as each does its upkeep in its own time.
type Usage struct {
	// Size is that of the slots, less any that the replica is still Counting. Once they are settled, those are its live keys.
	Size Size
	// blind measures the writes since the last settling began that may have left a slot to remove.
	blind Size
	// spared is the slots that the last settling had no budget to copy. Store adds them to the blind writes.
	// firstSparedAt is the GC threshold from which the first of them can be dropped.
	spared        Size
	firstSparedAt meta.Revision
	walk          settling
	history       historySummary
	// leased says that a key has been put into the index of leases since the last recount began.
	leased bool
	// backdated says that a large value may lie in a slot that is not named by its revision.
	backdated bool
}

// settling is the progress of a walk that settles the slots.
type settling struct {
	running bool
	// from is the prefix of the next key, or empty at the start.
	from []byte
	// counts says that Size lacks the slots from there on, and indexes that the indexes of expiries and leases may lack them too.
	counts, indexes bool
}

// historySummary describes a replica's segments. Its revisions are 0 if there are none.
type historySummary struct {
	bytes  int64
	oldest meta.Revision
	// dueAt is the GC threshold from which a segment is worth dropping or trimming.
	dueAt   meta.Revision
	crowded bool
}

// Store writes the usage into a state.
func (u Usage) Store(p *wire.ReplicaState) {
	p.Format = FormatVersion
	p.Bytes, p.Versions = u.Size.Bytes, u.Size.Versions
	unsettled := u.blind.Plus(u.spared)
	p.BlindBytes, p.BlindVersions = unsettled.Bytes, unsettled.Versions
	p.Settling, p.SettlingKey = u.walk.running, u.walk.from
	p.Counting, p.Unindexed = u.walk.counts, u.walk.indexes
	p.HistoryBytes = u.history.bytes
	p.Leased, p.Backdated = u.leased, u.backdated
}

// UsageFrom is the reverse of Usage.Store.
func UsageFrom(p *wire.ReplicaState) Usage {
	return Usage{
		Size:    Size{Bytes: p.Bytes, Versions: p.Versions},
		blind:   Size{Bytes: p.BlindBytes, Versions: p.BlindVersions},
		walk:    settling{running: p.Settling, from: bytes.Clone(p.SettlingKey), counts: p.Counting, indexes: p.Unindexed},
		history: historySummary{bytes: p.HistoryBytes},
		leased:  p.Leased, backdated: p.Backdated,
	}
}

// Empty reports whether the replica stores no version at all.
func (u Usage) Empty() bool {
	return u.Size.Versions == 0 && u.history.bytes == 0 && u.blind.Versions == 0 && !u.walk.counts
}

// StoredHistoryBytes is the size of the replica's history, including any that MVCC GC has yet to drop.
func (u Usage) StoredHistoryBytes() int64 { return u.history.bytes }

// Counting reports whether Size is still too low after a split.
func (u Usage) Counting() bool { return u.walk.counts }

// Indexing reports whether the indexes of expiries and leases may still lack some keys.
func (u Usage) Indexing() bool { return u.walk.indexes }

// MayHaveLeases reports whether any key may have a lease.
func (u Usage) MayHaveLeases() bool { return u.leased || u.walk.indexes }

// Settling reports whether a walk that settles the slots has begun and not ended.
func (u Usage) Settling() bool { return u.walk.running }

// Settled reports whether each key has one slot and each slot a live key, so that Size is just that of the live keys.
func (u Usage) Settled() bool {
	return !u.walk.running && u.blind.Versions == 0 && u.spared.Versions == 0
}

// Spared measures the replaced versions that settling has left in their slots, for lack of room to copy them.
func (u Usage) Spared() Size { return u.spared }

// Settleable measures the slots that a new walk might remove at a GC threshold.
func (u Usage) Settleable(threshold meta.Revision) Size {
	if threshold < u.firstSparedAt {
		return u.blind
	}
	return u.blind.Plus(u.spared)
}

// HistoryDue reports whether CollectHistory has work that is worth doing at a GC threshold.
func (u Usage) HistoryDue(threshold meta.Revision) bool {
	return u.history.crowded || u.history.dueAt != 0 && u.history.dueAt <= threshold
}

// HasHistoryThrough reports whether any entry of the history is at or below a revision.
func (u Usage) HasHistoryThrough(revision meta.Revision) bool {
	return u.history.oldest != 0 && u.history.oldest <= revision
}

// BeginSettling starts the walk anew, unless all is settled. A recount is left to go on.
func (u *Usage) BeginSettling() {
	if !u.Settled() && !u.walk.counts {
		u.blind, u.spared = Size{}, Size{}
		u.walk = settling{running: true}
	}
}

// Recount leaves all the slots to a walk that counts them as it settles them, and indexes them if asked to or if any
// may have a lease.
func (u *Usage) Recount(index bool) {
	u.Size, u.blind, u.spared = Size{}, Size{}, Size{}
	u.walk = settling{running: true, counts: true, indexes: index || u.MayHaveLeases()}
	u.leased = false
}

// Absorb takes in the usage of the replica to the right, whose expiries need indexing if it says so.
func (u *Usage) Absorb(right Usage, index bool) {
	u.Size = u.Size.Plus(right.Size)
	u.blind = u.blind.Plus(u.spared).Plus(right.blind).Plus(right.spared)
	u.spared = Size{}
	u.backdated = u.backdated || right.backdated
	index = index || right.MayHaveLeases()
	switch {
	case u.walk.counts || right.walk.counts || index:
		u.Recount(index)
	case right.walk.running:
		u.walk.running = true // Wherever the walk is here, it has all the other's keys ahead of it.
	}
}

// mayBeRevised reports whether a stored value of this length may have another revision than its slot's.
func (u *Usage) mayBeRevised(length int) bool { return length <= maxReusedSlotBytes || u.backdated }

// count adds to the size what a key's slots have gained, unless a recount has yet to meet that key.
func (u *Usage) count(prefix []byte, gain Size) {
	if !u.walk.counts || bytes.Compare(prefix, u.walk.from) < 0 {
		u.Size = u.Size.Plus(gain)
	}
}

// spare notes a slot that settling has left under another, which replaced it at a revision.
func (u *Usage) spare(slot Size, replacedAt meta.Revision) {
	if u.spared.Versions == 0 || replacedAt < u.firstSparedAt {
		u.firstSparedAt = replacedAt
	}
	u.spared = u.spared.Plus(slot)
	if u.walk.counts {
		u.Size = u.Size.Plus(slot)
	}
}
