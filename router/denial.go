package router

import (
	"errors"
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// shutOut is a cause for cancelling that makes an ErrPermission.
type shutOut struct{ error }

// ShutOut ends every call and watch with ErrPermission, for a client whose connections the cluster refuses.
func (d *Dispatcher) ShutOut(cause error) {
	d.endWatches(ErrPermission, cause)
	d.CancelAll(shutOut{cause})
}

// denyLost fails the calls that wait for a route, when a node will give none. Those that began after the question may
// have a grant that it did not see.
func (d *Dispatcher) denyLost(reply *api.Reply) {
	for _, next := range []*Call{d.search.asked.first, d.search.unasked.first} {
		for next != nil {
			call := next
			if next = call.next; call.lostAfter < reply.Id {
				d.fail(call, ErrPermission, errors.New(reply.Refusal.Message))
			}
		}
	}
}

// learnUngranted gives placeholder routes to keys whose shards the user is not told of. A placeholder names no shard and
// leads to any node, which says what right a call lacks. If the right has been granted since, the node answers that it
// has no such shard, and the real route, whose generation is higher, takes the placeholder's place.
func (d *Dispatcher) learnUngranted(keys meta.Range) {
	var anyNode []meta.ReplicaID
	for _, node := range d.nodes {
		anyNode = append(anyNode, meta.NewReplicaID(0, node))
	}
	if len(anyNode) == 0 || keys.Empty() {
		return
	}
	for _, piece := range slices.Collect(d.routes.pieces(keys)) {
		if r := d.routes.find(position{key: piece.Start}); r == nil {
			d.learnShard(meta.Descriptor{Range: piece, Voters: anyNode})
		} else if r.placeholder() {
			r.shard.Voters = anyNode
		}
	}
}

func (r *route) placeholder() bool { return r.shard.ID == 0 }
