package raft

import (
	"fmt"
	"math"
)

// Ready is the work that a replica has for its host.
type Ready struct {
	// State, if not nil, and Entries go to disk in one atomic write, after those of every earlier Ready.
	// The same write deletes any stored entries after the last of Entries, through DeleteThrough.
	State         *HardState
	Entries       []Entry
	DeleteThrough Index
	// Messages are sent at once.
	Messages []Message
	// Loads are messages whose entries lack the Data that Release dropped. The host fills it in from disk and sends them.
	// To save trips to the disk, one may hold a whole window rather than Config.MessageBytes.
	Loads []Message
	// Snapshots lists the followers that newly need one.
	Snapshots []ID
}

// MustSync reports whether there is something to write. The host then calls Synced, once, when it is durable.
func (r Ready) MustSync() bool { return r.State != nil || len(r.Entries) > 0 }

// outbox gathers the work for the next Ready, and tracks the writes that the host has yet to sync.
type outbox struct {
	messages, loads []Message
	snapshots       []ID
	// afterSync is the messages since the last Ready that must wait for the disk.
	afterSync    []Message
	writtenState HardState
	syncedTerm   Term
	// writes is those that the host has been given and has not reported synced, oldest first.
	writes []write
}

// write is the write of one Ready: the term and last index that it makes durable, and the messages that wait for it.
type write struct {
	term Term
	last Index
	held []Message
}

// dropAbove lowers the last index of the pending writes to keep. Otherwise the sync of entries that have since been
// overwritten would be taken for the sync of their replacements.
func (o *outbox) dropAbove(keep Index) {
	for i := range o.writes {
		o.writes[i].last = min(o.writes[i].last, keep)
	}
}

func (r *Raft) stamp(m Message) Message {
	m.From, m.Doubt = r.id, r.nonce
	if m.Term == 0 {
		m.Term = r.state.Term
	}
	return m
}

func (r *Raft) send(m Message) { r.out.messages = append(r.out.messages, r.stamp(m)) }

// sendSynced sends m when everything that the replica knows now is on disk.
func (r *Raft) sendSynced(m Message) { r.out.afterSync = hold(r.out.afterSync, r.stamp(m)) }

// hold adds m to the messages that wait for a sync. One acknowledgement stands for those before it, so a stuck disk does not
// gather one for each heartbeat.
func hold(held []Message, m Message) []Message {
	if n := len(held) - 1; n >= 0 && m.Kind == AppendReply && held[n].Kind == AppendReply && held[n].Term == m.Term {
		if held[n].Index > m.Index {
			m.Index, m.LogTerm = held[n].Index, held[n].LogTerm
		}
		held = held[:n]
	}
	return append(held, m)
}

// Ready hands over the work that has gathered since the last call.
func (r *Raft) Ready() Ready {
	if r.role == Leader {
		for _, f := range r.lead.followers {
			r.replicate(f)
		}
	}
	out, last := &r.out, r.log.last().Index
	ready := Ready{Entries: r.log.entries(r.log.written, last, math.MaxInt), DeleteThrough: r.log.onDisk}
	r.log.written, r.log.onDisk = last, last
	if r.state != out.writtenState {
		out.writtenState = r.state
		ready.State = new(r.state)
	}
	if ready.MustSync() {
		out.writes = append(out.writes, write{term: r.state.Term, last: last})
	}
	if len(out.writes) == 0 {
		out.messages = append(out.messages, out.afterSync...)
	} else {
		newest := &out.writes[len(out.writes)-1]
		for _, m := range out.afterSync {
			newest.held = hold(newest.held, m)
		}
	}
	ready.Messages, ready.Loads, ready.Snapshots = out.messages, out.loads, out.snapshots
	out.messages, out.loads, out.snapshots, out.afterSync = nil, nil, nil, nil
	return ready
}

// Synced says that the oldest write not yet reported is durable.
func (r *Raft) Synced() {
	done := r.out.writes[0]
	r.out.writes = r.out.writes[1:]
	if len(r.out.writes) == 0 {
		r.out.writes = nil
	}
	r.log.synced = max(r.log.synced, done.last)
	r.out.syncedTerm = done.term
	for _, m := range done.held {
		if m.To == r.id {
			r.Step(m)
		} else {
			r.out.messages = append(r.out.messages, m)
		}
	}
	if r.role == Leader {
		r.advanceCommit()
	}
}

// Committed returns the next entries to apply, about limit bytes of them, and the same ones until Applied is called.
// They are also synced here, so that after a crash the state machine is never ahead of the log.
func (r *Raft) Committed(limit int) []Entry {
	if r.out.syncedTerm < r.state.Term {
		// A crash could forget the term that committed them, and the replica then follow a leader that lacks them.
		return nil
	}
	return r.log.entries(r.log.applied, min(r.log.commit, r.log.synced), limit)
}

// Applied says that the state machine has reached an entry that Committed returned.
func (r *Raft) Applied(index Index) {
	if index < r.log.applied || index > r.log.commit {
		panic(fmt.Sprintf("raft: applied %d, outside [%d, %d]", index, r.log.applied, r.log.commit))
	}
	r.log.appliedMembers, _ = r.log.membersAt(index)
	r.log.applied = index
}

// UnappliedBytes is the size of the entries that are still to be committed or applied.
func (r *Raft) UnappliedBytes() int { return r.log.bytes(r.log.applied, r.log.last().Index) }

// BacklogBytes is the size of the entries that wait only for the host, to be synced or applied.
func (r *Raft) BacklogBytes() int {
	return r.log.bytes(r.log.applied, r.log.commit) + r.log.bytes(max(r.log.synced, r.log.commit), r.log.last().Index)
}
