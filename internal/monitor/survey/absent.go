package survey

import (
	"fmt"
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// attendance names the members that are live, and with their addresses those that are not.
func attendance(nodes []*api.NodeStatus) (live, absent roll) {
	for _, n := range nodes {
		switch id := meta.NodeID(n.Id); {
		case n.Membership == api.NodeStatus_RETIRED:
		case n.Live:
			live.add(id.String())
		default:
			absent.add(fmt.Sprintf("%v (%s)", id, n.Address))
		}
	}
	return live, absent
}

// cutOff reports whether a survey was taken among no more than half of the members. From there, the rest look the same
// whether they are down or serving behind a partition.
func cutOff(nodes []*api.NodeStatus) bool {
	live, absent := attendance(nodes)
	return live.count <= absent.count
}

// absences are the problems that name the members which gave no answer.
func absences(nodes []*api.NodeStatus) []string {
	live, absent := attendance(nodes)
	if !cutOff(nodes) {
		return slices.Concat(absent.says("down"), unreachedProblems(nodes))
	}
	return slices.Concat(
		live.says("out of touch with at least half of the nodes, and may be cut off from a cluster that is still serving; "+
			"all this is only as seen from there, so ask another node before you act"),
		absent.says("down, or out of reach"), unreachedProblems(nodes))
}
