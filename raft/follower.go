package raft

// onAppend handles a leader's entries or heartbeat (etcd's MsgApp and MsgHeartbeat).
func (r *Raft) onAppend(m Message) {
	if err := r.conflict(m); err != nil {
		r.Stop(err)
		return
	}
	r.becomeFollower(r.state.Term, m.From)
	if r.state.InDoubt && m.Echo == r.nonce {
		r.DismissDoubt()
	}
	// Committed entries match every leader's, even where they have been truncated from the log.
	if m.Index >= r.log.commit && !r.log.holds(m.position()) {
		hint := r.log.couldMatch(m.position())
		r.send(Message{Kind: AppendReply, To: m.From, Rejected: true, Index: m.Index, Hint: hint.Index, LogTerm: hint.Term})
		return
	}
	r.appendAsFollower(m.Entries)
	matched := Position{Index: m.Index + Index(len(m.Entries))}
	if matched.Index < r.log.commit {
		matched = r.log.position(r.log.commit)
	}
	// The backlog is measured before this message's commit index is taken. Otherwise the entry after each large one would
	// wait for a heartbeat.
	limit := r.cfg.UnappliedBytes
	if r.witness {
		limit += witnessBytes
	}
	slow := r.log.bytes(r.log.applied, r.log.commit) > limit
	r.log.commit = max(r.log.commit, min(m.Commit, matched.Index))
	r.replicated = m.Replicated
	if slow {
		// Silence fills the leader's window, which bounds what piles up here. A later heartbeat gets the answer.
		return
	}
	// A late heartbeat may outlive its sender, whose death the host will not report twice.
	r.quiesced = m.Quiet && r.log.commit == r.log.last().Index && !r.cfg.down(m.From)
	reply := Message{Kind: AppendReply, To: m.From, Index: matched.Index, LogTerm: matched.Term, Quiet: r.quiesced}
	if r.log.commit > m.Commit {
		reply.Commit = r.log.commit
	}
	r.sendSynced(reply)
}

// appendAsFollower adds a leader's entries to the log. It drops entries only where they conflict, since a late message may
// end before the log does (§5.3).
func (r *Raft) appendAsFollower(entries []Entry) {
	for _, e := range entries {
		if e.Index <= r.log.commit || r.log.holds(Position{Index: e.Index, Term: e.Term}) {
			continue
		}
		if e.Index <= r.log.last().Index {
			r.log.dropAbove(e.Index - 1)
			r.out.dropAbove(e.Index - 1)
		}
		r.log.append(e)
	}
}
