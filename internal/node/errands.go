package node

import (
	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// maxSettling bounds the errands for overdue transactions. The others wait for their shard's next chores.
const maxSettling = 1024

// CoordinatorTask is work in other shards, which takes a router and its streams.
type CoordinatorTask struct {
	*meta.CoordinatorTask
	finish func(*api.Result)
}

// TaskFinished says that an errand is over. Its result is nil if the router could not find out what came of it.
func (n *Node) TaskFinished(errand *CoordinatorTask, result *api.Result) { errand.finish(result) }

type errands struct {
	coordinating int
	settling     map[settlement]bool
	// losses counts the peers that were lost, and beforeLoss the transactions being coordinated since before the last.
	// Those may have prepared in a shard that is now gone, so a recovery waits to see whether they commit.
	losses, beforeLoss int
}

func (e *errands) notePeerLost() {
	e.losses++
	e.beforeLoss = e.coordinating
}

type settlement struct {
	shard   meta.ShardID
	attempt meta.AttemptID
}

func (n *Node) send(errand *meta.CoordinatorTask, finish func(*api.Result)) {
	errand.Now = n.clock.now
	errand.Uptime = n.clock.uptime()
	n.out.CoordinatorTasks = append(n.out.CoordinatorTasks, &CoordinatorTask{CoordinatorTask: errand, finish: finish})
}

// coordinate could be done by any node. The anchor's leader saves a hop, and its client knows how to find a successor.
func (n *Node) coordinate(req *request) {
	n.errands.coordinating++
	losses := n.errands.losses
	n.send(&meta.CoordinatorTask{Coordinate: req.GetCoordinate()}, func(result *api.Result) {
		if losses != n.errands.losses {
			n.errands.beforeLoss--
		}
		if n.errands.coordinating--; result == nil {
			n.refuse(req, nil, api.Refusal_INTERRUPTED, "")
		} else {
			n.answer(req, &api.Reply{Results: []*api.Result{result}})
		}
	})
}

// settle finishes what a coordinator has left undone.
func (n *Node) settle(r *replica, overdue *api.Attempt) {
	which := settlement{shard: r.Shard, attempt: meta.AttemptID(overdue.Id)}
	if settling := n.errands.settling; !settling[which] && len(settling) < maxSettling {
		settling[which] = true
		n.send(&meta.CoordinatorTask{Overdue: overdue}, func(*api.Result) { delete(settling, which) })
	}
}
