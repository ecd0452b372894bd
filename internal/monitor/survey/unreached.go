package survey

import (
	"context"
	"fmt"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/cluster/liveness"
	"github.com/shardd/shardd/internal/cluster/peer"
	"github.com/shardd/shardd/internal/meta"
)

// A node that does not answer a survey is down only if the others do not get its heartbeats. If they do, it is live and
// unreached, and the survey knows of its shards only what they say.

func answered(n *api.NodeStatus) bool { return n.GetLive() && !n.GetUnreached() }

// listenForMissing gives those that were asked, gave no answer, and are heard by one that did.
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

// markUnreached marks as live and unreached those that are heard and have still given no answer.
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

func unreachedProblems(nodes []*api.NodeStatus) []string {
	var unreached nameList
	for _, n := range nodes {
		if n.Unreached {
			unreached.add(fmt.Sprintf("%v (%s)", meta.NodeID(n.Id), n.Address))
		}
	}
	return unreached.sentence("alive, but could not be asked; check that names resolve, and that new connections get through")
}
