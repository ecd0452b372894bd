package survey

import (
	"math"
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/placement"
)

// nodesByID is the nodes by id.
type nodesByID map[meta.NodeID]*api.NodeStatus

func indexNodes(nodes []*api.NodeStatus) nodesByID {
	r := nodesByID{}
	for _, n := range nodes {
		r[meta.NodeID(n.Id)] = n
	}
	return r
}

func (r nodesByID) live(id meta.NodeID) bool { return r[id].GetLive() }

func (r nodesByID) down(id meta.ReplicaID) bool { return !r.live(id.Node()) }

func (r nodesByID) hasMajority(desc meta.Descriptor) bool { return spare(desc, r.down) >= 0 }

// unfit picks a shard's replicas that cannot be counted on for a majority.
func (r nodesByID) unfit(shard *api.ShardStatus) func(meta.ReplicaID) bool {
	return func(id meta.ReplicaID) bool {
		return r.down(id) || on(shard.AwaitingSnapshot)(id) || on(shard.InDoubt)(id) || on(shard.Stopped)(id)
	}
}

// margin is how many more voters a shard can lose, and negative if it has no working majority.
// Broken links are looked for only if severed says that there are any.
func (r nodesByID) margin(shard *api.ShardStatus, desc meta.Descriptor, severed bool) int {
	var estranged []meta.ReplicaID
	if severed {
		estranged = r.disconnected(desc)
	}
	unfit := r.unfit(shard)
	return spare(desc, func(id meta.ReplicaID) bool { return unfit(id) || slices.Contains(estranged, id) })
}

// zones counts those that the cluster will keep.
func (r nodesByID) zones() int {
	zones := map[string]bool{}
	for _, n := range r {
		if n.Zone != "" && n.Membership == api.NodeStatus_ACTIVE {
			zones[n.Zone] = true
		}
	}
	return len(zones)
}

func (r nodesByID) majorityInOneZone(voters []meta.ReplicaID) bool {
	zone := func(id meta.ReplicaID) string { return r[id.Node()].GetZone() }
	return len(voters) > 1 && slices.ContainsFunc(voters, func(a meta.ReplicaID) bool {
		return zone(a) != "" && count(voters, func(b meta.ReplicaID) bool { return zone(b) == zone(a) }) >= majority(voters)
	})
}

// spare is how many voters a shard has beyond a majority, without the lost; in a joint change, in its poorer half.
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

// lacksTarget reports whether a shard has nowhere to put another replica: no taker has room for it and no vote in it yet.
func lacksTarget(shard *api.ShardStatus, desc meta.Descriptor, takers []*api.NodeStatus) bool {
	return !slices.ContainsFunc(takers, func(n *api.NodeStatus) bool {
		replica, held := desc.ReplicaOn(meta.NodeID(n.Id))
		return slices.Contains(desc.Learners, replica) || !held && hasRoom(n, shard.Bytes)
	})
}

// hasRoom judges a disk as placement does.
func hasRoom(n *api.NodeStatus, bytes int64) bool {
	return !n.Full && placement.Node{Free: n.FreeBytes - n.ReserveBytes, Capacity: n.CapacityBytes}.CanTake(bytes)
}
