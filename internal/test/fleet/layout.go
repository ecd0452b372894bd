package fleet

import (
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/shard"
	"github.com/shardd/shardd/store"
)

// Each shard holds one key, with a value of up to maxValueBytes. That is small beside shardBytes,
// so a node takes part in as many moves at once as placement ever allows.
const (
	shardBytes    = 4096
	maxValueBytes = 240
)

// founders hold the system shard and the first of the users', and are in different zones.
var founders = []meta.NodeID{1, 2, 3}

// layout is the users' shards at the start, in order of key and of id. Their boundaries are pinned, so none merges.
type layout []seedShard

type seedShard struct {
	nodes      []meta.NodeID
	valueBytes int
}

// drawLayout deals each zone's nodes out evenly and at random. That makes as many pairs of nodes share a shard as
// can, which is the worst case for heartbeats.
func drawLayout(cfg Config, random *rand.Rand) layout {
	l := make(layout, cfg.Shards)
	for i := range l {
		l[i].valueBytes = 1 + random.IntN(maxValueBytes)
	}
	for _, first := range founders {
		l[0].nodes = append(l[0].nodes, first)
		for dealt, i := range random.Perm(len(l) - 1) {
			l[i+1].nodes = append(l[i+1].nodes, first+meta.NodeID((dealt+1)*zones%cfg.Nodes))
		}
	}
	return l
}

func keyAt(i int) string { return fmt.Sprintf("k%08d", i) }

func (l layout) keys(i int) (keys meta.Range) {
	if i > 0 {
		keys.Start = keyAt(i)
	}
	if i < len(l)-1 {
		keys.End = keyAt(i + 1)
	}
	return keys
}

// write replaces the founders' one shard of users' keys with the layout's.
func (l layout) write(machines []*machine) {
	journals := make([]*store.Journal, len(machines))
	for i, m := range machines {
		journals[i] = m.store.NewJournal()
	}
	for i, s := range l {
		state := shard.Founding(meta.FirstShard+meta.ShardID(i), slices.Sorted(slices.Values(s.nodes)))
		version := store.Version{Key: []byte(keyAt(i)), Value: make([]byte, s.valueBytes), Revision: state.Revision}
		state.Descriptor.Range = l.keys(i)
		state.Descriptor.Pinned = i > 0
		state.Size = version.Size()
		for _, id := range state.Descriptor.Voters {
			journals[id.Node()-1].PutFounding(store.Address{Shard: state.Descriptor.ID, Replica: id}, state.Proto(), version)
		}
	}
	for _, journal := range journals {
		journal.Take().Commit(true)
	}
}
