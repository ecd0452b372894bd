package raft

import "slices"

// Quiet reports whether the replica is quiesced, and so needs no ticks. A group quiesces when it has been idle for
// Config.QuietTicks and every follower that is not down has confirmed the last entry and its commit. A proposal or a
// pre-vote wakes the group.
//
// A quiesced replica cannot notice a failure, so its host must. The host calls ForgetLeader when the leader's machine falls
// silent or restarts, and Wake when a follower's does or comes back. A leader that steps down needs no help, since its
// pre-votes tell the followers.
func (r *Raft) Quiet() bool { return r.quiesced }

// Wake unquiesces the replica. A leader must then hear from every follower again before it quiesces.
func (r *Raft) Wake() {
	if r.quiesced && r.role == Follower {
		// A reply without Quiet wakes the leader. Otherwise this replica would take the quiesced leader for a dead one.
		at := r.log.position(r.log.commit)
		r.sendSynced(Message{Kind: AppendReply, To: r.leader, Index: at.Index, LogTerm: at.Term})
	}
	r.quiesced = false
	if r.role == Leader {
		r.lead.idleTicks = 0
		for _, f := range r.lead.followers {
			f.quiesced = false
		}
	}
}

// wakeLeader lets a learner, which cannot campaign, wake a quiesced leader. It sends a pre-vote for a term already taken.
func (r *Raft) wakeLeader() {
	if r.role != Follower || !slices.Contains(r.log.members.Learners, r.id) {
		return
	}
	r.restartElectionTimer()
	for _, id := range r.log.members.votersExcept(r.id) {
		r.send(Message{Kind: PreVote, To: id})
	}
}

// canQuiesce reports whether the leader has been idle for long enough, and has nothing to send to any follower that is up.
func (r *Raft) canQuiesce() bool {
	last := r.log.last().Index
	behind := func(f *progress) bool { return (f.match != last || f.recovered(r.log.commit)) && !r.cfg.down(f.id) }
	return r.cfg.QuietTicks > 0 && r.lead.idleTicks >= r.cfg.QuietTicks && r.lead.transferee == 0 &&
		r.log.commit == last && !slices.ContainsFunc(r.lead.followers, behind)
}

// noteQuiesced records whether a follower's reply agrees to quiesce.
func (r *Raft) noteQuiesced(f *progress, reply Message) {
	f.quiesced = reply.Quiet && reply.Index == r.log.last().Index && r.canQuiesce()
	r.maybeQuiesce()
}

// maybeQuiesce quiesces the leader if every follower that is up has agreed and a quorum is up, and otherwise keeps it awake.
func (r *Raft) maybeQuiesce() {
	awake := func(f *progress) bool { return !f.quiesced && !r.cfg.down(f.id) }
	reachable := func(id ID) bool { return id == r.id || !r.cfg.down(id) }
	r.quiesced = r.canQuiesce() && !slices.ContainsFunc(r.lead.followers, awake) && r.log.members.Quorum(reachable, r.doubts)
}
