package sim

import (
	"cmp"
	"slices"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/raft"
)

// checkPlacement wants a balancing cluster that has come to rest to have left no obvious improvement undone.
func checkPlacement(c *cluster, h *history) {
	var shards []storedReplica
	for view := range c.views() {
		if view.Raft.Role == raft.Leader && view.Address.Shard != meta.SystemShard {
			shards = append(shards, readStoredReplica(c.machine(view.Address.Replica.Node()).disk, view.Address))
		}
	}
	slices.SortFunc(shards, func(a, b storedReplica) int { return cmp.Compare(a.descriptor.Range.Start, b.descriptor.Range.Start) })
	limit := c.scenario.Settings.ShardBytes
	// An operator's moves and transfers hold shards where they are, and so may a lack of room.
	unhindered := !h.held && c.scenario.SmallDisks == 0
	for i, s := range shards {
		// A shard that was found to hold a single key may grow by a quarter before it is looked at again.
		if s.Bytes > limit && s.Bytes > s.largestKey+s.largestKey/4+1 {
			failf("%v has %d bytes, at most %d under one key, and was not split", s, s.Bytes, s.largestKey)
		}
		if !unhindered {
			continue
		}
		checkSpread(c, s.descriptor)
		if i > 0 && !s.descriptor.Pinned && shards[i-1].Bytes+s.Bytes < limit/4 && shards[i-1].descriptor.SameNodes(s.descriptor) {
			failf("%v and %v are small, idle and on the same nodes, and were not merged", shards[i-1], s)
		}
	}
}

func checkSpread(c *cluster, d meta.Descriptor) {
	inZone, most := map[string]int{}, 0
	for _, id := range d.Voters {
		zone := c.machine(id.Node()).zone
		inZone[zone]++
		most = max(most, inZone[zone])
	}
	for _, m := range c.staying() {
		if _, holds := d.ReplicaOn(m.id); !holds && inZone[m.zone]+1 < most {
			failf("%s has %d replicas in one zone, and could have one on %v", describeDescriptor(d), most, m.id)
		}
	}
}
