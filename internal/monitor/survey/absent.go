package survey

import (
	"fmt"
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// splitByLiveness names the members that are live, and with their addresses those that are not.
func splitByLiveness(nodes []*api.NodeStatus) (live, absent nameList) {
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
	live, absent := splitByLiveness(nodes)
	return live.count <= absent.count
}

// absenceProblems are the problems that name the members which gave no answer.
func absenceProblems(nodes []*api.NodeStatus) []string {
	live, absent := splitByLiveness(nodes)
	if !cutOff(nodes) {
		return slices.Concat(absent.sentence("down"), unreachedProblems(nodes))
	}
	return slices.Concat(
		live.sentence("out of touch with at least half of the nodes, and may be cut off from a cluster that is still serving; "+
			"all this is only as seen from there, so ask another node before you act"),
		absent.sentence("down, or out of reach"), unreachedProblems(nodes))
}
