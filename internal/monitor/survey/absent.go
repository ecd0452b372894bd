package survey

import (
	"fmt"
	"slices"

	"context"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/cluster/liveness"
	"github.com/shardd/shardd/internal/cluster/peer"
	"github.com/shardd/shardd/internal/meta"
)

// splitByLiveness names the members that are live and, with their addresses, those that are not. The live members that
// could not be asked are also in unreached.
func splitByLiveness(nodes []*api.NodeStatus) (live, absent, unreached nameList) {
	for _, n := range nodes {
		id := meta.NodeID(n.Id)
		switch {
		case n.Membership == api.NodeStatus_RETIRED:
		case n.Live:
			live.add(id.String())
		default:
			absent.add(fmt.Sprintf("%v (%s)", id, n.Address))
		}
		if n.Unreached {
			unreached.add(fmt.Sprintf("%v (%s)", id, n.Address))
		}
	}
	return live, absent, unreached
}

// cutOff reports whether a survey was taken among no more than half of the members. From there, the rest look the same
// whether they are down or serving behind a partition.
func cutOff(nodes []*api.NodeStatus) bool {
	live, absent, _ := splitByLiveness(nodes)
	return live.count <= absent.count
}

// absenceProblems names the members that gave no answer.
func absenceProblems(nodes []*api.NodeStatus) []string {
	live, absent, unreached := splitByLiveness(nodes)
	notAsked := unreached.sentence("alive, but could not be asked; check that names resolve, and that new connections get through")
	if !cutOff(nodes) {
		return slices.Concat(absent.sentence("down"), notAsked)
	}
	return slices.Concat(
		live.sentence("out of touch with at least half of the nodes, and may be cut off from a cluster that is still serving; "+
			"all this is only as seen from there, so ask another node before you act"),
		absent.sentence("down, or out of reach"), notAsked)
}

// A node that does not answer a survey is down only if the others do not get its heartbeats. If they do, it is live and
// unreached, and the survey knows of its shards only what the others say.

// answered reports whether a node, which may be nil, has answered the survey itself.
func answered(n *api.NodeStatus) bool { return n.GetLive() && !n.GetUnreached() }

// listenForMissing returns the nodes that were asked and gave no answer, but whose heartbeats reach a node that did
// answer.
func (s *Surveyor) listenForMissing(ctx context.Context, view *peer.View, nodes nodesByID, asked []meta.NodeID) []meta.NodeID {
	var listeners, missing []meta.NodeID
	for _, id := range asked {
		if nodes.live(id) {
			listeners = append(listeners, id)
		} else {
			missing = append(missing, id)
		}
	}
	// A listener that fails now is one more node in trouble, which is no reason to give no survey.
	heard, _ := liveness.Heard(ctx, s.pool, view, listeners, missing)
	return heard
}

// markUnreached marks as live and unreached the nodes that are heard and have still given no answer.
func (r nodesByID) markUnreached(heard []meta.NodeID) {
	for _, id := range heard {
		if n := r[id]; n != nil && !n.Live {
			n.Live = true
			n.Unreached = true
		}
	}
}

func (r nodesByID) unreached(id meta.NodeID) bool { return r[id].GetUnreached() }

func (r nodesByID) anyUnreached() bool {
	for id := range r {
		if r.unreached(id) {
			return true
		}
	}
	return false
}
