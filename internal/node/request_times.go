package node

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/shard"
)

// A request names revisions and births. A leader takes it only if its own clock can stand behind those.

// clockAdmits reports whether it can, and if so has moved the clock past the revisions that the sender has observed.
// The revision of a read may be any that a user has named, so it moves no clock: a clock that was pushed ahead of the
// others would stamp its writes above later ones elsewhere.
func (n *Node) clockAdmits(req *request) bool {
	return !n.awaitsClocks() && n.clock.observe(req.observed) &&
		readsAt(req.Request) <= n.clock.now
}

// readsAt is the revision that the leader's clock must have reached for a read, or 0.
func readsAt(request *api.Request) meta.Revision {
	return max(revisionOf(request), meta.Revision(request.GetPoll().GetAfter()))
}

// nears reports whether a revision is ahead of the clock, but close enough to wait for.
func (c *clock) nears(revision meta.Revision) bool {
	return c.now < revision && revision <= c.now.Add(observedLead)
}

// refuseForClock says why clockAdmits did not.
func (n *Node) refuseForClock(r *replica, req *request) {
	named := max(req.observed, readsAt(req.Request))
	switch now := n.clock.now; {
	case named <= now.Add(observedLead):
		n.refuse(req, r, api.Refusal_BUSY, "") // The clock is ahead of the wall as it is, and will soon be there.
	case !n.heardClusterSince(req.arrived) && named < now.Add(absurdLead):
		reply := n.refusal(req, r, api.Refusal_BUSY, fmt.Sprintf(
			"revision %d is far ahead of %v's time, %d, and may come from a node that it cannot hear", named, n.id, now))
		reply.Refusal.FarAhead = true
		n.answer(req, reply)
	default:
		n.refuse(req, nil, api.Refusal_INVALID, fmt.Sprintf(
			"revision %d is far ahead of the cluster's time, %d; pass only revisions that this cluster gave out", named, now))
	}
}

// awaitsClocks reports whether the node has just started, and may yet hear the other nodes' clocks.
func (n *Node) awaitsClocks() bool { return !n.clock.wall.set && n.ticks <= failureTicks }

// passSeals moves the clock past the revisions that a restore's seals name. Those are from another cluster, whose
// clocks may have been any distance ahead, and the restored keys' revisions must be higher still.
func (c *clock) passSeals(request *api.Request) {
	for _, write := range request.GetWrites().GetWrites() {
		if write.Kind == api.Write_SEAL {
			c.adopt(shard.SealedAbove(write))
		}
	}
}

// highestNamed is a revision from another node's clock, which the leader's must pass before it takes a step of a transaction.
func highestNamed(request *api.Request) (highest meta.Revision) {
	for _, write := range request.GetWrites().GetWrites() {
		if a := write.Attempt; a != nil {
			highest = max(highest, meta.Revision(a.Commit), meta.Revision(a.PreparedAt))
		}
	}
	return highest
}

// turnAwayUnborn answers a batch that has a write born far in the future, which would be remembered until then.
// A birth is only a client's guess, and may have run on through a long outage. So the client is
// told to start that write again, and to send the others as they are.
func (n *Node) turnAwayUnborn(req *request) (answered bool) {
	writes, latest := cmp.Or(req.GetWrites(), req.GetCoordinate().GetWrites()).GetWrites(), int64(n.clock.uptime().Add(birthLead))
	if !slices.ContainsFunc(writes, func(write *api.Write) bool { return write.FirstSentUptime > latest }) {
		return false
	}
	reply := &api.Reply{}
	for _, write := range writes {
		outcome := api.Outcome_ELSEWHERE
		if write.FirstSentUptime > latest {
			outcome = api.Outcome_FORGOTTEN
		}
		reply.Results = append(reply.Results, &api.Result{Outcome: outcome})
	}
	n.answer(req, reply)
	return true
}
