package node

import (
	"fmt"
	"iter"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node/peers"
	"github.com/shardd/shardd/internal/node/turn"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/store"
)

// doubts follows the replicas that may have lost writes, to say when none is in doubt any more.
//
// A disk whose log ends in damage may have lost writes that it had synced. Every replica on it is then in doubt, which
// is stored with its term and vote, and Raft keeps it from deciding anything until a leader has caught it up. That covers
// lost closed timestamps and HLC upper bounds too, as the frames that end a doubt bring the clocks of those that remember
// them. Replicas that were lost altogether are found by the rollCall.
type doubts struct {
	store *store.Store
	out   *turn.Outbox
	disk  *diskWriter

	// rollCallOpen is stored, and lasts until every member has answered the roll call in one run of this node.
	rollCallOpen bool
	// replicas begins with one that is still in doubt, and the rest may not be.
	replicas []*replica
	// announced says that the operator has been told of the doubt, and not yet of its end.
	announced bool
}

// storedState is what a replica that is being loaded starts from. One that a split made just before a crash has
// stored no hard state, and so not the doubt that it was due.
func (d *doubts) storedState(stored store.Replica) raft.HardState {
	state := stored.HardState
	if d.store.MayHaveLostWrites() || d.rollCallOpen && state == (raft.HardState{}) {
		state.InDoubt = true
	}
	return state
}

// begin follows the loading of the replicas. The engine forgets its doubt only once each of them has stored it.
func (d *doubts) begin(loaded iter.Seq[*replica]) {
	soleVoters := 0
	for r := range loaded {
		d.noteSoundLog(r)
		d.record(r)
		if r.raft.InDoubt() && len(r.state.Descriptor.Replicas()) == 1 {
			soleVoters++
		}
	}
	if d.store.MayHaveLostWrites() {
		d.disk.journal.PutRollCall(true)
		d.disk.afterSync(func() { d.out.StartJob(d.store.LossRecorded, func() {}) })
	}
	d.announced = d.rollCallOpen || len(d.replicas) > 0
	if d.announced {
		d.out.Warn(0, fmt.Sprintf("this node's log ended in damage, as after a power cut, so it may have lost writes; "+
			"its %d replicas in doubt do not count towards a majority until a leader has caught them up", len(d.replicas)))
	}
	if soleVoters > 0 {
		d.out.Warn(0, fmt.Sprintf(
			"%d shards have no other replica to ask, and are served as they are; their last writes may be missing", soleVoters))
	}
}

// record stores a new replica's doubt, if it is in doubt.
func (d *doubts) record(r *replica) {
	if r.raft.InDoubt() {
		status := r.raft.Status()
		d.disk.putHardState(r.Address, raft.HardState{Term: status.Term, Vote: status.Vote, InDoubt: true})
		d.replicas = append(d.replicas, r)
	}
}

// noteSoundLog sets firstAfterLoss once a replica is out of doubt. Its log then reaches the entry that ended the doubt.
func (d *doubts) noteSoundLog(r *replica) {
	if d.rollCallOpen && r.firstAfterLoss == 0 && !r.raft.InDoubt() {
		r.firstAfterLoss = r.raft.Status().Last.Index + 1
	}
}

// followsLoss reports whether an entry is known to have been committed after any loss of writes on this node.
func (r *replica) followsLoss(entry raft.Index) bool {
	return r.firstAfterLoss != 0 && entry >= r.firstAfterLoss
}

func (d *doubts) closeRollCall() {
	d.rollCallOpen = false
	d.disk.journal.PutRollCall(false)
}

// tick tells the operator when the last doubt has ended.
func (d *doubts) tick() {
	for len(d.replicas) > 0 && (d.replicas[0].removed() || !d.replicas[0].raft.InDoubt()) {
		pop(&d.replicas)
	}
	if d.announced && len(d.replicas) == 0 && !d.rollCallOpen {
		d.announced = false
		d.replicas = nil
		d.out.Inform("no replica is in doubt any more")
	}
}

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
	env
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
	frame := c.out.Frame(p.ID(), LogTraffic, turn.ItemBytes*len(roll.Shards))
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
		c.set.findOrCreate(store.Address{Shard: id, Replica: listed}, true)
	} else {
		c.set.raiseTombstone(id, goneBelow)
	}
	return true
}
