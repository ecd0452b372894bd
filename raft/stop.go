package raft

import "fmt"

// Stop takes the replica out of its group for the rest of its run. The replica no longer leads, votes, acknowledges reads or
// takes entries, and it tells the leader so, whose host should replace it. A replica stops by itself, with ErrConflict, when
// a leader contradicts what the replica knows to be committed.
func (r *Raft) Stop(cause error) {
	if r.stopped == nil || r.witness {
		r.stopped = cause
		r.witness = false
		r.announceStop()
	}
}

// StopApplying is Stop for a replica whose log is sound, but whose host cannot apply it. Until it is replaced it stays a
// witness, which votes and takes entries: while another voter is in doubt, the group can do nothing without it.
func (r *Raft) StopApplying(cause error) {
	if r.stopped == nil {
		r.stopped = cause
		r.witness = true
		r.announceStop()
	}
}

// witnessBytes is how much more a witness takes than another follower that applies nothing.
const witnessBytes = 1 << 20

// stepStopped is Step for a replica that has stopped.
func (r *Raft) stepStopped(m Message) {
	if m.Kind == Append {
		r.sendStopped(m.From)
	}
	switch {
	case !r.witness:
	case m.Kind == PreVote:
		r.onPreVote(m)
	case m.Kind == Vote:
		r.onVote(m)
	case m.Kind == Append:
		r.onAppend(m)
	}
}

func (r *Raft) sendStopped(to ID) { r.send(Message{Kind: Stopped, To: to, Rejected: !r.witness}) }

// Stopped says why the replica has stopped, or is nil.
func (r *Raft) Stopped() error { return r.stopped }

// HasStopped reports whether this replica leads, and a follower has said that it has stopped.
func (r *Raft) HasStopped(id ID) bool {
	f := r.lead.follower(id)
	return f != nil && (f.stopped || f.witness)
}

// announceStop steps down and tells every voter that this replica has stopped. Answering Appends would not be enough,
// because a quiesced leader sends none.
func (r *Raft) announceStop() {
	r.becomeFollower(r.state.Term, 0)
	r.restartElectionTimer()
	for _, id := range r.log.members.votersExcept(r.id) {
		r.sendStopped(id)
	}
}

// onStopped handles another replica's word that it has stopped, whether that replica is the leader or a follower.
func (r *Raft) onStopped(m Message) {
	if m.From == r.leader {
		r.ForgetLeader()
	}
	switch f := r.lead.follower(m.From); {
	case f == nil:
	case !m.Rejected:
		f.witness = true
	case !f.stopped:
		f.stopped = true
		f.forgetMatch()
		r.Wake()
	}
}

// conflict says how an Append shows that Raft's guarantees have been broken, if it does. That takes a disk which lost synced
// writes unnoticed, or the same loss on a whole majority.
func (r *Raft) conflict(m Message) error {
	if r.role == Leader {
		return fmt.Errorf("%w: another replica also leads term %d", ErrConflict, m.Term)
	}
	at := m.position()
	for _, e := range m.Entries {
		if e.Index > r.log.commit {
			break
		}
		at = Position{Index: e.Index, Term: e.Term}
	}
	if r.log.contradicts(at) {
		return fmt.Errorf("%w: the leader of term %d has entry %d of term %d, and this replica has committed others through %d",
			ErrConflict, m.Term, at.Index, at.Term, r.log.commit)
	}
	return nil
}

// diverged reports whether a follower acknowledges an entry that the leader's log lacks.
func (l *log) diverged(ack Message) bool {
	return ack.Index > l.last().Index || ack.LogTerm != 0 && ack.Index >= l.truncated.Index && !l.holds(ack.position())
}
