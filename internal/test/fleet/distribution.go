package fleet

import (
	"math"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/raft"
)

// distribution is how many of the users' shards each live node holds and leads, by zone.
type distribution [zones][]holding

type holding struct{ replicas, leaders int }

func distributionOf(machines []*machine) (c distribution) {
	for _, m := range machines {
		var h holding
		for view := range m.node.Replicas() {
			if view.Address.Shard == meta.SystemShard {
				continue
			}
			h.replicas++
			if view.Raft.Role == raft.Leader {
				h.leaders++
			}
		}
		c[zoneOf(m.id)] = append(c[zoneOf(m.id)], h)
	}
	return c
}

// lacking is the fewest replicas to create for each zone to hold every shard, and each empty node an even share.
func (c distribution) lacking(shards int) (least int) {
	for _, zone := range c {
		least += shards
		for _, h := range zone {
			least -= h.replicas
			if h.replicas == 0 {
				least += shards / len(zone)
			}
		}
	}
	return least
}

func (c distribution) unevenness(shards int) (worst float64) {
	off := func(count, among int) float64 { return math.Abs(float64(count*among)/float64(shards) - 1) }
	nodes := 0
	for _, zone := range c {
		nodes += len(zone)
	}
	for _, zone := range c {
		for _, h := range zone {
			worst = max(worst, off(h.replicas, len(zone)), off(h.leaders, nodes))
		}
	}
	return worst
}
