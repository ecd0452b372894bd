package raft

import "slices"

// maxBackoff bounds how often the wait between campaigns doubles.
const maxBackoff = 4

// election is a replica's election timer and the votes of its present campaign.
type election struct {
	// elapsed counts ticks since the leader was heard, or with no leader since the wait of timeout ticks began.
	elapsed, timeout int
	// leaderlessTerms counts the terms since there was a leader. Waiting longer after each lets slow disks finish a vote.
	leaderlessTerms int
	granted         []ballot
	// learnerCampaigns says that this learner may campaign, because its better log made it refuse a candidate that counts it
	// as a voter.
	learnerCampaigns bool
}

// ballot is a vote or a pre-vote that was granted.
type ballot struct {
	voter ID
	doubt Nonce
}

// ballotOf returns the ballot that a voter has granted, or the zero ballot.
func (e *election) ballotOf(voter ID) ballot {
	if i := slices.IndexFunc(e.granted, func(b ballot) bool { return b.voter == voter }); i >= 0 {
		return e.granted[i]
	}
	return ballot{}
}

// restartElectionTimer discards the ballots and restarts the timer. With no leader, it draws a new random timeout.
func (r *Raft) restartElectionTimer() {
	e := &r.election
	e.elapsed = 0
	e.granted = nil
	if r.leader != 0 {
		e.leaderlessTerms = 0
		e.learnerCampaigns = false
		return
	}
	least := r.cfg.ElectionTicks << min(max(e.leaderlessTerms-1, 0), maxBackoff)
	e.timeout = least + r.cfg.Rand.IntN(least)
}

// tickElection is Tick for a replica that does not lead: it gives up on a silent leader, or campaigns if there is none.
func (r *Raft) tickElection() {
	r.election.elapsed++
	switch {
	case r.leader != 0 && r.election.elapsed >= r.cfg.PatienceTicks:
		r.ForgetLeader()
		r.election.timeout -= r.cfg.ElectionTicks
	case r.leader == 0 && r.election.elapsed >= r.election.timeout:
		r.Campaign()
		r.wakeLeader()
	}
}

// ForgetLeader makes a follower give up on its leader without waiting, so that the follower grants pre-votes. A host calls
// it when it believes that the leader has failed. Being wrong does no harm.
func (r *Raft) ForgetLeader() {
	if r.role == Follower && r.leader != 0 {
		r.becomeFollower(r.state.Term, 0)
	}
}

// Campaign starts an election with a pre-vote, which fails without a trace if a majority still hears a leader.
func (r *Raft) Campaign() {
	if r.stopped != nil {
		r.announceStop()
	}
	if !r.mayCampaign() {
		return
	}
	r.becomeFollower(r.state.Term, 0)
	r.role = PreCandidate
	for _, id := range r.log.members.votersExcept(r.id) {
		r.askPreVote(id)
	}
	r.countBallot(ballot{voter: r.id, doubt: r.nonce})
}

// CampaignNow starts an election with no pre-vote, which deposes any leader.
func (r *Raft) CampaignNow() {
	if !r.mayCampaign() {
		return
	}
	r.becomeFollower(r.state.Term+1, 0)
	r.role = Candidate
	r.state.Vote = r.id
	// The requests describe a log that a crash must not shorten, and the own vote counts once it cannot be forgotten.
	last := r.log.last()
	r.sendSynced(Message{Kind: VoteReply, To: r.id, Echo: r.nonce})
	for _, id := range r.log.members.votersExcept(r.id) {
		r.sendSynced(Message{Kind: Vote, To: id, Index: last.Index, LogTerm: last.Term})
	}
}

// Appoint makes a voter of a new group its leader without an election, in the term that the group began in, and reports
// whether it was still in time for that. The host must be sure that it appoints one replica, once, even across crashes.
func (r *Raft) Appoint(origin Position) bool {
	inTime := r.state == HardState{Term: origin.Term} && r.leader == 0 && r.log.last() == origin && r.mayCampaign()
	if inTime {
		r.becomeLeader()
	}
	return inTime
}

