package raft

// mode is how a leader replicates to one follower (etcd's StateProbe, StateReplicate and StateSnapshot).
//
//	probing ──accepted──► replicating ──rejected──► probing
//	   └──► snapshotting ◄──┘ when the entries it needs are truncated; left when it has them or the snapshot ends
type mode uint8

const (
	// probing looks for the place where the logs agree, one message at a time.
	probing mode = iota
	// replicating sends without waiting, up to the window.
	replicating
	// snapshotting sends no entries while the host sends a snapshot.
	snapshotting
)

// progress is what a leader knows of one follower.
type progress struct {
	id ID
	// match is synced on the follower; next is the first entry not yet sent. Between them lies what is in flight.
	match, next Index
	mode        mode
	// probed says that a probe is out. If it is lost, heartbeats repeat the question.
	probed bool
	// restoring lasts from when the follower needs a snapshot until it is within a window of the log's end.
	restoring bool
	// loadTicks is how much longer to wait for entries that the host is fetching from disk, which nothing may overtake.
	loadTicks int
	// silentTicks counts the ticks since the follower's last reply.
	silentTicks  int
	sentThisTick bool
	quiesced     bool
	round        catchUp
	doubt        doubt
	// stopped says that the follower takes no entries, and witness that it takes them but applies none.
	stopped, witness bool
}

// catchUp judges a follower in rounds, each of which ends when the follower holds what the leader had at the start. A short
// round means that the follower could vote without holding up commits (thesis §4.2.1).
type catchUp struct {
	target Index
	ticks  int
	done   bool
}

func (f *progress) tick(cfg *Config) {
	f.silentTicks++
	f.loadTicks = max(f.loadTicks-1, 0)
	f.round.ticks++
	f.round.done = f.round.done && f.round.ticks <= cfg.ElectionTicks
}

func (f *progress) probeFrom(next Index) {
	f.mode, f.next = probing, next
	f.probed = false
	f.loadTicks = 0
}

// forgetMatch resets the match index of a follower that may no longer hold what it has acknowledged.
func (f *progress) forgetMatch() {
	f.match = 0
	if f.mode != snapshotting {
		f.probeFrom(f.next)
	}
}

// CaughtUp reports whether this replica leads and the follower is keeping up with it.
func (r *Raft) CaughtUp(id ID) bool {
	f := r.lead.follower(id)
	return f != nil && f.mode == replicating && f.round.done && !r.cfg.down(id)
}

// onAccepted records that the follower's log matches the leader's through index (etcd's MaybeUpdate).
func (f *progress) onAccepted(index Index, l *log, cfg *Config) {
	f.match = max(f.match, index)
	switch {
	case f.mode == probing && index+1 >= f.next, f.mode == snapshotting && index >= l.truncated.Index:
		f.mode, f.next = replicating, f.match+1
	case index+1 >= f.next:
		f.next = index + 1
		f.loadTicks = 0
	}
	last := l.last().Index
	f.restoring = f.restoring && (f.mode != replicating || l.bytes(f.match, last) > cfg.WindowBytes)
	if f.match >= f.round.target {
		f.round = catchUp{target: last, done: f.round.ticks <= cfg.ElectionTicks || f.match == last}
	}
}

// onRejected goes back to probing from the follower's hint, unless the rejection is stale (etcd's MaybeDecrTo).
func (f *progress) onRejected(m Message, l *log) {
	outdated := m.Index <= f.match || f.mode == probing && m.Index != f.next-1
	if outdated || f.mode == snapshotting {
		return
	}
	// If the place lies below the truncated index this gives index 0, which leads to a snapshot.
	agree := l.couldMatch(Position{Index: m.Hint, Term: m.LogTerm})
	f.probeFrom(max(agree.Index, f.match) + 1)
}

// replicate sends a follower whatever its mode and window allow (etcd's maybeSendAppend).
func (r *Raft) replicate(f *progress) {
	if f.mode == snapshotting || f.stopped || r.cfg.down(f.id) {
		return
	}
	if f.next <= r.log.truncated.Index {
		f.mode = snapshotting
		f.restoring = true
		r.out.snapshots = append(r.out.snapshots, f.id)
		return
	}
	last := r.log.last().Index
	if f.mode == probing {
		r.probe(f, last)
		return
	}
	for f.next <= last && f.loadTicks == 0 && r.window(f) > 0 {
		m := r.appendAfter(f, f.next-1)
		if f.next <= r.log.released {
			m.Entries = r.log.loadable(m.Index, r.window(f), r.cfg.MessageBytes)
			r.out.loads = append(r.out.loads, m)
			f.loadTicks = r.cfg.PatienceTicks
		} else {
			m.Entries = r.log.entries(m.Index, last, min(r.cfg.MessageBytes, r.window(f)))
			r.send(m)
		}
		f.next += Index(len(m.Entries))
		f.sentThisTick = true
	}
}

// window is how many more bytes a follower may be sent (etcd's Inflights). Once entries in flight have been truncated their
// size is unknown, and the window is shut until they are acknowledged.
func (r *Raft) window(f *progress) int {
	if f.match < r.log.truncated.Index {
		return 0
	}
	return r.cfg.WindowBytes - r.log.bytes(f.match, f.next-1)
}

// probe sends one Append to find out whether the follower's log agrees. The Append carries entries unless that would take a
// read of the disk.
func (r *Raft) probe(f *progress, last Index) {
	if f.probed {
		return
	}
	m := r.appendAfter(f, f.next-1)
	if f.next > r.log.released {
		m.Entries = r.log.entries(m.Index, last, r.cfg.MessageBytes)
	}
	r.send(m)
	f.probed = true
}

// heartbeat sends an empty Append. It names the last entry sent, so a follower that lost a message rejects the heartbeat and
// gets the message again.
func (r *Raft) heartbeat(f *progress) {
	if r.cfg.down(f.id) {
		return
	}
	previous := f.next - 1
	if f.loadTicks > 0 || f.mode == snapshotting {
		previous = f.match
	}
	m := r.appendAfter(f, max(previous, r.log.truncated.Index))
	m.Quiet = r.canQuiesce()
	r.send(m)
}

// appendAfter builds an Append, so far without entries, that follows the entry at previous.
func (r *Raft) appendAfter(f *progress, previous Index) Message {
	m := Message{
		Kind: Append, From: r.id, To: f.id, Term: r.state.Term,
		Index: previous, LogTerm: r.log.position(previous).Term, Commit: r.log.commit, Replicated: r.replicatedIndex(),
	}
	if f.recovered(r.log.commit) {
		m.Echo = f.doubt.nonce
	}
	return m
}

// replicatedIndex is how far every member is known to hold the committed log.
func (r *Raft) replicatedIndex() Index {
	if r.role != Leader {
		return r.replicated
	}
	index := r.log.commit
	for _, f := range r.lead.followers {
		index = min(index, f.match)
	}
	return index
}
