package raft

import (
	"fmt"
	"slices"
)

// Release drops the data of applied entries from memory, except a window's worth that a follower is about to be sent.
// From then on Ready may hold Loads.
func (r *Raft) Release() {
	through := r.log.applied
	if r.role == Leader {
		oldest := r.log.tailStart(r.cfg.WindowBytes, through)
		for _, f := range r.lead.followers {
			if f.mode != snapshotting && f.next > oldest && !r.cfg.down(f.id) {
				through = min(through, f.next-1)
			}
		}
	}
	r.log.release(through)
}

// Compact truncates the log: it forgets the applied entries that every member holds, and of the rest all but the last keep
// bytes. It returns the new truncated index. The host may delete the stored entries through that index once its state
// machine is as durable.
func (r *Raft) Compact(keep int) Position {
	applied := r.log.applied
	if through := max(min(r.replicatedIndex(), applied), r.log.tailStart(keep, applied)); through > r.log.truncated.Index {
		r.log.truncate(through)
	}
	return r.log.truncated
}

// Compactable reports whether the log holds applied entries that no member needs.
func (r *Raft) Compactable() bool {
	return min(r.replicatedIndex(), r.log.applied) > r.log.truncated.Index
}

// NeedsSnapshot reports whether this replica leads and the follower waits for a snapshot.
func (r *Raft) NeedsSnapshot(id ID) bool {
	f := r.lead.follower(id)
	return f != nil && f.mode == snapshotting
}

// Restoring reports whether this replica leads, and a follower that was sent a snapshot still lacks much of what came after
// it. A host that truncates those entries will have to send another snapshot, and under steady writes so on for ever.
func (r *Raft) Restoring() bool {
	return r.role == Leader && slices.ContainsFunc(r.lead.followers, func(f *progress) bool {
		return f.restoring && f.mode != snapshotting && !r.cfg.down(f.id)
	})
}

// SnapshotEnded (etcd's ReportSnapshot) says that the host has stopped sending a follower its snapshot, with or without
// success. The next heartbeat finds out which, and Ready asks for another if need be.
func (r *Raft) SnapshotEnded(id ID) {
	if r.NeedsSnapshot(id) {
		f := r.lead.follower(id)
		f.probeFrom(r.log.truncated.Index + 1)
		f.probed = true
	}
}

// WantsSnapshot takes a leader's offer of its state machine as of an entry, and reports whether that is of any use.
// The host asks again just before it installs one, waits until all that the replica has had it write is synced, and
// then gives it no input until Restore.
func (r *Raft) WantsSnapshot(leader ID, term Term, at Position) bool {
	useful := r.stopped == nil && term >= r.state.Term && at.Index > r.log.commit && !r.log.holds(at)
	if useful {
		r.becomeFollower(term, leader)
		return true
	}
	// To a log that reaches it, the offer says no more than a heartbeat would.
	r.Step(Message{Kind: Append, From: leader, To: r.id, Term: term, Index: at.Index, LogTerm: at.Term, Commit: at.Index})
	return false
}

// LearnCommitted takes the host's word that an entry is committed, even one beyond this log. The entries of its term
// before it then are too, and it returns the last of those that this log has, or 0.
func (r *Raft) LearnCommitted(at Position) Index {
	shared := r.log.couldMatch(at)
	if shared.Term != at.Term {
		return 0
	}
	r.log.commit = max(r.log.commit, shared.Index)
	return shared.Index
}

// Restore says that the host has durably replaced its state machine with a snapshot, and deleted the whole stored log.
func (r *Raft) Restore(at Position, members Membership) {
	if at.Index <= r.log.commit || r.log.synced < r.log.last().Index {
		panic(fmt.Sprintf("raft: restoring %+v over %+v", at, r.Status()))
	}
	if r.state.Term < at.Term {
		r.becomeFollower(at.Term, 0)
	}
	r.log = newLog(Saved{Cut: at, Applied: at.Index, Members: members})
	r.out.dropAbove(at.Index)
	if r.leader != 0 {
		r.sendSynced(Message{Kind: AppendReply, To: r.leader, Index: at.Index})
	}
}
