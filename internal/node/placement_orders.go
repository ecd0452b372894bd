package node

import (
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/placement"
	"github.com/shardd/shardd/shard"
)

// orderTaker turns placement's orders into admin operations at the shard's leader, and tells placement of those that fail.
type orderTaker struct {
	env
	index     *replicaIndex
	scheduler *scheduler
	intake    *intake
}

// order is one of placement's, with the node to tell if it fails.
type order struct {
	*wire.PlacementOrder
	placer meta.NodeID
}

// division is the search for the keys of a split by size, which GC's walks carry out.
type division struct {
	*shard.Division
	order order
}

// division is the replica's search, or nil.
func (r *replica) division() *division {
	if r.leader == nil {
		return nil
	}
	return r.leader.division
}

// onOrder starts on an order, if the shard is led here and has not changed since placement heard of it.
func (t *orderTaker) onOrder(o order) {
	r := t.index.get(meta.ShardID(o.Shard))
	if r == nil || !r.leads() || r.generation() != meta.Generation(o.Generation) {
		t.fail(o)
		return
	}
	ordered := func(op adminOperation) bool { return op.admin().order != nil }
	if r.division() != nil || r.calls != nil && slices.ContainsFunc(r.calls.admin, ordered) {
		return // The shard is busy with an order, which most likely is this one, sent again.
	}
	keys := r.Bounds()
	switch placement.Kind(o.Kind) {
	case placement.Move:
		t.obey(o, &api.Request{Op: &api.Request_Move{Move: &api.Move{FromNode: o.FromNode, ToNode: o.ToNode}}})
	case placement.Transfer:
		t.obey(o, &api.Request{Op: &api.Request_Transfer{Transfer: &api.Transfer{ToNode: o.ToNode}}})
	case placement.Merge:
		t.obey(o, &api.Request{Op: &api.Request_Merge{Merge: &api.Merge{Key: []byte(keys.End)}}})
	case placement.SplitBySize:
		if r.leader != nil {
			r.leader.division = &division{Division: shard.NewDivision(t.peers.Settings().ShardBytes), order: o}
		}
		t.scheduler.touch(r)
	case placement.SplitByLoad:
		// The samples may be from before the last split, or be the start of a scan that began elsewhere.
		if key := r.meter.lastShape().middle; key > keys.Start && keys.Contains(key) && meta.CheckKey(len(key)) == nil {
			t.split(o, [][]byte{[]byte(key)})
		} else {
			t.fail(o)
		}
	}
}

// finishDivision splits at the keys that a search has found. It finds none in a shard that holds a single key, or that
// was oversized only by what had been replaced.
func (t *orderTaker) finishDivision(r *replica, d *division) {
	if r.leader != nil {
		r.leader.division = nil
	}
	if len(d.Keys) > 0 {
		t.split(d.order, d.Keys)
		return
	}
	if r.leader != nil && !d.Shrunk {
		r.leader.indivisibleBelow = grown(r.state.LiveBytes())
	}
	t.fail(d.order)
}

// grown is the size at which a shard that held a single key is worth another look.
func grown(bytes int64) int64 { return bytes + bytes/4 + 1 }

func (t *orderTaker) split(o order, keys [][]byte) {
	t.obey(o, &api.Request{Op: &api.Request_Split{Split: &api.Split{Keys: keys}}})
}

// obey dispatches the request that carries an order out. No client waits for the answer.
func (t *orderTaker) obey(o order, asked *api.Request) {
	asked.Shard = o.Shard
	done := func(reply *api.Reply) {
		// An order that was begun shows its outcome in a report.
		if reply.Refusal != nil && reply.Refusal.Reason != api.Refusal_INTERRUPTED {
			t.fail(o)
		}
	}
	req := request{Request: asked, done: done, arrived: t.clock.Ticks()}
	t.intake.dispatch(newAdminOperation(adminOp{request: req, order: o.PlacementOrder}))
}

func (t *orderTaker) fail(o order) { push(&t.out.To(o.placer).FailedOrders, o.PlacementOrder) }
