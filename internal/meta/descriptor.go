package meta

import (
	"slices"

	"github.com/shardd/shardd/api"
)

// Descriptor is a shard's replicated definition. Copies share their slices, so nobody changes those in place.
type Descriptor struct {
	ID         ShardID
	Range      Range
	Generation Generation
	Voters     []ReplicaID
	// Outgoing is the earlier set of voters during a joint conf change, which needs a majority of both sets.
	Outgoing []ReplicaID
	Learners []ReplicaID
	// Leaving is the replica that a move in progress will replace. It lets any leader finish the move.
	Leaving ReplicaID
	// Pinned says that an operator made the boundary at the shard's start, so placement never merges it away.
	Pinned bool
	// HeldUntil is set when an operator moves the shard. Until then placement moves the shard only to repair it.
	HeldUntil Revision
	// During a merge the left shard is Absorbing, and the right one Frozen: it serves nothing.
	Absorbing *Absorbing
	Frozen    *MergeAttempt
	// Next is the shard that a split made at the end of the range, or 0 if that is not recorded. Next stays with that boundary
	// through later splits and merges. It proves the split to a replica that has the entry in its log and never heard of the commit.
	Next ShardID
}

// MergeAttempt names one try at a merge, by the left shard and the generation in which that shard began the merge.
type MergeAttempt struct {
	Left       ShardID
	Generation Generation
}

// Absorbing is the left shard's record of a merge in progress.
type Absorbing struct {
	MergeAttempt
	// Right is the shard to be absorbed. It may freeze only in RightGeneration, in which its members are RightReplicas.
	Right           ShardID
	RightGeneration Generation
	RightReplicas   []ReplicaID
	// Aborted says that the merge will not happen, and the right shard is yet to be thawed.
	Aborted bool
}

// Replicas lists every member once, in order of id.
func (d Descriptor) Replicas() []ReplicaID {
	all := slices.Concat(d.Voters, d.Outgoing, d.Learners)
	slices.Sort(all)
	return slices.Compact(all)
}

// ReplicaOn finds the member on a node.
func (d Descriptor) ReplicaOn(node NodeID) (ReplicaID, bool) {
	for _, set := range [...][]ReplicaID{d.Voters, d.Outgoing, d.Learners} {
		for _, id := range set {
			if id.Node() == node {
				return id, true
			}
		}
	}
	return 0, false
}

// Removed reports whether the descriptor proves that a replica was a member once and is not now.
func (d Descriptor) Removed(id ReplicaID) bool {
	member, _ := d.ReplicaOn(id.Node())
	return member != id && d.Generation >= id.Added()
}

// Moving reports whether a change of replicas is under way.
func (d Descriptor) Moving() bool { return len(d.Learners) > 0 || len(d.Outgoing) > 0 }

// Merging reports whether the shard is either side of a merge.
func (d Descriptor) Merging() bool { return d.Absorbing != nil || d.Frozen != nil }

// Changing reports whether the shard is in the middle of a move or a merge, so that no other change can start.
func (d Descriptor) Changing() bool { return d.Moving() || d.Merging() }

// Supersedes reports whether the descriptor proves that a merge has ended another shard. Nothing but a merge takes
// a shard's first key from it.
func (d Descriptor) Supersedes(other Descriptor) bool {
	return d.ID != other.ID && d.ID != SystemShard && other.ID != SystemShard &&
		d.Generation > other.Generation && d.Range.Contains(other.Range.Start)
}

// Attests reports whether the descriptor proves that a split which would make a child was committed.
// No two splits are given the same shard id.
func (d Descriptor) Attests(child Descriptor) bool {
	return d.ID == child.ID && d.Range.Start == child.Range.Start || d.Next == child.ID && d.Range.End == child.Range.Start
}

// Outdates reports whether the descriptor proves that a split's child was never made, or has changed since.
func (d Descriptor) Outdates(child Descriptor) bool {
	cutByAnother := d.Range.End == child.Range.Start && d.Next != 0
	return d.ID != SystemShard && d.Generation >= child.Generation && !d.Attests(child) && (d.Range.Overlaps(child.Range) || cutByAnother)
}

// SameNodes reports whether two shards have their voters on the same nodes, as a merge needs.
func (d Descriptor) SameNodes(other Descriptor) bool {
	return len(d.Voters) == len(other.Voters) && !slices.ContainsFunc(d.Voters, func(id ReplicaID) bool {
		_, shared := other.ReplicaOn(id.Node())
		return !shared
	})
}

// Proto is the descriptor as it is sent and stored.
func (d Descriptor) Proto() *api.Descriptor {
	p := &api.Descriptor{
		Id:         uint64(d.ID),
		Start:      []byte(d.Range.Start),
		End:        []byte(d.Range.End),
		Generation: uint32(d.Generation),
		Voters:     Convert[uint64](d.Voters),
		Outgoing:   Convert[uint64](d.Outgoing),
		Learners:   Convert[uint64](d.Learners),
		Leaving:    uint64(d.Leaving),
		Pinned:     d.Pinned,
		HeldUntil:  int64(d.HeldUntil),
		Next:       uint64(d.Next),
	}
	if a := d.Absorbing; a != nil {
		p.Absorbing = &api.Absorbing{
			Right: uint64(a.Right), RightGeneration: uint32(a.RightGeneration), RightReplicas: Convert[uint64](a.RightReplicas),
			Attempt: uint32(a.Generation), Aborted: a.Aborted,
		}
	}
	if f := d.Frozen; f != nil {
		p.Frozen = &api.Frozen{Left: uint64(f.Left), Attempt: uint32(f.Generation)}
	}
	return p
}

// DescriptorFrom is the reverse of Descriptor.Proto.
func DescriptorFrom(p *api.Descriptor) Descriptor {
	d := Descriptor{
		ID:         ShardID(p.GetId()),
		Range:      Range{Start: string(p.GetStart()), End: string(p.GetEnd())},
		Generation: Generation(p.GetGeneration()),
		Voters:     Convert[ReplicaID](p.GetVoters()),
		Outgoing:   Convert[ReplicaID](p.GetOutgoing()),
		Learners:   Convert[ReplicaID](p.GetLearners()),
		Leaving:    ReplicaID(p.GetLeaving()),
		Pinned:     p.GetPinned(),
		HeldUntil:  Revision(p.GetHeldUntil()),
		Next:       ShardID(p.GetNext()),
	}
	if a := p.GetAbsorbing(); a != nil {
		d.Absorbing = &Absorbing{
			MergeAttempt: MergeAttempt{Left: d.ID, Generation: Generation(a.Attempt)},
			Right:        ShardID(a.Right), RightGeneration: Generation(a.RightGeneration), RightReplicas: Convert[ReplicaID](a.RightReplicas),
			Aborted: a.Aborted,
		}
	}
	if f := p.GetFrozen(); f != nil {
		d.Frozen = &MergeAttempt{Left: ShardID(f.Left), Generation: Generation(f.Attempt)}
	}
	return d
}
