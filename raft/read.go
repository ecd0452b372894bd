package raft

// Read is a linearizable read that is waiting to be confirmed (thesis §6.4).
//
// After BeginRead, the host asks the other voters whether they vouch for Term. Only answers to a question sent after
// BeginRead count. Once Confirmed, and once Index is applied, the state machine holds every write that was acknowledged
// before BeginRead. One Read serves all the callers that were waiting, and wakes no quiet group.
type Read struct {
	Term  Term
	Index Index
}

// BeginRead fails unless this replica leads and has committed in its term, before which its commit index may be low.
func (r *Raft) BeginRead() (Read, bool) {
	if r.role != Leader || r.log.commit < r.lead.termStart {
		return Read{}, false
	}
	return Read{Term: r.state.Term, Index: r.log.commit}, true
}

// Vouches reports whether the replica knows of no term after this one, and so has helped no later leader.
// One in doubt may have forgotten that it did.
func (r *Raft) Vouches(term Term) bool {
	return r.state.Term <= term && !r.state.InDoubt && r.stopped == nil
}

// Confirmed reports whether those who vouched, which may include this replica, are a majority.
func (r *Raft) Confirmed(read Read, vouched func(ID) bool) bool {
	return r.role == Leader && r.state.Term == read.Term && r.log.members.Majority(vouched)
}
