package raft

import "slices"

// A replica is in doubt when its disk may have lost writes that it had synced: see HardState.InDoubt. It may have
// forgotten entries that it acknowledged, a vote, or a term that it led, so a majority that rests on it proves nothing.
// The remedy follows protocol-aware recovery (Alagappan et al., FAST 2018):
//
//   - An election or a commit needs a majority of voters that are not in doubt, or else every voter. Either set includes
//     one that remembers what any earlier majority did, unless all of that majority have lost it.
//   - The doubt ends when the replica holds a committed entry that was appended after the leader heard of the doubt.
//     It then has all that it ever acknowledged, and no candidate that got a forgotten vote can still win.

// Nonce names one run of a replica in doubt, so that a late message from or to another run is not taken for this one's.
// It is 0 for a replica that is not in doubt.
type Nonce uint64

// doubt is what a leader knows of a follower's doubt. It is zero if the follower is not in doubt.
type doubt struct {
	nonce Nonce
	// endsAt is an entry that was appended after the leader heard the nonce.
	endsAt Index
	// told says that the follower has been sent word of the end.
	told bool
}

// InDoubt reports whether the replica has yet to regain whatever its disk may have lost.
func (r *Raft) InDoubt() bool { return r.state.InDoubt }

// DismissDoubt ends the replica's doubt. A host may call it only with proof that the replica's group began after the loss,
// so that the replica has forgotten nothing.
func (r *Raft) DismissDoubt() {
	r.state.InDoubt = false
	r.nonce = 0
}

// doubts reports whether this leader takes a member to be in doubt.
func (r *Raft) doubts(id ID) bool {
	if id == r.id {
		return r.state.InDoubt
	}
	return r.lead.follower(id).doubt.nonce != 0
}

// noteDoubt records the nonce in a follower's reply. For a new doubt it appends the empty entry that will end the doubt.
func (r *Raft) noteDoubt(f *progress, nonce Nonce) {
	if nonce == f.doubt.nonce {
		return
	}
	if nonce != 0 || !f.recovered(r.log.commit) {
		// The reply is from another run than the earlier ones, whose log may have been longer.
		f.forgetMatch()
	}
	f.doubt = doubt{nonce: nonce}
	if nonce != 0 {
		f.doubt.endsAt = r.appendAsLeader(Entry{})
	}
}

// takeFollowersCommit takes a commit index that a follower had from an earlier leader. While voters are in doubt, this
// leader may be unable to commit anything until one has a snapshot, which may have to include those entries.
func (r *Raft) takeFollowersCommit(ack Message) {
	if ack.Commit > r.log.commit && slices.ContainsFunc(r.log.members.Voters, r.doubts) {
		r.log.commit = max(r.log.commit, min(ack.Commit, ack.Index, r.log.synced))
	}
}

// recovered reports whether the follower is in doubt but now holds the committed entry that ends the doubt. Every Append
// then tells the follower so.
func (f *progress) recovered(commit Index) bool {
	return f.doubt.nonce != 0 && min(f.match, commit) >= f.doubt.endsAt
}

// resolveDoubts ends every doubt that can end, the leader's own included. It does not wait for a tick, because only replicas
// that are not in doubt can acknowledge a ReadIndex request.
func (r *Raft) resolveDoubts() {
	if r.state.InDoubt && r.log.commit >= r.lead.termStart {
		r.DismissDoubt()
	}
	for _, f := range r.lead.followers {
		if f.recovered(r.log.commit) && !f.doubt.told {
			f.doubt.told = true
			r.heartbeat(f)
		}
	}
}
