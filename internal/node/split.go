package node

import (
	"fmt"
	"sort"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/shard"
	"github.com/shardd/shardd/store"
)

func (n *Node) serveSplit(r *replica, req *request) wait {
	d, keys := r.state.Descriptor, req.GetSplit().Keys
	if !r.settled() {
		return anotherChange
	}
	if !d.Range.Contains(string(keys[0])) {
		n.refuse(req, r, api.Refusal_WRONG_SHARD, fmt.Sprintf("shard %d does not hold the key", r.Shard))
		return noWait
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
		split := &wire.SplitCommand{Keys: keys, FirstId: uint64(req.shardIDs.first), Pinned: pinned, Linked: true}
		r.changeIndex = n.propose(r, &wire.Command{Split: split}, []*request{req})
	}
	return noWait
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

// adoptChildren brings the shards that a split made to life. The leader that proposed it leads each without an election:
// there is only one such, and it gets here only once, since the split is durable by now.
func (n *Node) adoptChildren(parent *replica, children []*shard.Machine, split raft.Entry) {
	if len(children) == 0 {
		return
	}
	for _, machine := range children {
		n.adoptChild(parent, machine, split)
	}
	if parent.leads() {
		n.counts.Splits += uint64(len(children))
		n.out.mention(parent.Shard, fmt.Sprintf("split into %d shards", len(children)+1))
		n.wakeSleepers()
	}
}

func (n *Node) adoptChild(parent *replica, machine *shard.Machine, split raft.Entry) {
	heir := split.Term == parent.ledTerm
	// The disk cannot have lost the replica if this run of the node proposed the split, or if that came after the loss.
	sound := heir || parent.followsLoss(split.Index)
	d := machine.State().Descriptor
	address := store.Address{Shard: d.ID, Replica: parent.Replica}
	// It exists already if its leader was quicker than this split. It then keeps its term and vote.
	r := n.replica(d.ID)
	known := r != nil && r.Address == address
	switch {
	case known && sound:
		r.raft.DismissDoubt()
	case sound:
		r = n.newSoundReplica(address, shard.InitialPosition.Term)
	case !known:
		r = n.newUnstoredReplica(address, shard.InitialPosition.Term)
	}
	r.raft.Restore(shard.InitialPosition, shard.Members(d))
	n.noteSoundLog(r)
	n.setMachine(r, machine)
	switch {
	case known:
		if r.early != nil {
			r.raft.Step(*r.early)
			r.early, r.parked = nil, false
		}
		n.touch(r)
	case n.enrol(r):
		r.heir = heir
		n.park(r)
		if r.needsUpkeep() {
			n.touch(r)
		}
	}
}
