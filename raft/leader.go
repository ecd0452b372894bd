package raft

import (
	"cmp"
	"slices"
)

type leadership struct {
	// followers is every other member, in order of id.
	followers []*progress
	// termStart is the first entry of the term.
	termStart Index
	idleTicks int

	transferee    ID
	transferTicks int
}

func (l *leadership) follower(id ID) *progress {
	for _, f := range l.followers {
		if f.id == id {
			return f
		}
	}
	return nil
}

func (r *Raft) becomeLeader() {
	r.role, r.leader = Leader, r.id
	r.lead = &leadership{}
	r.inferCommit()
	r.trackMembers()
	r.lead.termStart = r.appendAsLeader(Entry{})
	for _, f := range r.lead.followers {
		f.doubt = doubt{nonce: r.election.ballotOf(f.id).doubt, endsAt: r.lead.termStart}
	}
	r.restartElectionTimer()
}

// inferCommit advances the commit index to the last change of membership but one. A leader appends a change only once the
// one before is committed. A new voter may need a snapshot that lists it before this leader can commit anything itself.
func (r *Raft) inferCommit() {
	if r.log.membersIndex > r.log.commit {
		_, previous := r.log.membersAt(r.log.membersIndex - 1)
		r.log.commit = max(r.log.commit, previous)
	}
}

// trackMembers makes the list of followers agree with the membership.
func (r *Raft) trackMembers() {
	var followers []*progress
	for _, id := range r.log.members.All() {
		if id == r.id {
			continue
		}
		f := r.lead.follower(id)
		if f == nil {
			last := r.log.last().Index
			f = &progress{id: id, next: last + 1, round: catchUp{target: last}}
		}
		followers = append(followers, f)
	}
	r.lead.followers = followers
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

// appendAsLeader leaves the sending to Ready, so that the entries of one turn share a message.
func (r *Raft) appendAsLeader(e Entry) Index {
	r.Wake()
	e.Index, e.Term = r.log.last().Index+1, r.state.Term
	r.log.append(e)
	if e.Members != nil {
		r.trackMembers()
	}
	return e.Index
}

func (r *Raft) onAppendReply(m Message) {
	if r.role != Leader {
		return
	}
	f := r.lead.follower(m.From)
	if f == nil {
		return
	}
	f.silentTicks, f.stopped = 0, false
	diverged := r.diverged(m)
	r.noteDoubt(f, m.Doubt)
	switch {
	case m.Rejected:
		r.onRejected(f, m)
	case diverged:
		// The next heartbeat shows it the conflict, and it stops.
		f.probeFrom(min(m.Index, r.log.last().Index) + 1)
		f.probed = true
	default:
		r.takeFollowersCommit(m)
		r.onAccepted(f, m.Index)
	}
	r.noteQuiet(f, m)
	r.offerLeadership(f)
	r.advanceCommit()
}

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
	r.settleDoubts()
	if advances && agreed >= r.log.membersIndex && !r.log.members.IsVoter(r.id) {
		r.resign()
	}
}

// resign ends the term of a leader that has been removed, and spares the group the wait for an election.
func (r *Raft) resign() {
	// The followers must not go quiet on this heartbeat: no pre-vote will follow to wake them.
	r.Wake()
	r.Heartbeat()
	// Any voter with a longer log would refuse the heir its vote.
	heir := slices.MaxFunc(r.otherVoters(), func(a, b ID) int {
		return cmp.Compare(r.lead.follower(a).match, r.lead.follower(b).match)
	})
	r.send(Message{Kind: TakeOver, To: heir})
	r.becomeFollower(r.state.Term, 0)
}

func (r *Raft) tickLeader() {
	r.lead.idleTicks++
	r.tickTransfer()
	for _, f := range r.lead.followers {
		if !f.quiet {
			f.tick(r.cfg)
		}
	}
	// Check-quorum (thesis §6.2): a leader that cannot commit must not keep callers and followers waiting.
	heard := func(id ID) bool {
		return id == r.id || !r.down(id) && r.lead.follower(id).silentTicks < r.cfg.PatienceTicks
	}
	if !r.log.members.Quorum(heard, r.doubts) {
		r.becomeFollower(r.state.Term, 0)
		return
	}
	for _, f := range r.lead.followers {
		if !f.quiet && !f.sentThisTick {
			r.heartbeat(f)
		}
		f.sentThisTick = false
	}
	r.settleQuiet()
}

// Heartbeat tells the followers the commit index now. Otherwise it travels with the next entries, or at a tick.
func (r *Raft) Heartbeat() {
	if r.role == Leader {
		for _, f := range r.lead.followers {
			r.heartbeat(f)
		}
	}
}
