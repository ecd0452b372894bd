package node

import (
	"errors"
	"fmt"
	"slices"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/raft"
)

// A replica stops when it cannot follow its leader: their committed entries conflict, or lost writes have left it unable
// to apply a merge. It serves nothing, though in the second case it still votes, and the node's other replicas go on. Its leader removes it,
// as it does one that a check has found to differ, and placement adds another.

var errLostFreeze = errors.New("it has to absorb a shard whose freezing this node's disk has lost")

// noticeStop tells the operator once.
func (n *Node) noticeStop(r *replica) {
	if cause := r.raft.Stopped(); cause != nil && !r.stopped {
		r.stopped = true
		n.out.warn(r.Shard, fmt.Sprintf("the replica has stopped, and waits to be replaced: %v", cause))
	}
}

// replaceStopped is for a replica that has been told of another's stop, and may lead.
func (n *Node) replaceStopped(r *replica, id meta.ReplicaID) {
	if r.raft.HasStopped(raft.ID(id)) && slices.Contains(r.state.Descriptor.Voters, id) && !slices.Contains(r.odd, id) {
		r.odd = append(r.odd, id)
		n.out.warn(r.Shard, fmt.Sprintf("the replica on %v has stopped, and is being replaced; see that node's log", id.Node()))
	}
}
