package node

import (
	"fmt"
	"slices"
	"sort"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/placement"
	"github.com/shardd/shardd/internal/shard"
	"github.com/shardd/shardd/internal/store"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
)

// serveAdmin takes each waiting split, merge, move, transfer and check as far as it can go now. All are idempotent,
// so a client that loses the answer, or the leader, just asks again.
func (n *Node) serveAdmin(r *replica) {
	r.calls.admin = slices.DeleteFunc(r.calls.admin, func(req *request) bool {
		waitingFor := n.serveChange(r, req)
		if waitingFor != "" && !req.begun && n.ticks-req.arrived > patienceTicks {
			n.refuse(req, r, api.Refusal_BUSY, fmt.Sprintf("shard %d is waiting for %s", r.Shard, waitingFor))
		}
		return waitingFor == "" || req.answered
	})
}

// serveChange returns what the request waits for, or nothing if it is answered or in the log.
func (n *Node) serveChange(r *replica, req *request) (waitingFor string) {
	if req.order != nil && !req.begun && meta.Generation(req.order.Generation) != r.state.Descriptor.Generation {
		return n.fail(r, req, "the shard has changed")
	}
	if req.GetCheck() != nil {
		return n.serveCheck(r, req)
	}
	if req.order == nil && req.checkedIn != r.ledTerm {
		return n.checkLeadership(r, req)
	}
	switch op := req.Op.(type) {
	case *api.Request_Split:
		return n.serveSplit(r, req)
	case *api.Request_Merge:
		return n.serveMerge(r, req, string(op.Merge.Key))
	case *api.Request_Move:
		return n.serveMove(r, req, meta.NodeID(op.Move.FromNode), meta.NodeID(op.Move.ToNode))
	default:
		return n.serveTransfer(r, req, meta.NodeID(req.GetTransfer().GetToNode()))
	}
}

// checkLeadership keeps the shard unsettled until an entry that follows the request is applied.
// A leader that has been deposed without knowing it would otherwise find the change done in an old descriptor.
func (n *Node) checkLeadership(r *replica, req *request) (waitingFor string) {
	if !r.settled() || !r.raft.HasRoom() {
		return anotherChange
	}
	req.checkedIn, r.changeIndex = r.ledTerm, n.propose(r, &wire.Command{}, nil)
	return "a majority of its replicas"
}

const anotherChange = "another split, merge, move or transfer to finish"

// holdTime is how long placement leaves alone what an operator has moved.
const holdTime = time.Hour

// settled reports whether the replica leads and its applied descriptor is the latest, with no change behind it in the log.
func (r *replica) settled() bool { return r.raft.Settled() && r.state.Applied.Index >= r.changeIndex }

// fail answers a request that cannot be done. Like the other serve functions it returns what it waits for: nothing.
func (n *Node) fail(r *replica, req *request, message string) string {
	n.refuse(req, r, api.Refusal_FAILED, message)
	return ""
}

// failUnlessNews is fail for a reason that may be out of date here, such as a node that has only just started or joined.
func (n *Node) failUnlessNews(r *replica, req *request, message string) (waitingFor string) {
	if !req.begun && n.ticks-req.arrived <= failureTicks {
		return "news from the other nodes"
	}
	return n.fail(r, req, message)
}

func (n *Node) serveSplit(r *replica, req *request) (waitingFor string) {
	d, keys := r.state.Descriptor, req.GetSplit().Keys
	if !r.settled() {
		return anotherChange
	}
	if !d.Range.Contains(string(keys[0])) {
		n.refuse(req, r, api.Refusal_WRONG_SHARD, fmt.Sprintf("shard %d does not hold the key", r.Shard))
		return ""
	}
	keys = keys[:sort.Search(len(keys), func(i int) bool { return !d.Range.Contains(string(keys[i])) })]
	children := len(keys)
	if string(keys[0]) == d.Range.Start {
		children--
	}
	req.splitKeys = len(keys)
	pinned := req.order == nil && !req.GetSplit().Loose
	switch {
	case children == 0 && (d.Pinned || !pinned) && d.Frozen == nil:
		n.answerSplit(r, req, nil)
	case d.Changing() || !r.raft.HasRoom():
		return anotherChange
	case req.shardIDs.count < children:
		n.askForIDs(r, req, children)
		return "the system shard, which gives out shard ids"
	default:
		split := &wire.SplitCommand{Keys: keys, FirstId: uint64(req.shardIDs.first), Pinned: pinned}
		r.changeIndex = n.propose(r, &wire.Command{Split: split}, []*request{req})
	}
	return ""
}

func (n *Node) answerSplit(r *replica, req *request, children []*shard.Machine) {
	reply := &api.Reply{SplitKeys: uint32(req.splitKeys), Routes: []*api.Route{r.route()}}
	if len(children) > 0 {
		// The last child is where the client's next keys lie. It finds the others when it needs them.
		if last := n.replica(children[len(children)-1].State().Descriptor.ID); last != nil && last.machine != nil {
			reply.Routes = append(reply.Routes, last.hint())
		}
	}
	n.answer(req, reply)
}

// serveMove also serves placement's orders to only add a replica (from is 0) or only remove one (to is 0).
func (n *Node) serveMove(r *replica, req *request, from, to meta.NodeID) (waitingFor string) {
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
		return ""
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
		return ""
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
			return n.peers.get(id).silentTicks > lostTicks || n.member(id).GetState() != wire.Member_ACTIVE ||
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
	if _, err := r.raft.ProposeMembers(shard.Members(next), store.Encode(&wire.Command{Reshaped: next.Proto()})); err != nil {
		panic(fmt.Sprintf("node: shard %d was settled and refused %+v: %v", r.Shard, next, err))
	}
}

func (n *Node) transfer(r *replica, to meta.ReplicaID) {
	if err := r.raft.Transfer(raft.ID(to)); err != nil {
		panic(fmt.Sprintf("node: shard %d was settled and refused a transfer to %v: %v", r.Shard, to, err))
	}
}

func (n *Node) serveTransfer(r *replica, req *request, to meta.NodeID) (waitingFor string) {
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
		return ""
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
		return fmt.Sprintf("%v to catch up", to)
	}
	req.begun = true
	n.transfer(r, heir)
	return fmt.Sprintf("%v to take over", to)
}