// mayCampaign reports whether the replica may stand for election (etcd's promotable). A voter whose removal is not known to
// be committed may, because its log may be the only one that can win. The same can be true of a learner's log, if a rival
// holds a promotion that a later leader overwrote. Neither counts its own vote.
func (r *Raft) mayCampaign() bool {
	committed, _ := r.log.membersAt(r.log.commit)
	return r.role != Leader && r.stopped == nil && (r.log.members.IsVoter(r.id) || committed.IsVoter(r.id) || r.election.learnerCampaigns)
}

func (r *Raft) askPreVote(id ID) {
	last := r.log.last()
	r.send(Message{Kind: PreVote, To: id, Term: r.state.Term + 1, Index: last.Index, LogTerm: last.Term})
}

// onPreVote grants or refuses a pre-vote. Like onVote it ignores membership, because a learner may have been promoted
// without knowing it.
func (r *Raft) onPreVote(m Message) {
	r.Wake()
	if m.Term > r.state.Term && m.From == r.leader || m.Term > r.state.Term+1 {
		// The leader has stepped down, or its term is over.
		r.ForgetLeader()
	}
	open := m.Term > r.state.Term && r.leader == 0
	if open && !r.betterCandidate(m) {
		if r.role == PreCandidate {
			r.role = Follower
		}
		r.send(Message{Kind: PreVoteReply, To: m.From, Term: m.Term})
		return
	}
	r.send(Message{Kind: PreVoteReply, To: m.From, Rejected: true})
	// The rival has no leader either, so it would now grant what it may have refused a moment ago.
	switch {
	case open && r.role == PreCandidate:
		r.askPreVote(m.From)
	case open && r.role == Follower:
		r.election.learnerCampaigns = slices.Contains(r.log.members.Learners, r.id)
		r.Campaign()
	}
}

// betterCandidate reports whether this replica should lead rather than the rival. The more up-to-date log wins.
//
// When a host reports a dead leader, all its followers campaign in the same instant, so a fixed order breaks ties and keeps
// them from splitting the vote. The order differs from term to term and log to log, to spread leaders. It holds only
// briefly, so that a replica that cannot win does not block one that can.
func (r *Raft) betterCandidate(rival Message) bool {
	last := r.log.last()
	if rival.position() != last {
		return rival.position().behind(last)
	}
	lowerFirst := (uint64(last.Index)+uint64(rival.Term))%2 == 0
	return r.role == PreCandidate && r.election.elapsed < 2 && (r.id < rival.From) == lowerFirst
}

// onVote grants or refuses a vote. A grant is sent only once it is on disk.
func (r *Raft) onVote(m Message) {
	// A candidate in doubt may have forgotten that it won this term already, so it is not granted a vote again.
	again := r.state.Vote == m.From && m.Doubt == 0
	free := again || r.state.Vote == 0 && r.leader == 0
	if !free || m.position().behind(r.log.last()) {
		r.send(Message{Kind: VoteReply, To: m.From, Rejected: true})
		return
	}
	r.becomeFollower(r.state.Term, r.leader)
	r.state.Vote = m.From
	r.sendSynced(Message{Kind: VoteReply, To: m.From, Echo: m.Doubt})
}

// onBallot counts a granted vote or pre-vote, if it answers the present campaign.
func (r *Raft) onBallot(m Message) {
	preVote := m.Kind == PreVoteReply && r.role == PreCandidate && m.Term == r.state.Term+1
	vote := m.Kind == VoteReply && r.role == Candidate && m.Echo == r.nonce
	if (preVote || vote) && !m.Rejected {
		r.countBallot(ballot{voter: m.From, doubt: m.Doubt})
	}
}

// countBallot records a ballot. With a quorum, a pre-candidate becomes a candidate and a candidate becomes the leader.
func (r *Raft) countBallot(b ballot) {
	e := &r.election
	granted := func(id ID) bool { return e.ballotOf(id).voter != 0 }
	if !granted(b.voter) {
		e.granted = append(e.granted, b)
	}
	if !r.log.members.Quorum(granted, func(id ID) bool { return e.ballotOf(id).doubt != 0 }) {
		return
	}
	if r.role == PreCandidate {
		r.CampaignNow()
	} else {
		r.becomeLeader()
	}
}
