package node

import (
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/store"
)

// Lost writes may have held whole replicas, or the tombstones of some. A split or a message would make those again with
// no memory of their votes. So a node in doubt asks every member which replicas it should have, makes the missing ones
// empty and in doubt, and takes tombstones for the other shards. Until all have answered, every replica that it makes
// is in doubt. After that, one that it does not have is new.
//
// A member may stay away for long, so the children of a split that provably came after the loss are exempt. A replica's
// doubt ends with a committed entry that was appended after the loss, so no later entry was committed before the loss.

// rollPage is how many shards one answer covers.
const rollPage = 4096

type rollCall struct {
	// open is stored, and lasts until every member has answered in one run of this node.
	open    bool
	members map[meta.NodeID]*rollProgress
}

// rollProgress is how far one member has answered.
type rollProgress struct {
	next     meta.ShardID
	askAgain tick
	done     bool
}

func newRollCall(st *store.Store) rollCall {
	return rollCall{open: st.MayHaveLostWrites() || st.RollCall(), members: make(map[meta.NodeID]*rollProgress)}
}

// noteSoundLog sets newFrom once a replica is out of doubt. Its log then reaches the entry that ended the doubt.
func (n *Node) noteSoundLog(r *replica) {
	if n.rollCall.open && r.newFrom == 0 && !r.raft.InDoubt() {
		r.newFrom = r.raft.Status().Last.Index + 1
	}
}

// followsLoss reports whether an entry is known to have been committed after any loss of writes on this node.
func (r *replica) followsLoss(entry raft.Index) bool { return r.newFrom != 0 && entry >= r.newFrom }

// continueRollCall asks the members that have yet to answer, and ends the roll call if there are none.
func (n *Node) continueRollCall() {
	if !n.rollCall.open {
		return
	}
	complete := true
	for _, member := range n.cluster.Members {
		id := meta.NodeID(member.Id)
		if id == n.id || member.State == wire.Member_RETIRED {
			continue
		}
		if n.rollCall.members[id] == nil {
			n.rollCall.members[id] = &rollProgress{}
		}
		if progress := n.rollCall.members[id]; !progress.done {
			complete = false
			n.askForRoll(n.peers.get(id), progress)
		}
	}
	if complete {
		n.rollCall = rollCall{}
		n.disk.journal.PutRollCall(false)
	}
}

func (n *Node) askForRoll(p *peer, progress *rollProgress) {
	n.need(p)
	if !p.down && n.ticks >= progress.askAgain {
		progress.askAgain = n.ticks + electionTicks
		n.out.frame(p.id, LogLane, 0).RollCall = &wire.RollCall{From: uint64(progress.next)}
	}
}

func (n *Node) onRollCall(p *peer, call *wire.RollCall) {
	roll := &wire.Roll{Incarnation: uint64(p.incarnation), From: call.From}
	n.replicas.Ascend(meta.ShardID(call.From), func(id meta.ShardID, r *replica) bool {
		if len(roll.Shards) == rollPage {
			roll.Next = uint64(id)
			return false
		}
		roll.Shards = append(roll.Shards, r.rollEntry(p.id))
		return true
	})
	frame := n.out.frame(p.id, LogLane, itemBytes*len(roll.Shards))
	frame.Roll = roll
	frame.Cluster = n.cluster // The caller may have forgotten members too.
}

// rollEntry says what a replica knows of its shard's replicas on another node. A learner whose addition may yet be
// overwritten is left out: it has been sent nothing.
func (r *replica) rollEntry(node meta.NodeID) *wire.RollEntry {
	entry, d := &wire.RollEntry{Shard: uint64(r.Shard)}, r.state.Descriptor
	latest, _ := d.ReplicaOn(node)
	members := r.raft.Members()
	for _, id := range members.All() {
		if nodeOf(id) == node && members.IsVoter(id) {
			latest = max(latest, meta.ReplicaID(id))
		}
	}
	// A replica without data knows no members, but for one that it has voted for.
	if vote := r.raft.Status().Vote; r.machine == nil && nodeOf(vote) == node {
		latest = meta.ReplicaID(vote)
	}
	if entry.Replica = uint64(latest); latest == 0 && r.machine != nil {
		entry.GoneBelow = uint64(meta.NewReplicaID(d.Generation+1, 0))
	}
	return entry
}

func (n *Node) onRoll(p *peer, roll *wire.Roll) {
	progress := n.rollCall.members[p.id]
	if progress == nil || progress.done || meta.Incarnation(roll.Incarnation) != n.incarnation || meta.ShardID(roll.From) != progress.next {
		return
	}
	taken := true
	for _, entry := range roll.Shards {
		taken = n.takeRollEntry(entry) && taken
	}
	if taken {
		*progress = rollProgress{next: meta.ShardID(roll.Next), done: roll.Next == 0}
		n.continueRollCall()
	}
}

// takeRollEntry reports false if an earlier replica is in the way. That one has no leader, so it will ask for the proof
// of its removal, and the page is asked for again.
func (n *Node) takeRollEntry(entry *wire.RollEntry) bool {
	id, listed, goneBelow := meta.ShardID(entry.Shard), meta.ReplicaID(entry.Replica), meta.ReplicaID(entry.GoneBelow)
	if r := n.replica(id); r != nil {
		return r.Replica >= max(listed, goneBelow)
	}
	if listed != 0 {
		n.addressee(store.Address{Shard: id, Replica: listed}, true)
	} else if goneBelow > n.tombstones[id] {
		n.tombstones[id] = goneBelow
		n.disk.journal.PutTombstone(id, goneBelow)
	}
	return true
}
