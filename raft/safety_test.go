package raft_test

import (
	"fmt"
	"reflect"
	"slices"

	"github.com/shardd/shardd/raft"
)

// safety watches a whole run for a breach of the five properties in the paper's Figure 3, and for stale reads.
// It panics, as the package does on a broken invariant, so that the tests report both alike.
type safety struct {
	reigns    map[raft.Term]reign
	written   map[raft.Position]link
	committed []commit // from index 1
	reads     int
	// void is for a story in which disks lose writes unnoticed, so that nothing is promised.
	void bool
}

type reign struct {
	leader raft.ID
	last   raft.Position
}

// link is an entry with the one before it. If all logs agree on every link, they match by induction.
type link struct {
	entry    raft.Entry
	previous raft.Position
}

type commit struct {
	raft.Position
	// by is the term of the first replica that knew of the commit.
	by raft.Term
}

func newSafety() safety {
	return safety{reigns: map[raft.Term]reign{}, written: map[raft.Position]link{}}
}

func require(ok bool, r *replica, format string, args ...any) {
	if !ok {
		panic(name(r.id) + " breaks " + fmt.Sprintf(format, args...))
	}
}

func (s *safety) checkWritten(r *replica, entries []raft.Entry) {
	if s.void {
		return
	}
	for _, e := range entries {
		at, found := r.written.position(e.Index), link{entry: e, previous: r.written.position(e.Index - 1)}
		if known, ok := s.written[at]; ok {
			require(reflect.DeepEqual(found, known), r, "log matching: it has %+v, and another log %+v", found, known)
		}
		s.written[at] = found
	}
}

// checkReplica is called after each Ready, when the written log is the replica's own.
func (s *safety) checkReplica(r *replica) {
	if s.void {
		return
	}
	status := r.Status()
	require(r.Stopped() == nil, r, "its run: %v", r.Stopped())
	require(status.Last == r.written.last(), r, "its disk: the log ends at %v, not %v", r.written.last(), status.Last)
	require(status.Synced <= r.durable.last().Index, r, "durability: it takes entry %d for synced", status.Synced)
	require(r.Syncing() == (len(r.unsynced) > 0), r, "its disk: %d writes are unsynced", len(r.unsynced))
	for i := raft.Index(len(s.committed)) + 1; i <= status.Commit; i++ {
		s.committed = append(s.committed, commit{Position: r.written.position(i), by: status.Term})
	}
	if status.Commit > 0 {
		want := s.committed[status.Commit-1]
		require(r.written.covers(want.Position), r, "state machine safety: it commits a rival of %v", want.Position)
	}
	if status.Role == raft.Leader {
		s.checkLeader(r, status)
	}
}

func (s *safety) checkLeader(r *replica, status raft.Status) {
	if earlier, ok := s.reigns[status.Term]; ok {
		require(earlier.leader == r.id, r, "election safety: %s also led term %d", name(earlier.leader), status.Term)
		require(r.written.covers(earlier.last), r, "leader append-only: %v is gone", earlier.last)
	}
	s.reigns[status.Term] = reign{leader: r.id, last: status.Last}
	// With log matching, the last such entry stands for all before it.
	for _, c := range slices.Backward(s.committed) {
		if c.by <= status.Term {
			require(r.written.covers(c.Position), r, "leader completeness: it lacks %v", c.Position)
			return
		}
	}
}

func (s *safety) checkApplied(r *replica, e raft.Entry) {
	if s.void {
		return
	}
	want := s.written[s.committed[r.applied.Index].Position].entry
	require(reflect.DeepEqual(e, want), r, "state machine safety: it applies %+v, not %+v", e, want)
}

func (s *safety) checkSnapshot(r *replica, at raft.Position) {
	ok := at.Index > r.applied.Index && s.committed[at.Index-1].Position == at
	require(ok, r, "state machine safety: it restores %v after %v", at, r.applied)
}

// checkRead takes what was committed, anywhere, when the read began.
func (s *safety) checkRead(r *replica, read raft.Read, committed raft.Index) {
	require(read.Index >= committed, r, "linearizability: it reads at %d, but %d was committed", read.Index, committed)
	s.reads++
}

// checkVouched holds that no vote or acknowledgement leaves before it is durable.
func checkVouched(r *replica, m raft.Message) {
	if m.Rejected || r.durable.state.Term > m.Term {
		return
	}
	switch m.Kind {
	case raft.Vote:
		require(r.durable.state.Term == m.Term && r.durable.state.Vote == r.id, r, "durability: %+v is early", m)
	case raft.VoteReply:
		require(r.durable.state.Term == m.Term && r.durable.state.Vote == m.To, r, "durability: %+v is early", m)
	case raft.AppendReply:
		require(r.durable.state.Term == m.Term && r.durable.last().Index >= m.Index, r, "durability: %+v is early", m)
	default:
	}
}
