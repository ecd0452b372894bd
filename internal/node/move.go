package node

import (
	"fmt"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/placement"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/shard"
	"github.com/shardd/shardd/store"
)

// serveMove also serves placement's orders to only add a replica (from is 0) or only remove one (to is 0).
func (n *Node) serveMove(r *replica, req *request, from, to meta.NodeID) wait {
	d := r.state.Descriptor
	leaving, hasFrom := d.ReplicaOn(from)
	_, hasTo := d.ReplicaOn(to)
	switch {
	case d.Moving() && d.Leaving.Node() == from && hasTo:
		req.begun = true
		return "the move to finish"
	case !r.settled():
		return anotherChange
	case hasTo && !hasFrom && !d.Moving():
		n.answer(req, &api.Reply{Routes: []*api.Route{r.route()}})
		return noWait
	case d.Changing() || !r.raft.HasRoom():
		return anotherChange
	case hasTo:
		return n.fail(r, req, fmt.Sprintf("%v already has a replica of shard %d; choose a node without one", to, r.Shard))
	case !hasFrom && from != 0, to == 0 && len(d.Voters) == 1:
		return n.fail(r, req, fmt.Sprintf("%v has no replica of shard %d; `shardctl shards` shows which nodes do", from, r.Shard))
	case to == 0:
	case n.member(to).GetState() != wire.Member_ACTIVE:
		return n.fail(r, req, fmt.Sprintf("%v is being decommissioned; choose another node", to))
	case req.begun && r.crowded == to || n.roomOf(to).full():
		return n.fail(r, req, fmt.Sprintf("the disk of %v has no room for shard %d; free space there, or choose another node", to, r.Shard))
	case req.begun || n.peers.down(to):
		return n.failUnlessNews(r, req, fmt.Sprintf("%v is down, so shard %d stays on %v; start it or choose another node", to, r.Shard, from))
	case n.member(to) == nil:
		return n.failUnlessNews(r, req, fmt.Sprintf("there is no node %v; `shardctl nodes` lists them", to))
	}
	next := placement.Begin(d, leaving, to)
	if r.crowded = 0; req.order != nil {
		n.reshape(r, next)
		n.answer(req, &api.Reply{})
		return noWait
	}
	req.begun, next.HeldUntil = true, n.clock.now.Add(holdTime)
	n.reshape(r, next)
	return "the move to finish"
}

// continueMove takes the next step of a move, whichever leader began it and whether or not a client still waits.
func (n *Node) continueMove(r *replica) {
	if !r.state.Descriptor.Moving() || !r.settled() || r.raft.Transferee() != 0 {
		return
	}
	step := placement.Next(r.state.Descriptor, placement.View{
		Leader:   r.Replica,
		CaughtUp: func(id meta.ReplicaID) bool { return r.raft.CaughtUp(raft.ID(id)) },
		Lost: func(id meta.NodeID) bool {
			replica, _ := r.state.Descriptor.ReplicaOn(id)
			return r.raft.HasStopped(raft.ID(replica)) || n.peers.get(id).silentTicks > lostTicks || n.member(id).GetState() != wire.Member_ACTIVE ||
				id == r.crowded || n.roomOf(id).full()
		},
	})
	switch {
	case step.Reshape != nil:
		n.reshape(r, *step.Reshape)
	case step.TransferTo != 0:
		n.transfer(r, step.TransferTo)
	}
}

func (n *Node) reshape(r *replica, next meta.Descriptor) {
	if _, err := r.raft.ProposeMembers(shard.Members(next), store.Encode(&wire.Command{NextDescriptor: next.Proto()})); err != nil {
		panic(fmt.Sprintf("node: shard %d was settled and refused %+v: %v", r.Shard, next, err))
	}
}
