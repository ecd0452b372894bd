package survey

import (
	"math"
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/placement"
)

// roster is the nodes by id.
type roster map[meta.NodeID]*api.NodeStatus

func rosterOf(nodes []*api.NodeStatus) roster {
	r := roster{}
	for _, n := range nodes {
		r[meta.NodeID(n.Id)] = n
	}
	return r
}

func (r roster) live(id meta.NodeID) bool { return r[id].GetLive() }

func (r roster) down(id meta.ReplicaID) bool { return !r.live(id.Node()) }

func (r roster) hasMajority(desc meta.Descriptor) bool { return spare(desc, r.down) >= 0 }

// zones counts those that the cluster will keep.
func (r roster) zones() int {
	zones := map[string]bool{}
	for _, n := range r {
		if n.Zone != "" && n.Membership == api.NodeStatus_ACTIVE {
			zones[n.Zone] = true
		}
	}
	return len(zones)
}

func (r roster) majorityInOneZone(voters []meta.ReplicaID) bool {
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

// hasRoom judges a disk as placement does.
func hasRoom(n *api.NodeStatus, bytes int64) bool {
	return !n.Full && placement.Node{Free: n.FreeBytes - n.ReserveBytes, Capacity: n.CapacityBytes}.CanTake(bytes)
}
