package raft

import (
	"cmp"
	"slices"
)

// leadership is the state that only a leader has. It lasts for one term.
type leadership struct {
	// followers is every other member, in order of id.
	followers []*progress
	// termStart is the first entry of the term.
	termStart Index
	// idleTicks counts the ticks since the group was last woken.
	idleTicks int

	// transferee is the target of the leadership transfer under way, or 0, and transferTicks the time that is left for it.
	transferee    ID
	transferTicks int
}

// follower returns a member's progress. It returns nil if id is no follower, or if l is nil because the replica does not
// lead.
func (l *leadership) follower(id ID) *progress {
	if l == nil {
		return nil
	}
	for _, f := range l.followers {
		if f.id == id {
			return f
		}
	}
	return nil
}

// tick advances the leader's timers and those of the followers that are awake. It abandons a transfer that has timed out.
func (l *leadership) tick(cfg *Config) {
	l.idleTicks++
	l.transferTicks = max(l.transferTicks-1, 0)
	if l.transferTicks == 0 {
		l.transferee = 0
	}
	for _, f := range l.followers {
		if !f.quiesced {
			f.tick(cfg)
		}
	}
}

func (r *Raft) becomeLeader() {
	r.role, r.leader = Leader, r.id
	r.lead = &leadership{}
	r.log.inferCommit()
	r.lead.trackMembers(r.id, r.log.members, r.log.last().Index)
	r.lead.termStart = r.appendAsLeader(Entry{})
	for _, f := range r.lead.followers {
		f.doubt = doubt{nonce: r.election.ballotOf(f.id).doubt, endsAt: r.lead.termStart}
	}
	r.restartElectionTimer()
}

// trackMembers makes the list of followers agree with the membership.
func (l *leadership) trackMembers(self ID, members Membership, last Index) {
	var followers []*progress
	for _, id := range members.All() {
		if id == self {
			continue
		}
		f := l.follower(id)
		if f == nil {
			f = &progress{id: id, next: last + 1, round: catchUp{target: last}}
		}
		followers = append(followers, f)
	}
	l.followers = followers
}

// HasRoom reports whether Propose would succeed.
func (r *Raft) HasRoom() bool {
	return r.role == Leader && r.lead.transferee == 0 &&
		r.log.bytes(r.log.commit, r.log.last().Index) < r.cfg.UncommittedBytes &&
		r.log.bytes(r.log.applied, r.log.commit) < r.cfg.UnappliedBytes
}

// Propose appends data to the log, and keeps the slice. It is committed if an entry of this term is applied at that index.
func (r *Raft) Propose(data []byte) (Index, error) {
	if r.role != Leader {
		return 0, ErrNotLeader
	}
	if !r.HasRoom() {
		return 0, ErrBusy
	}
	return r.appendAsLeader(Entry{Data: data}), nil
}

// appendAsLeader appends an entry in this term. It leaves the sending to Ready, so that the entries of one turn share a
// message.
func (r *Raft) appendAsLeader(e Entry) Index {
	r.Wake()
	e.Index, e.Term = r.log.last().Index+1, r.state.Term
	r.log.append(e)
	if e.Members != nil {
		r.lead.trackMembers(r.id, r.log.members, e.Index)
	}
	return e.Index
}

// onAppendReply updates a follower's progress from its reply, and commits what a quorum now holds.
func (r *Raft) onAppendReply(m Message) {
	f := r.lead.follower(m.From)
	if f == nil {
		return
	}
	f.silentTicks = 0
	f.stopped = false
	diverged := r.log.diverged(m)
	r.noteDoubt(f, m.Doubt)
	switch {
	case m.Rejected:
		f.onRejected(m, &r.log)
	case diverged:
		// The next heartbeat shows the follower the conflict, and the follower stops.
		f.probeFrom(min(m.Index, r.log.last().Index) + 1)
		f.probed = true
	default:
		r.takeFollowersCommit(m)
		f.onAccepted(m.Index, &r.log, r.cfg)
	}
	r.noteQuiesced(f, m)
	r.offerLeadership(f)
	r.advanceCommit()
}

// advanceCommit commits what a quorum has synced (etcd's maybeCommit). A leader resigns once its own removal is committed.
func (r *Raft) advanceCommit() {
	agreed := r.log.members.agreedDespite(r.doubts, func(id ID) Index {
		if id == r.id {
			return r.log.synced
		}
		return r.lead.follower(id).match
	})
	// A later leader can still overwrite an earlier term's entry that a majority holds, so only this term's count (§5.4.2).
	advances := agreed > r.log.commit && agreed >= r.lead.termStart
	if advances {
		r.log.commit = agreed
	}
	r.resolveDoubts()
	if advances && agreed >= r.log.membersIndex && !r.log.members.IsVoter(r.id) {
		r.resign()
	}
}

// resign ends the term of a leader that has been removed, and spares the group the wait for an election.
func (r *Raft) resign() {
	// The followers must not quiesce on this heartbeat: no pre-vote will follow to wake them.
	r.Wake()
	r.Heartbeat()
	// Any voter with a longer log would refuse the successor its vote.
	successor := slices.MaxFunc(r.log.members.votersExcept(r.id), func(a, b ID) int {
		return cmp.Compare(r.lead.follower(a).match, r.lead.follower(b).match)
	})
	r.send(Message{Kind: TakeOver, To: successor})
	r.becomeFollower(r.state.Term, 0)
}

// tickLeader is Tick for a leader: it checks the quorum, sends heartbeats, and quiesces an idle group.
func (r *Raft) tickLeader() {
	r.lead.tick(r.cfg)
	// Check-quorum (thesis §6.2): a leader that cannot commit must not keep callers and followers waiting.
	heard := func(id ID) bool {
		return id == r.id || !r.cfg.down(id) && r.lead.follower(id).silentTicks < r.cfg.PatienceTicks
	}
	if !r.log.members.Quorum(heard, r.doubts) {
		r.becomeFollower(r.state.Term, 0)
		return
	}
	for _, f := range r.lead.followers {
		if !f.quiesced && !f.sentThisTick {
			r.heartbeat(f)
		}
		f.sentThisTick = false
	}
	r.maybeQuiesce()
}

// Heartbeat tells the followers the commit index now. Otherwise it travels with the next entries, or at a tick.
func (r *Raft) Heartbeat() {
	if r.role == Leader {
		for _, f := range r.lead.followers {
			r.heartbeat(f)
		}
	}
}
