package raft

// mode is how a leader feeds one follower.
//
//	probing ──accepted──► replicating ──rejected──► probing
//	   └──► snapshotting ◄──┘ when the entries it needs have been cut; left when it holds the cut, or the snapshot ends
type mode uint8

const (
	// probing looks for the place where the logs agree, one message at a time.
	probing mode = iota
	// replicating sends without waiting, up to the window.
	replicating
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
	// restoring lasts from when it needs a snapshot until it is within a window of the log's end.
	restoring bool
	// loadTicks is how much longer to wait for entries that the host is fetching from disk, which nothing may overtake.
	loadTicks    int
	silentTicks  int
	sentThisTick bool
	quiet        bool
	round        catchUp
	doubt        doubt
	// stopped says that it takes no entries, and witness that it takes them but applies none.
	stopped, witness bool
}

// catchUp judges a follower in rounds, each of which ends when it holds what the leader had at the start.
// A short round means that it could vote without holding up commits (thesis §4.2.1).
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
	f.mode, f.next, f.probed, f.loadTicks = probing, next, false, 0
}

// forgetMatch is for a follower that may no longer hold what it has acknowledged.
func (f *progress) forgetMatch() {
	f.match = 0
	if f.mode != snapshotting {
		f.probeFrom(f.next)
	}
}

// CaughtUp reports whether this replica leads and the follower is keeping up with it.
func (r *Raft) CaughtUp(id ID) bool {
	if r.role != Leader {
		return false
	}
	f := r.lead.follower(id)
	return f != nil && f.mode == replicating && f.round.done && !r.down(id)
}

func (r *Raft) onAccepted(f *progress, index Index) {
	f.match = max(f.match, index)
	switch {
	case f.mode == probing && index+1 >= f.next, f.mode == snapshotting && index >= r.log.cut.Index:
		f.mode, f.next = replicating, f.match+1
	case index+1 >= f.next:
		f.next, f.loadTicks = index+1, 0
	}
	last := r.log.last().Index
	f.restoring = f.restoring && (f.mode != replicating || r.log.bytes(f.match, last) > r.cfg.WindowBytes)
	if f.match >= f.round.target {
		f.round = catchUp{target: last, done: f.round.ticks <= r.cfg.ElectionTicks || f.match == last}
	}
}

func (r *Raft) onRejected(f *progress, m Message) {
	outdated := m.Index <= f.match || f.mode == probing && m.Index != f.next-1
	if outdated || f.mode == snapshotting {
		return
	}
	// If the place lies below the cut this gives index 0, which leads to a snapshot.
	agree := r.log.couldMatch(Position{Index: m.Hint, Term: m.LogTerm})
	f.probeFrom(max(agree.Index, f.match) + 1)
}

// feed sends a follower whatever its mode and window allow.
func (r *Raft) feed(f *progress) {
	if f.mode == snapshotting || f.stopped || r.down(f.id) {
		return
	}
	if f.next <= r.log.cut.Index {
		f.mode, f.restoring = snapshotting, true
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
			m.Entries = r.loadable(m.Index, r.window(f))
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

// loadable is the released entries that one load takes. A large one that would pass the window waits for a load of its own,
// or the message could be as large as the window and the largest entry together, which is more than a host's transport expects.
func (r *Raft) loadable(above Index, window int) []Entry {
	entries := r.log.entries(above, r.log.released, window)
	last := above + Index(len(entries))
	if len(entries) > 1 && r.log.bytes(above, last) > window+r.cfg.MessageBytes {
		return entries[:len(entries)-1]
	}
	return entries
}

// window is how many more bytes a follower may be sent. Once entries in flight have been cut their size is unknown,
// and it is shut until they are acknowledged.
func (r *Raft) window(f *progress) int {
	if f.match < r.log.cut.Index {
		return 0
	}
	return r.cfg.WindowBytes - r.log.bytes(f.match, f.next-1)
}

// probe guesses that the follower agrees, and carries entries unless that would take a read of the disk.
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

// heartbeat names the last entry sent, so a follower that lost a message rejects it and gets the message again.
func (r *Raft) heartbeat(f *progress) {
	if r.down(f.id) {
		return
	}
	previous := f.next - 1
	if f.loadTicks > 0 || f.mode == snapshotting {
		previous = f.match
	}
	m := r.appendAfter(f, max(previous, r.log.cut.Index))
	m.Quiet = r.readyForQuiet()
	r.send(m)
}

func (r *Raft) appendAfter(f *progress, previous Index) Message {
	m := Message{
		Kind: Append, From: r.id, To: f.id, Term: r.state.Term,
		Index: previous, LogTerm: r.log.position(previous).Term, Commit: r.log.commit, Replicated: r.replicatedIndex(),
	}
	if r.recovered(f) {
		m.Echo = f.doubt.nonce
	}
	return m
}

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
