package node

import (
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/placement"
	"github.com/shardd/shardd/shard"
)

// order is one of placement's, with the node to tell if it fails.
// It becomes a request like an operator's, except that it is void in another generation and pins nothing in place.
type order struct {
	*wire.PlacementOrder
	placer meta.NodeID
}

// division is the search for the keys of a split by size.
type division struct {
	*shard.Division
	order order
}

func (n *Node) onOrder(o order) {
	r := n.replica(meta.ShardID(o.Shard))
	if r == nil || !r.leads() || r.state.Descriptor.Generation != meta.Generation(o.Generation) {
		n.failOrder(o)
		return
	}
	if r.division != nil || r.calls != nil && slices.ContainsFunc(r.calls.admin, func(req *request) bool { return req.order != nil }) {
		return // Most likely it is this one, sent again.
	}
	switch placement.Kind(o.Kind) {
	case placement.Move:
		n.obey(o, &api.Request{Op: &api.Request_Move{Move: &api.Move{FromNode: o.FromNode, ToNode: o.ToNode}}})
	case placement.Transfer:
		n.obey(o, &api.Request{Op: &api.Request_Transfer{Transfer: &api.Transfer{ToNode: o.ToNode}}})
	case placement.Merge:
		n.obey(o, &api.Request{Op: &api.Request_Merge{Merge: &api.Merge{Key: []byte(r.state.Descriptor.Range.End)}}})
	case placement.SplitBySize:
		r.division = &division{Division: shard.NewDivision(r.state.Size.Bytes, n.cluster.Settings.ShardBytes), order: o}
		n.touch(r)
	case placement.SplitByLoad:
		// The samples may be from before the last split, or be the start of a scan that began elsewhere.
		keys := r.state.Descriptor.Range
		if key, found := r.meter.middle(); found && key > keys.Start && keys.Contains(key) && meta.CheckKey(len(key)) == nil {
			n.obeySplit(o, [][]byte{[]byte(key)})
		} else {
			n.failOrder(o)
		}
	}
}

func (n *Node) finishDivision(r *replica, d *division) {
	r.division = nil
	if len(d.Keys) > 0 {
		n.obeySplit(d.order, d.Keys)
		return
	}
	r.indivisibleBelow = grown(r.state.Size.Bytes)
	n.failOrder(d.order)
}

// grown is the size at which a shard that held a single key is worth another look.
func grown(bytes int64) int64 { return bytes + bytes/4 + 1 }

func (n *Node) obeySplit(o order, keys [][]byte) {
	n.obey(o, &api.Request{Op: &api.Request_Split{Split: &api.Split{Keys: keys}}})
}

func (n *Node) obey(o order, asked *api.Request) {
	asked.Shard = o.Shard
	n.dispatch(&request{Request: asked, order: &o, arrived: n.ticks})
}

func (n *Node) failOrder(o order) {
	frame := n.out.frame(o.placer, LogLane, 0)
	frame.FailedOrders = append(frame.FailedOrders, o.PlacementOrder)
}
