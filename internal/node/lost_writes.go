package node

import (
	"fmt"
	"iter"

	"github.com/shardd/shardd/internal/node/turn"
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

// noteSoundLog sets newFrom once a replica is out of doubt. Its log then reaches the entry that ended the doubt.
func (d *doubts) noteSoundLog(r *replica) {
	if d.rollCallOpen && r.newFrom == 0 && !r.raft.InDoubt() {
		r.newFrom = r.raft.Status().Last.Index + 1
	}
}

// followsLoss reports whether an entry is known to have been committed after any loss of writes on this node.
func (r *replica) followsLoss(entry raft.Index) bool { return r.newFrom != 0 && entry >= r.newFrom }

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
