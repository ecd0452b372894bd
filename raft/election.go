package raft

import "slices"

// maxBackoff bounds how often the wait between campaigns doubles.
const maxBackoff = 4

type election struct {
	// elapsed counts ticks since the leader was heard, or with no leader since the wait of timeout ticks began.
	elapsed, timeout int
	// barrenTerms counts the terms since there was a leader. Waiting longer after each lets slow disks finish a vote.
	barrenTerms int
	granted     []ballot
	// drafted says that this learner has refused its vote to a replica that counts on it, for having the better log.
	drafted bool
}

// ballot is a vote or a pre-vote that was granted.
type ballot struct {
	voter ID
	doubt Nonce
}

// ballotOf is zero if the voter has granted none.
func (e *election) ballotOf(voter ID) ballot {
	if i := slices.IndexFunc(e.granted, func(b ballot) bool { return b.voter == voter }); i >= 0 {
		return e.granted[i]
	}
	return ballot{}
}

func (r *Raft) restartElectionTimer() {
	e := &r.election
	e.elapsed, e.granted = 0, nil
	if r.leader != 0 {
		e.barrenTerms, e.drafted = 0, false
		return
	}
	least := r.cfg.ElectionTicks << min(max(e.barrenTerms-1, 0), maxBackoff)
	e.timeout = least + r.cfg.Rand.IntN(least)
}

func (r *Raft) tickElection() {
	r.election.elapsed++
	switch {
	case r.leader != 0 && r.election.elapsed >= r.cfg.PatienceTicks:
		r.ForgetLeader()
		r.election.timeout -= r.cfg.ElectionTicks
	case r.leader == 0 && r.election.elapsed >= r.election.timeout:
		r.Campaign()
		r.seekLeader()
	}
}

// ForgetLeader makes a follower give up on its leader without waiting, so that it grants pre-votes.
// It is for a host that knows better, and being wrong does no harm.
func (r *Raft) ForgetLeader() {
	if r.role == Follower && r.leader != 0 {
		r.becomeFollower(r.state.Term, 0)
	}
}

// Campaign starts an election with a pre-vote, which fails without a trace if a majority still hears a leader.
func (r *Raft) Campaign() {
	if r.stopped != nil {
		r.becomeFollower(r.state.Term, 0)
		r.announceStop()
	}
	if !r.mayCampaign() {
		return
	}
	r.becomeFollower(r.state.Term, 0)
	r.role = PreCandidate
	for _, id := range r.otherVoters() {
		r.askPreVote(id)
	}
	r.count(ballot{voter: r.id, doubt: r.nonce})
}

// CampaignNow starts an election with no pre-vote, which deposes any leader.
func (r *Raft) CampaignNow() {
	if !r.mayCampaign() {
		return
	}
	r.becomeFollower(r.state.Term+1, 0)
	r.role, r.state.Vote = Candidate, r.id
	// The requests describe a log that a crash must not shorten, and the own vote counts once it cannot be forgotten.
	last := r.log.last()
	r.sendSynced(Message{Kind: VoteReply, To: r.id, Echo: r.nonce})
	for _, id := range r.otherVoters() {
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

// mayCampaign includes a voter whose removal is not known to be committed: its log may be the only one that can win.
// So may a learner's, if a rival holds a promotion that a later leader overwrote. Neither counts its own vote.
func (r *Raft) mayCampaign() bool {
	committed, _ := r.log.membersAt(r.log.commit)
	return r.role != Leader && r.stopped == nil && (r.log.members.IsVoter(r.id) || committed.IsVoter(r.id) || r.election.drafted)
}

func (r *Raft) otherVoters() []ID {
	members := r.log.members
	return slices.DeleteFunc(members.All(), func(id ID) bool { return id == r.id || !members.IsVoter(id) })
}

func (r *Raft) askPreVote(id ID) {
	last := r.log.last()
	r.send(Message{Kind: PreVote, To: id, Term: r.state.Term + 1, Index: last.Index, LogTerm: last.Term})
}

// onPreVote, like onVote, ignores membership: a learner may have been promoted without knowing it.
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
		r.election.drafted = slices.Contains(r.log.members.Learners, r.id)
		r.Campaign()
	}
}

// betterCandidate prefers the longer log. When a host reports a dead leader, all its followers campaign in the same
// instant; a fixed order then keeps them from splitting the vote. It differs from term to term and log to log,
// to spread leaders, and holds only briefly, so that a replica that cannot win does not block one that can.
func (r *Raft) betterCandidate(rival Message) bool {
	last := r.log.last()
	if rival.position() != last {
		return rival.position().behind(last)
	}
	lowerFirst := (uint64(last.Index)+uint64(rival.Term))%2 == 0
	return r.role == PreCandidate && r.election.elapsed < 2 && (r.id < rival.From) == lowerFirst
}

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

func (r *Raft) onBallot(m Message) {
	preVote := m.Kind == PreVoteReply && r.role == PreCandidate && m.Term == r.state.Term+1
	vote := m.Kind == VoteReply && r.role == Candidate && m.Echo == r.nonce
	if (preVote || vote) && !m.Rejected {
		r.count(ballot{voter: m.From, doubt: m.Doubt})
	}
}

func (r *Raft) count(b ballot) {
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
