package node

import (
	"fmt"
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/raft"
)

func (n *Node) serveTransfer(r *replica, req *request, to meta.NodeID) wait {
	d := r.state.Descriptor
	heir, member := d.ReplicaOn(to)
	switch {
	case !r.settled() || r.raft.Transferee() != 0:
		return anotherChange
	case to == n.id:
		if req.order == nil {
			r.leaderHeldUntil = n.clock.now.Add(holdTime)
		}
		n.answer(req, &api.Reply{Routes: []*api.Route{r.route()}})
		return noWait
	case !member || !slices.Contains(d.Voters, heir):
		return n.fail(r, req, fmt.Sprintf("%v has no voting replica of shard %d; move one there first", to, r.Shard))
	case n.peers.down(to) || n.isDraining(to):
		return n.failUnlessNews(r, req, fmt.Sprintf("%v is down, so %v still leads shard %d; start it or choose another node", to, n.id, r.Shard))
	case req.begun && n.ticks-req.arrived > patienceTicks:
		return n.fail(r, req, fmt.Sprintf("%v did not take shard %d over from %v; see its log", to, r.Shard, n.id))
	case n.ticks-r.since < failureTicks/2:
		// Whoever sent the leadership here must get to hear so first, or two operators could pass it to and fro for ever.
		return anotherChange
	case !r.raft.CaughtUp(raft.ID(heir)):
		// A transfer stops the shard's writes, so it does not start while that would take long.
		req.begun = false
		return wait(fmt.Sprintf("%v to catch up", to))
	}
	req.begun = true
	n.transfer(r, heir)
	return wait(fmt.Sprintf("%v to take over", to))
}

func (n *Node) transfer(r *replica, to meta.ReplicaID) {
	if err := r.raft.Transfer(raft.ID(to)); err != nil {
		panic(fmt.Sprintf("node: shard %d was settled and refused a transfer to %v: %v", r.Shard, to, err))
	}
}
