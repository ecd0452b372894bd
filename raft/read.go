package raft

// Read is a ReadIndex request: a linearizable read that is waiting to be confirmed (thesis §6.4).
//
// After BeginRead, the host asks the other voters whether they acknowledge Term: see Vouches. Only answers to a question
// sent after BeginRead count. Once Confirmed, and once Index is applied, the state machine holds every write that was
// acknowledged before BeginRead. One Read serves all the callers that were waiting, and wakes no quiesced group.
type Read struct {
	Term  Term
	Index Index
}

// BeginRead starts a ReadIndex request. It fails unless this replica leads and has committed in its term, before which its
// commit index may be low.
func (r *Raft) BeginRead() (Read, bool) {
	if r.role != Leader || r.log.commit < r.lead.termStart {
		return Read{}, false
	}
	return Read{Term: r.state.Term, Index: r.log.commit}, true
}

// Vouches reports whether the replica acknowledges a ReadIndex request: it knows of no term after this one, and so has
// helped no later leader. A replica in doubt may have forgotten that it did.
func (r *Raft) Vouches(term Term) bool {
	return r.state.Term <= term && !r.state.InDoubt && r.stopped == nil
}

// Confirmed reports whether a majority, which may include this replica, has acknowledged a ReadIndex request.
func (r *Raft) Confirmed(read Read, vouched func(ID) bool) bool {
	return r.role == Leader && r.state.Term == read.Term && r.log.members.Majority(vouched)
}
