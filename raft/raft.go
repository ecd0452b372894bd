package raft

// Raft is one replica. It is not safe for concurrent use.
type Raft struct {
	id    ID
	cfg   *Config
	state HardState
	log   log
	out   outbox

	role     Role
	leader   ID
	quiesced bool
	// replicated is how far every member is known to hold the log.
	replicated Index
	// nonce is not 0 while the replica is in doubt.
	nonce Nonce
	// stopped is why the replica has stopped, or nil.
	stopped error
	// witness says that a stopped replica still votes and takes entries.
	witness bool

	election election
	// lead is nil unless this replica leads, so nothing of one term's leadership survives into the next.
	lead *leadership
}

// New starts a replica as a follower with no leader.
func New(id ID, cfg *Config, saved Saved) *Raft {
	r := &Raft{id: id, cfg: cfg, state: saved.HardState, log: newLog(saved)}
	r.out.writtenState, r.out.syncedTerm = saved.HardState, saved.Term
	if saved.InDoubt {
		r.nonce = Nonce(cfg.Rand.Uint64() | 1)
	}
	r.becomeFollower(max(r.state.Term, r.log.last().Term), 0)
	return r
}

// Status is the replica's state in brief.
func (r *Raft) Status() Status {
	return Status{
		ID: r.id, Role: r.role, Term: r.state.Term, Vote: r.state.Vote, Leader: r.leader,
		Cut: r.log.truncated, Last: r.log.last(), Synced: r.log.synced, Commit: r.log.commit, Applied: r.log.applied,
		InDoubt: r.state.InDoubt, Stopped: r.stopped != nil,
	}
}

// Leader is the replica believed to lead, or 0.
func (r *Raft) Leader() ID { return r.leader }

// Term is the latest term that the replica knows of.
func (r *Raft) Term() Term { return r.state.Term }

// Tick says that one heartbeat interval has passed.
func (r *Raft) Tick() {
	switch {
	case r.quiesced:
	case r.role == Leader:
		r.tickLeader()
	default:
		r.tickElection()
	}
}

// Step takes a message from another replica.
func (r *Raft) Step(m Message) {
	if m.Term < r.state.Term {
		r.rejectStale(m)
		return
	}
	// A pre-vote and its grant carry a term that nobody has reached yet.
	hypothetical := m.Kind == PreVote || m.Kind == PreVoteReply && !m.Rejected
	if m.Term > r.state.Term && !hypothetical {
		r.becomeFollower(m.Term, 0)
	}
	if r.stopped != nil {
		r.stepStopped(m)
		return
	}
	switch m.Kind {
	case PreVote:
		r.onPreVote(m)
	case Vote:
		r.onVote(m)
	case PreVoteReply, VoteReply:
		r.onBallot(m)
	case Append:
		r.onAppend(m)
	case AppendReply:
		r.onAppendReply(m)
	case TakeOver:
		r.CampaignNow()
	case Stopped:
		r.onStopped(m)
	}
}

// rejectStale tells a sender from an earlier term about this one. Otherwise a deposed leader could lead on,
// and a replica with the best log but a low term could pre-vote for ever.
func (r *Raft) rejectStale(m Message) {
	switch m.Kind {
	case PreVote:
		r.Wake()
		r.send(Message{Kind: PreVoteReply, To: m.From, Rejected: true})
	case Vote:
		r.send(Message{Kind: VoteReply, To: m.From, Rejected: true})
	case Append:
		r.send(Message{Kind: AppendReply, To: m.From, Rejected: true})
	default:
	}
}

func (r *Raft) becomeFollower(term Term, leader ID) {
	if term > r.state.Term {
		r.state = HardState{Term: term, InDoubt: r.state.InDoubt}
		r.election.leaderlessTerms++
	}
	r.role, r.leader = Follower, leader
	r.lead = nil
	r.quiesced = false
	r.restartElectionTimer()
}
