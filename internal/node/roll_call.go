package node

import (
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node/hlc"
	"github.com/shardd/shardd/internal/node/peers"
	"github.com/shardd/shardd/internal/node/turn"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/store"
)

// rollPage is how many shards one answer covers.
const rollPage = 4096

// rollCall finds the replicas and tombstones that a disk has lost altogether, and answers other nodes' roll calls.
//
// A split or a message would make a lost replica again with no memory of its votes. So a node in doubt asks every member
// which replicas it should have, makes the missing ones empty and in doubt, and takes tombstones for the other shards.
// Until all have answered, every replica that it makes is in doubt. After that, one that it does not have is new.
//
// A member may stay away for long, so the children of a split that provably came after the loss are exempt. A replica's
// doubt ends with a committed entry that was appended after the loss, so no later entry was committed before the loss.
type rollCall struct {
	clock  *hlc.Clock
	out    *turn.Outbox
	peers  *peers.Table
	index  *replicaIndex
	doubts *doubts
	set    *replicaSet

	members map[meta.NodeID]*rollProgress
}

// rollProgress is how far one member has answered.
type rollProgress struct {
	next     meta.ShardID
	askAgain tick
	done     bool
}

// askMembers asks the members that have yet to answer an open roll call, and closes it if there are none.
func (c *rollCall) askMembers() {
	if !c.doubts.rollCallOpen {
		return
	}
	complete := true
	for p := range c.peers.OtherMembers {
		if c.members[p.ID()] == nil {
			c.members[p.ID()] = &rollProgress{}
		}
		if progress := c.members[p.ID()]; !progress.done {
			complete = false
			c.ask(p, progress)
		}
	}
	if complete {
		c.members = nil
		c.doubts.closeRollCall()
	}
}

func (c *rollCall) ask(p *peers.Peer, progress *rollProgress) {
	c.peers.Need(p)
	if !p.Down() && c.clock.Ticks() >= progress.askAgain {
		progress.askAgain = c.clock.Ticks() + electionTicks
		c.out.To(p.ID()).RollCall = &wire.RollCall{From: uint64(progress.next)}
	}
}

// onCall answers another node's roll call with one page.
func (c *rollCall) onCall(p *peers.Peer, call *wire.RollCall) {
	roll := &wire.Roll{Incarnation: uint64(p.Incarnation()), From: call.From}
	for r := range c.index.from(meta.ShardID(call.From)) {
		if len(roll.Shards) == rollPage {
			roll.Next = uint64(r.Shard)
			break
		}
		roll.Shards = append(roll.Shards, r.rollEntry(p.ID()))
	}
	frame := c.out.Frame(p.ID(), LogLane, turn.ItemBytes*len(roll.Shards))
	frame.Roll = roll
	frame.Cluster = c.peers.Cluster() // The caller may have forgotten members too.
}

// rollEntry says what a replica knows of its shard's replicas on another node. A learner whose addition may yet be
// overwritten is left out: it has been sent nothing.
func (r *replica) rollEntry(node meta.NodeID) *wire.RollEntry {
	latest, _ := r.state.Descriptor.ReplicaOn(node)
	members := r.raft.Members()
	for _, id := range members.All() {
		if nodeOf(id) == node && members.IsVoter(id) {
			latest = max(latest, meta.ReplicaID(id))
		}
	}
	// A replica without data knows no members, but for one that it has voted for.
	if vote := r.raft.Status().Vote; !r.hasData() && nodeOf(vote) == node {
		latest = meta.ReplicaID(vote)
	}
	entry := &wire.RollEntry{Shard: uint64(r.Shard), Replica: uint64(latest)}
	if latest == 0 && r.hasData() {
		entry.GoneBelow = uint64(meta.NewReplicaID(r.generation()+1, 0))
	}
	return entry
}

// onRoll takes a page of a member's answer, and asks for the next.
func (c *rollCall) onRoll(from meta.NodeID, roll *wire.Roll) {
	progress := c.members[from]
	if progress == nil || progress.done || roll.Incarnation != c.out.Incarnation() || meta.ShardID(roll.From) != progress.next {
		return
	}
	allTaken := true
	for _, entry := range roll.Shards {
		allTaken = c.takeEntry(entry) && allTaken
	}
	if allTaken {
		*progress = rollProgress{next: meta.ShardID(roll.Next), done: roll.Next == 0}
		c.askMembers()
	}
}

// takeEntry makes a lost replica or tombstone. It reports false if an earlier replica is in the way. That one has no
// leader, so it will ask for the proof of its removal, and the page is asked for again.
func (c *rollCall) takeEntry(entry *wire.RollEntry) bool {
	id, listed, goneBelow := meta.ShardID(entry.Shard), meta.ReplicaID(entry.Replica), meta.ReplicaID(entry.GoneBelow)
	if r := c.index.get(id); r != nil {
		return r.Replica >= max(listed, goneBelow)
	}
	if listed != 0 {
		c.set.addressee(store.Address{Shard: id, Replica: listed}, true)
	} else {
		c.set.raiseTombstone(id, goneBelow)
	}
	return true
}
