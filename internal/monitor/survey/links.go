package survey

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// linkBroken reports whether two nodes both answer the survey, and one of them does not hear the other.
func (r nodesByID) linkBroken(a, b meta.NodeID) bool {
	return r.live(a) && r.live(b) && (slices.Contains(r[a].Unheard, uint32(b)) || slices.Contains(r[b].Unheard, uint32(a)))
}

// brokenLinks names each once, in the order of the nodes.
func brokenLinks(nodes []*api.NodeStatus) (links nameList) {
	known := indexNodes(nodes)
	for i, first := range nodes {
		for _, second := range nodes[i+1:] {
			if a, b := meta.NodeID(first.Id), meta.NodeID(second.Id); known.linkBroken(a, b) {
				links.add(fmt.Sprintf("the link between %v and %v", a, b))
			}
		}
	}
	return links
}

// disconnected picks voters to count as lost, so that the rest all hear each other. The worst connected go first.
func (r nodesByID) disconnected(desc meta.Descriptor) (lost []meta.ReplicaID) {
	rest := slices.Compact(slices.Sorted(slices.Values(slices.Concat(desc.Voters, desc.Outgoing))))
	broken := func(a meta.ReplicaID) int {
		return count(rest, func(b meta.ReplicaID) bool { return r.linkBroken(a.Node(), b.Node()) })
	}
	for slices.ContainsFunc(rest, func(id meta.ReplicaID) bool { return broken(id) > 0 }) {
		worst := slices.MaxFunc(rest, func(a, b meta.ReplicaID) int { return cmp.Compare(broken(a), broken(b)) })
		lost, rest = append(lost, worst), slices.DeleteFunc(rest, func(id meta.ReplicaID) bool { return id == worst })
	}
	return lost
}
