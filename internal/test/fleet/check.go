package fleet

import (
	"fmt"
	"slices"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/shard"
	"github.com/shardd/shardd/store"
)

// check holds a cluster at rest against the layout, whose shards cover every key once and neither split nor merge.
func check(machines []*machine, l layout) error {
	groups := make(map[meta.ShardID][]node.ReplicaView, len(l)+1)
	for _, m := range machines {
		views := slices.Collect(m.node.Replicas())
		if err := checkDisk(m.store, views, l); err != nil {
			return fmt.Errorf("%v: %w", m.id, err)
		}
		for _, view := range views {
			groups[view.Address.Shard] = append(groups[view.Address.Shard], view)
		}
	}
	if err := checkGroup(groups[meta.SystemShard], meta.Range{}); err != nil {
		return fmt.Errorf("the system shard: %w", err)
	}
	for i := range l {
		id := meta.FirstShard + meta.ShardID(i)
		if err := checkGroup(groups[id], l.keys(i)); err != nil {
			return fmt.Errorf("shard %d: %w: %+v", id, err, groups[id])
		}
	}
	return nil
}

// checkGroup is given every live replica of a shard, so an orphan is one too many.
func checkGroup(views []node.ReplicaView, keys meta.Range) error {
	var held []meta.ReplicaID
	var inZone [zones]int
	for _, view := range views {
		held = append(held, view.Address.Replica)
		inZone[zoneOf(view.Address.Replica.Node())]++
	}
	if inZone != [zones]int{1, 1, 1} {
		return fmt.Errorf("the zones hold %v replicas", inZone)
	}
	slices.Sort(held)
	leader := slices.IndexFunc(views, func(view node.ReplicaView) bool { return view.Raft.Role == raft.Leader })
	if leader < 0 {
		return fmt.Errorf("none of %v leads", held)
	}
	for _, view := range views {
		switch d, lead := view.Descriptor, views[leader].Raft; {
		case d.Range != keys:
			return fmt.Errorf("%v owns %v in place of %v", view.Address.Replica, d.Range, keys)
		case d.Changing() || !slices.Equal(d.Replicas(), held):
			return fmt.Errorf("%v has %+v, and the replicas are %v", view.Address.Replica, d, held)
		case !view.Quiesced || view.Raft.Leader != lead.ID || view.Raft.Applied != lead.Last.Index:
			return fmt.Errorf("%v is not at rest behind its leader", view.Address.Replica)
		}
	}
	return nil
}

// checkDisk wants the records and the keys of the node's replicas, and nothing of those that it has given up.
func checkDisk(st *store.Store, views []node.ReplicaView, l layout) error {
	var stored []store.Address
	for replica := range st.Replicas() {
		stored = append(stored, replica.Address)
	}
	if !slices.EqualFunc(stored, views, func(a store.Address, view node.ReplicaView) bool { return a == view.Address }) {
		return fmt.Errorf("the %d replicas on its disk are not the %d that it runs", len(stored), len(views))
	}
	valueBytes := storedKeys(st)
	for _, view := range views {
		if view.Address.Shard == meta.SystemShard {
			continue
		}
		i := int(view.Address.Shard - meta.FirstShard)
		if i >= len(l) || valueBytes[keyAt(i)] != l[i].valueBytes {
			return fmt.Errorf("shard %d lacks the value of %s", view.Address.Shard, keyAt(i))
		}
		delete(valueBytes, keyAt(i))
	}
	if len(valueBytes) > 0 {
		return fmt.Errorf("its disk holds %d keys that no replica there owns", len(valueBytes))
	}
	return nil
}

// storedKeys reads all the users' keys on a disk, as a shard that owned them all would, and gives their values' lengths.
func storedKeys(st *store.Store) map[string]int {
	everything := st.OpenReplicaData(store.Address{Shard: meta.FirstShard}, shard.Founding(meta.FirstShard, nil).Proto(), &store.Usage{})
	valueBytes := make(map[string]int)
	for v := range everything.Scan(&meta.Range{}, meta.Newest, false) {
		valueBytes[string(v.Key)] = len(v.Value)
	}
	return valueBytes
}
