package node

import (
	"fmt"
	"slices"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

// wait is what an operator's request waits for, in words that end "shard 7 is waiting for".
type wait string

const (
	// noWait says that the request is answered, or in the log.
	noWait        wait = ""
	anotherChange wait = "another split, merge, move or transfer to finish"
)

// serveAdmin takes each waiting split, merge, move, transfer and check as far as it can go now. All are idempotent,
// so a client that loses the answer, or the leader, just asks again.
func (n *Node) serveAdmin(r *replica) {
	r.calls.admin = slices.DeleteFunc(r.calls.admin, func(req *request) bool {
		waitingFor := n.serveChange(r, req)
		if waitingFor != noWait && !req.begun && n.ticks-req.arrived > patienceTicks {
			n.refuse(req, r, api.Refusal_BUSY, fmt.Sprintf("shard %d is waiting for %s", r.Shard, waitingFor))
		}
		return waitingFor == noWait || req.answered
	})
}

func (n *Node) serveChange(r *replica, req *request) wait {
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
func (n *Node) checkLeadership(r *replica, req *request) wait {
	if !r.settled() || !r.raft.HasRoom() {
		return anotherChange
	}
	req.checkedIn, r.changeIndex = r.ledTerm, n.propose(r, &wire.Command{}, nil)
	return "a majority of its replicas"
}

// holdTime is how long placement leaves alone what an operator has moved.
const holdTime = time.Hour

// settled reports whether the replica leads and its applied descriptor is the latest, with no change behind it in the log.
func (r *replica) settled() bool { return r.raft.Settled() && r.state.Applied.Index >= r.changeIndex }

// fail answers a request that cannot be done.
func (n *Node) fail(r *replica, req *request, message string) wait {
	n.refuse(req, r, api.Refusal_FAILED, message)
	return noWait
}

// failUnlessNews is fail for a reason that may be out of date here, such as a node that has only just started or joined.
func (n *Node) failUnlessNews(r *replica, req *request, message string) wait {
	if !req.begun && n.ticks-req.arrived <= failureTicks {
		return "news from the other nodes"
	}
	return n.fail(r, req, message)
}
