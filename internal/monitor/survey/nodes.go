package survey

import (
	"math"
	"slices"

	"cmp"
	"fmt"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/placement"
)

// nodesByID indexes the nodes of a survey.
type nodesByID map[meta.NodeID]*api.NodeStatus

func indexNodes(nodes []*api.NodeStatus) nodesByID {
	r := nodesByID{}
	for _, n := range nodes {
		r[meta.NodeID(n.Id)] = n
	}
	return r
}

func (r nodesByID) live(id meta.NodeID) bool { return r[id].GetLive() }

// down reports whether a replica's node is not live.
func (r nodesByID) down(id meta.ReplicaID) bool { return !r.live(id.Node()) }

// hasMajority reports whether a majority of a shard's voters are on live nodes.
func (r nodesByID) hasMajority(desc meta.Descriptor) bool { return spare(desc, r.down) >= 0 }

// unfit gives a predicate for a shard's replicas that cannot be counted on for a majority.
func (r nodesByID) unfit(shard *api.ShardStatus) func(meta.ReplicaID) bool {
	return func(id meta.ReplicaID) bool {
		return r.down(id) || on(shard.AwaitingSnapshot)(id) || on(shard.InDoubt)(id) || on(shard.Stopped)(id)
	}
}

// margin is how many more voters a shard can lose, and negative if it has no working majority. Broken links are looked
// for only if the caller knows of some.
func (r nodesByID) margin(shard *api.ShardStatus, desc meta.Descriptor, anyLinkBroken bool) int {
	var disconnected []meta.ReplicaID
	if anyLinkBroken {
		disconnected = r.disconnected(desc)
	}
	unfit := r.unfit(shard)
	return spare(desc, func(id meta.ReplicaID) bool { return unfit(id) || slices.Contains(disconnected, id) })
}

// zones counts the zones that have an active node.
func (r nodesByID) zones() int {
	zones := map[string]bool{}
	for _, n := range r {
		if n.Zone != "" && n.Membership == api.NodeStatus_ACTIVE {
			zones[n.Zone] = true
		}
	}
	return len(zones)
}

// majorityInOneZone reports whether the loss of one zone would take a majority of several voters.
func (r nodesByID) majorityInOneZone(voters []meta.ReplicaID) bool {
	zone := func(id meta.ReplicaID) string { return r[id.Node()].GetZone() }
	return len(voters) > 1 && slices.ContainsFunc(voters, func(a meta.ReplicaID) bool {
		return zone(a) != "" && count(voters, func(b meta.ReplicaID) bool { return zone(b) == zone(a) }) >= majority(voters)
	})
}

// spare is how many voters a shard has beyond a majority, without those that are lost. In a joint configuration it is the
// lesser figure of the two halves.
func spare(desc meta.Descriptor, lost func(meta.ReplicaID) bool) int {
	least := math.MaxInt
	for _, voters := range [...][]meta.ReplicaID{desc.Voters, desc.Outgoing} {
		if len(voters) > 0 {
			least = min(least, len(voters)-count(voters, lost)-majority(voters))
		}
	}
	return least
}

func majority(voters []meta.ReplicaID) int { return len(voters)/2 + 1 }

func count(ids []meta.ReplicaID, matches func(meta.ReplicaID) bool) (n int) {
	for _, id := range ids {
		if matches(id) {
			n++
		}
	}
	return n
}

// moveTargets picks the nodes that may be given replicas.
func moveTargets(nodes []*api.NodeStatus) []*api.NodeStatus {
	return slices.DeleteFunc(slices.Clone(nodes), func(n *api.NodeStatus) bool { return !n.Live || n.Membership != api.NodeStatus_ACTIVE })
}

// lacksTarget reports whether a shard has nowhere to put another replica: no target has a learner of it, or room and no
// replica.
func lacksTarget(shard *api.ShardStatus, desc meta.Descriptor, targets []*api.NodeStatus) bool {
	return !slices.ContainsFunc(targets, func(n *api.NodeStatus) bool {
		replica, held := desc.ReplicaOn(meta.NodeID(n.Id))
		return slices.Contains(desc.Learners, replica) || !held && hasRoom(n, shard.Bytes)
	})
}

// hasRoom reports whether a node's disk can take so many more bytes, by placement's rule.
func hasRoom(n *api.NodeStatus, bytes int64) bool {
	return !n.Full && placement.Node{Free: n.FreeBytes - n.ReserveBytes, Capacity: n.CapacityBytes}.CanTake(bytes)
}

// linkBroken reports whether two nodes both answer the survey, and one of them does not hear the other.
func (r nodesByID) linkBroken(a, b meta.NodeID) bool {
	return r.live(a) && r.live(b) && (slices.Contains(r[a].Unheard, uint32(b)) || slices.Contains(r[b].Unheard, uint32(a)))
}

// brokenLinks names each pair of nodes whose link is broken, in the order of the nodes.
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

// disconnected picks voters to count as lost, so that the rest all hear each other. Those with the most broken links go
// first.
func (r nodesByID) disconnected(desc meta.Descriptor) (lost []meta.ReplicaID) {
	rest := slices.Compact(slices.Sorted(slices.Values(slices.Concat(desc.Voters, desc.Outgoing))))
	broken := func(a meta.ReplicaID) int {
		return count(rest, func(b meta.ReplicaID) bool { return r.linkBroken(a.Node(), b.Node()) })
	}
	for slices.ContainsFunc(rest, func(id meta.ReplicaID) bool { return broken(id) > 0 }) {
		worst := slices.MaxFunc(rest, func(a, b meta.ReplicaID) int { return cmp.Compare(broken(a), broken(b)) })
		lost = append(lost, worst)
		rest = slices.DeleteFunc(rest, func(id meta.ReplicaID) bool { return id == worst })
	}
	return lost
}
