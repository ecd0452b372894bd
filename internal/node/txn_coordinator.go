package node

import (
	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node/hlc"
	"github.com/shardd/shardd/internal/node/turn"
)

// maxResolving bounds the tasks that resolve the locks of overdue transactions. The others wait for their shard's timer.
const maxResolving = 1024

// maxRevoking bounds the tasks that finish the revocations of leases. The other leases expire as those end.
const maxRevoking = 4096

// txnCoordinator is the node's end of two-phase commit. It hands each cross-shard transaction to the host as a coordinator
// task, and the host's router runs the protocol, whose steps come back to each shard as ordinary writes.
type txnCoordinator struct {
	limits  *Limits
	clock   *hlc.Clock
	out     *turn.Outbox
	replies *responder

	coordinating int
	resolving    map[overdueTxn]bool
	// revoking has the revision at which each lease that is being revoked was closed.
	revoking map[meta.Revision]bool
	// losses counts the peers that were lost, and beforeLoss the transactions being coordinated since before the last loss.
	// Those may have prepared in a shard that is now gone, so an unsafe recovery waits to see whether they commit.
	losses, beforeLoss int
}

// overdueTxn is an attempt that has held locks in a shard past its deadline.
type overdueTxn struct {
	shard   meta.ShardID
	attempt meta.AttemptID
}

func (c *txnCoordinator) notePeerLost() {
	c.losses++
	c.beforeLoss = c.coordinating
}

func (c *txnCoordinator) start(task *meta.CoordinatorTask, finish func(*api.Result)) {
	task.Now = c.clock.Now()
	task.Uptime = c.clock.Uptime()
	c.out.StartTask(task, finish)
}

// coordinate commits a client's transaction. Any node could do that, but the leader of the primary key's shard saves a
// hop, and the client knows how to find its successor.
func (c *txnCoordinator) coordinate(op *writeOp) {
	c.coordinating++
	losses := c.losses
	task := &meta.CoordinatorTask{Coordinate: op.GetCoordinate(), Shard: meta.ShardID(op.Shard), WideWeight: c.limits.WideWeight}
	c.start(task, func(result *api.Result) {
		c.coordinating--
		if losses != c.losses {
			c.beforeLoss--
		}
		if result == nil {
			c.replies.refuse(op, nil, api.Refusal_INTERRUPTED, "")
		} else {
			c.replies.answer(op, &api.Reply{Results: []*api.Result{result}})
		}
	})
}

// resolveLocks finishes an attempt that its coordinator has left undone in a shard.
func (c *txnCoordinator) resolveLocks(id meta.ShardID, overdue *api.Attempt) {
	txn := overdueTxn{shard: id, attempt: meta.AttemptID(overdue.Id)}
	if !c.resolving[txn] && len(c.resolving) < maxResolving {
		c.resolving[txn] = true
		c.start(&meta.CoordinatorTask{Overdue: overdue}, func(*api.Result) { delete(c.resolving, txn) })
	}
}

// revokeLeases finishes the revocations of closed leases. A task that fails, or that there is no room for, is started
// again when its lease's record next expires.
func (c *txnCoordinator) revokeLeases(closed []meta.Lease) {
	for _, lease := range closed {
		if !c.revoking[lease.Revision] && c.roomToRevoke() > 0 {
			c.revoking[lease.Revision] = true
			c.start(&meta.CoordinatorTask{Revoke: &lease}, func(*api.Result) { delete(c.revoking, lease.Revision) })
		}
	}
}

func (c *txnCoordinator) roomToRevoke() int { return maxRevoking - len(c.revoking) }
