package recovery

import (
	"cmp"
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// assignment is the keys for which one replica has the best data that is left.
type assignment struct {
	// survivor is nil for keys that no replica has.
	survivor *replica
	keys     []meta.Range
	// system says that the keys are the system shard's.
	system bool
	// lostQuorum says that the survivor's shard is lost. Otherwise the survivor may be an outdated replica of an available one.
	lostQuorum bool
	// firstOfShard says that no better replica of the survivor's shard has been assigned any keys.
	firstOfShard bool
}

// losses describes the assignment for the operator.
func (a assignment) losses() (losses []*api.Loss) {
	for _, keys := range a.keys {
		loss := &api.Loss{Keys: keys.Proto()}
		if r := a.survivor; r != nil {
			loss = &api.Loss{Keys: loss.Keys, Shard: r.Shard, Survivor: uint32(r.node()), Revision: r.Revision}
		} else if a.system {
			loss.Shard = uint64(meta.SystemShard)
		}
		losses = append(losses, loss)
	}
	return losses
}

// lostSystemShard gives the system shard's assignment if that shard is lost, and otherwise none.
func (inv *Inventory) lostSystemShard() []assignment {
	if inv.electable[meta.SystemShard] {
		return nil
	}
	return []assignment{{survivor: inv.longest[meta.SystemShard], keys: []meta.Range{{}}, system: true, lostQuorum: true}}
}

// assignKeys divides the users' keys. Each available shard keeps its own, and is listed in inv.available with its newest
// replica. Every other key goes to the replica that had it last, which may be one that missed a split or its own removal.
// Those replicas are listed in inv.lost, even if they get no keys, followed by the ranges that no replica has.
func (inv *Inventory) assignKeys() {
	newest := map[meta.ShardID]*replica{}
	for _, r := range inv.replicas {
		if known := newest[r.shard.ID]; known == nil || r.shard.Generation > known.shard.Generation {
			newest[r.shard.ID] = r
		}
	}
	serves := func(r *replica) bool { return inv.electable[r.shard.ID] && newest[r.shard.ID] == r }
	unassigned := new(meta.RangeMap[meta.Range])
	unassigned.Set(meta.Range{})
	var candidates []*replica
	for _, r := range inv.replicas {
		switch {
		case r.shard.ID == meta.SystemShard:
		case serves(r) && r.shard.Frozen == nil:
			inv.available = append(inv.available, assignment{survivor: r, keys: takeFrom(unassigned, r.shard.Range)})
		// A frozen shard may have a leader though it has been absorbed, so it has to compete for its keys.
		case serves(r), !inv.electable[r.shard.ID], newest[r.shard.ID].shard.Removed(r.id()):
			candidates = append(candidates, r)
		}
	}
	// Once it is applied to its end, the longest log of a shard will have got as far as any other replica.
	generation := func(r *replica) meta.Generation {
		if inv.longest[r.shard.ID] == r {
			return newest[r.shard.ID].shard.Generation
		}
		return r.shard.Generation
	}
	slices.SortStableFunc(candidates, func(a, b *replica) int {
		return cmp.Or(cmp.Compare(generation(b), generation(a)), compareLogs(b, a))
	})
	hasKeys := map[meta.ShardID]bool{}
	for _, r := range candidates {
		id, keys := r.shard.ID, takeFrom(unassigned, r.shard.Range)
		if serves(r) {
			inv.available = append(inv.available, assignment{survivor: r, keys: keys})
		} else {
			inv.lost = append(inv.lost, assignment{survivor: r, keys: keys, lostQuorum: !inv.electable[id], firstOfShard: !hasKeys[id]})
			hasKeys[id] = hasKeys[id] || len(keys) > 0
		}
	}
	for _, keys := range takeFrom(unassigned, meta.Range{}) {
		inv.lost = append(inv.lost, assignment{keys: []meta.Range{keys}})
	}
}

// takeFrom removes the wanted keys from those that are still unassigned, and returns in order the parts that were there.
func takeFrom(unassigned *meta.RangeMap[meta.Range], wanted meta.Range) (taken []meta.Range) {
	for _, keys := range unassigned.Overlapping(wanted) {
		unassigned.Delete(keys.Start)
		for _, rest := range []meta.Range{keys.Past(wanted, true), keys.Past(wanted, false)} {
			if !rest.Empty() {
				unassigned.Set(rest)
			}
		}
		taken = append(taken, keys.Intersect(wanted))
	}
	return taken
}
