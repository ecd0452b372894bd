package raft

import "slices"

// Quiet reports whether the replica needs no ticks. A group goes quiet when it has been idle for Config.QuietTicks and
// every follower that is not down has confirmed the last entry and its commit. A proposal or a pre-vote wakes it.
//
// A quiet replica cannot notice a failure, so its host must: it calls ForgetLeader when the leader's machine falls silent
// or restarts, and Wake when a follower's does or comes back. A leader that steps down needs no help, since its pre-votes
// tell the followers.
func (r *Raft) Quiet() bool { return r.quiet }

// Wake ends quiet, and makes a leader hear from every follower again before the next.
func (r *Raft) Wake() {
	if r.quiet && r.role == Follower {
		// Withdrawing its agreement wakes the leader, whose sleep this replica would otherwise take for silence.
		at := r.log.position(r.log.commit)
		r.sendSynced(Message{Kind: AppendReply, To: r.leader, Index: at.Index, LogTerm: at.Term})
	}
	r.quiet = false
	if r.role == Leader {
		r.lead.idleTicks = 0
		for _, f := range r.lead.followers {
			f.quiet = false
		}
	}
}

// seekLeader wakes a quiet leader for a learner, which cannot campaign, with a pre-vote for a term already taken.
func (r *Raft) seekLeader() {
	if r.role != Follower || !slices.Contains(r.log.members.Learners, r.id) {
		return
	}
	r.restartElectionTimer()
	for _, id := range r.otherVoters() {
		r.send(Message{Kind: PreVote, To: id})
	}
}

func (r *Raft) readyForQuiet() bool {
	last := r.log.last().Index
	behind := func(f *progress) bool { return (f.match != last || r.recovered(f)) && !r.down(f.id) }
	return r.cfg.QuietTicks > 0 && r.lead.idleTicks >= r.cfg.QuietTicks && r.lead.transferee == 0 &&
		r.log.commit == last && !slices.ContainsFunc(r.lead.followers, behind)
}

func (r *Raft) noteQuiet(f *progress, reply Message) {
	f.quiet = reply.Quiet && reply.Index == r.log.last().Index && r.readyForQuiet()
	r.settleQuiet()
}

func (r *Raft) settleQuiet() {
	awake := func(f *progress) bool { return !f.quiet && !r.down(f.id) }
	reachable := func(id ID) bool { return id == r.id || !r.down(id) }
	r.quiet = r.readyForQuiet() && !slices.ContainsFunc(r.lead.followers, awake) && r.log.members.Quorum(reachable, r.doubts)
}
