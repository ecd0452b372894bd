package node

import (
	"fmt"
	"slices"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node/hlc"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
)

// holdTime is how long placement leaves alone what an operator has moved.
const holdTime = time.Hour

// adminOp is a split, merge, move, transfer or consistency check. All are idempotent, so a client that loses the answer,
// or the leader, just asks again.
type adminOp struct {
	request
	// order is set if placement asked. The operation is then void in another generation, and pins nothing in place.
	order *wire.PlacementOrder
	// barrierTerm is the term in which an empty entry was proposed after the operation had arrived.
	barrierTerm raft.Term
	// begun says that this leader has seen the operation under way, so that another leader may finish it.
	begun bool
}

// adminOperation is a *splitOp or a *checkOp, or a bare *adminOp for the kinds whose progress is all in the shard's state.
type adminOperation interface {
	operation
	admin() *adminOp
}

func (op *adminOp) admin() *adminOp { return op }

// newAdminOperation wraps an operation in the type that has room for its kind's progress.
func newAdminOperation(op adminOp) adminOperation {
	switch op.Op.(type) {
	case *api.Request_Split:
		return &splitOp{adminOp: op}
	case *api.Request_Check:
		return &checkOp{adminOp: op}
	default:
		return &op
	}
}

// wait is what an operation waits for, in words that end "shard 7 is waiting for".
type wait string

const (
	// noWait says that the operation is answered, or in the log.
	noWait        wait = ""
	anotherChange wait = "another split, merge, move or transfer to finish"
)

// adminDispatcher passes each waiting admin operation to the owner for its kind, and times out those that cannot begin.
type adminDispatcher struct {
	clock    *hlc.Clock
	replies  *responder
	proposer *proposer
	splitter *splitter
	merger   *merger
	mover    *mover
	checker  *checker
}

// serve takes each of a leader's admin operations as far as it can go now. It runs each time that the leader is advanced.
func (a *adminDispatcher) serve(r *replica) {
	r.calls.admin = slices.DeleteFunc(r.calls.admin, func(operation adminOperation) bool {
		op, waitingFor := operation.admin(), a.serveOne(r, operation)
		if waitingFor != noWait && !op.begun && a.clock.Since(op.arrived) > longTimeoutTicks {
			a.replies.refuse(op, r, api.Refusal_BUSY, fmt.Sprintf("shard %d is waiting for %s", r.Shard, waitingFor))
		}
		return waitingFor == noWait || op.answered
	})
}

// serveOne passes an operation to its owner. An operator's change first waits for a barrier, and an order needs none,
// since it names the generation that it is for.
func (a *adminDispatcher) serveOne(r *replica, operation adminOperation) wait {
	op := operation.admin()
	if op.order != nil && !op.begun && meta.Generation(op.order.Generation) != r.generation() {
		return a.replies.fail(r, op, "the shard has changed")
	}
	if check, ok := operation.(*checkOp); ok {
		return a.checker.serve(r, check)
	}
	if op.order == nil && op.barrierTerm != r.leader.term {
		return a.proposeBarrier(r, op)
	}
	if split, ok := operation.(*splitOp); ok {
		return a.splitter.serve(r, split)
	}
	switch asked := op.Op.(type) {
	case *api.Request_Merge:
		return a.merger.serve(r, op, string(asked.Merge.Key))
	case *api.Request_Move:
		return a.mover.serveMove(r, op, meta.NodeID(asked.Move.FromNode), meta.NodeID(asked.Move.ToNode))
	default:
		return a.mover.serveTransfer(r, op, meta.NodeID(op.GetTransfer().GetToNode()))
	}
}

// proposeBarrier keeps the shard unsettled until an entry that follows an operator's request is applied.
// A leader that has been deposed without knowing it would otherwise find the change done in an old descriptor.
func (a *adminDispatcher) proposeBarrier(r *replica, op *adminOp) wait {
	if !r.canProposeChange() {
		return anotherChange
	}
	op.barrierTerm = a.proposer.proposeChange(r, &wire.Command{}).Term
	return "a majority of its replicas"
}

// succeed answers an admin operation that is done.
func (s *responder) succeed(r *replica, op *adminOp) wait {
	s.answer(op, &api.Reply{Routes: []*api.Route{r.route()}})
	return noWait
}

// fail answers an admin operation that cannot be done.
func (s *responder) fail(r *replica, op *adminOp, format string, args ...any) wait {
	s.refuse(op, r, api.Refusal_FAILED, fmt.Sprintf(format, args...))
	return noWait
}

// waitThenFail is fail for a reason that may be out of date here, such as a node that has only just started or joined.
// An operation that has not begun first waits one failure timeout for heartbeats to bring newer facts.
func (s *responder) waitThenFail(r *replica, op *adminOp, format string, args ...any) wait {
	if !op.begun && s.clock.Since(op.arrived) <= failureTicks {
		return "news from the other nodes"
	}
	return s.fail(r, op, format, args...)
}

// misdirected answers an admin operation whose key is another shard's concern.
func (s *responder) misdirected(r *replica, op operation, why string) wait {
	s.refuse(op, r, api.Refusal_WRONG_SHARD, fmt.Sprintf("shard %d %s", r.Shard, why))
	return noWait
}
