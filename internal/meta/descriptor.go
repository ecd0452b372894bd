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
	// Outgoing is the earlier set of voters, while a joint change needs a majority of both.
	Outgoing []ReplicaID
	Learners []ReplicaID
	// Leaving is the replica that a move in progress will replace. It lets any leader finish the move.
	Leaving ReplicaID
	// Pinned says that an operator made the boundary at the shard's start.
	Pinned bool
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

// Proto is the descriptor as it is sent and stored.
func (d Descriptor) Proto() *api.Descriptor {
	return &api.Descriptor{
		Id:         uint64(d.ID),
		Start:      []byte(d.Range.Start),
		End:        []byte(d.Range.End),
		Generation: uint32(d.Generation),
		Voters:     Convert[uint64](d.Voters),
		Outgoing:   Convert[uint64](d.Outgoing),
		Learners:   Convert[uint64](d.Learners),
		Leaving:    uint64(d.Leaving),
		Pinned:     d.Pinned,
	}
}

// DescriptorFrom is the reverse of Descriptor.Proto.
func DescriptorFrom(p *api.Descriptor) Descriptor {
	return Descriptor{
		ID:         ShardID(p.GetId()),
		Range:      Range{Start: string(p.GetStart()), End: string(p.GetEnd())},
		Generation: Generation(p.GetGeneration()),
		Voters:     Convert[ReplicaID](p.GetVoters()),
		Outgoing:   Convert[ReplicaID](p.GetOutgoing()),
		Learners:   Convert[ReplicaID](p.GetLearners()),
		Leaving:    ReplicaID(p.GetLeaving()),
		Pinned:     p.GetPinned(),
	}
}
