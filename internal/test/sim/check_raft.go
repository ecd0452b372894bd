package sim

import (
	"bytes"
	"reflect"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/shard"
)

// raftChecker holds every group to the five properties in Figure 3 of the Raft paper, at every step.
type raftChecker struct {
	*world
	groups map[meta.ShardID]*groupRecord
}

// groupRecord is all that one group has ever done.
type groupRecord struct {
	id      meta.ShardID
	leaders map[raft.Term]raft.ID
	// entries holds every entry that any log has held. Each names the one before, so a log is known by its last position.
	entries map[raft.Position]linkedEntry
	// committed[i] is for index shard.Origin.Index+i.
	committed []commitment
	// replicas holds the status that each showed last.
	replicas map[raft.ID]raft.Status
}

type linkedEntry struct {
	raft.Entry
	previous raft.Position
}

type commitment struct {
	raft.Position
	// during is a term by which the entry was committed.
	during raft.Term
}

func newRaftChecker(w *world) *raftChecker {
	return &raftChecker{world: w, groups: map[meta.ShardID]*groupRecord{}}
}

func (c *raftChecker) group(id meta.ShardID) *groupRecord {
	if c.groups[id] == nil {
		c.groups[id] = &groupRecord{
			id:        id,
			leaders:   map[raft.Term]raft.ID{},
			entries:   map[raft.Position]linkedEntry{},
			committed: []commitment{{Position: shard.InitialPosition}},
			replicas:  map[raft.ID]raft.Status{},
		}
	}
	return c.groups[id]
}

// loaded notes the log that a replica has after a restart.
func (c *raftChecker) loaded(id meta.ShardID, status raft.Status) {
	c.group(id).replicas[status.ID] = status
}

func (c *raftChecker) observe(id meta.ShardID, replica meta.ReplicaID, ready raft.Ready, status raft.Status) {
	g := c.group(id)
	before := g.replicas[status.ID]
	g.replicas[status.ID] = status
	if c.tracing() && status != before {
		c.logf("%v shard %d: %s", replica, id, describeStatus(status))
	}
	g.checkLogMatching(ready.Entries, before, status)
	g.checkStateMachineSafety(status)
	if status.Role != raft.Leader {
		return
	}
	if before.Role == raft.Leader && before.Term == status.Term {
		g.checkLeaderAppendOnly(ready.Entries, before, status)
		return
	}
	c.stats[Elections]++
	g.checkElectionSafety(status)
	g.checkLeaderCompleteness(status)
}

func (g *groupRecord) checkElectionSafety(status raft.Status) {
	if earlier, taken := g.leaders[status.Term]; taken {
		g.failf(status, "election safety: %v was elected in term %d before", meta.ReplicaID(earlier), status.Term)
	}
	g.leaders[status.Term] = status.ID
}

func (g *groupRecord) checkLeaderAppendOnly(entries []raft.Entry, before, status raft.Status) {
	if status.Last.Index < before.Last.Index || len(entries) > 0 && entries[0].Index <= before.Last.Index {
		g.failf(status, "leader append-only: it rewrote a log that ended at %+v", before.Last)
	}
}

// checkLogMatching works by induction: entries at one position are equal, and follow the same position.
func (g *groupRecord) checkLogMatching(entries []raft.Entry, before, status raft.Status) {
	if len(entries) == 0 {
		return
	}
	previous := status.Cut
	if previous.Index != entries[0].Index-1 {
		previous = g.positionIn(before, entries[0].Index-1)
	}
	for _, e := range entries {
		at := raft.Position{Index: e.Index, Term: e.Term}
		known, seen := g.entries[at]
		if !seen {
			e.Data = bytes.Clone(e.Data)
			g.entries[at] = linkedEntry{Entry: e, previous: previous}
		} else if known.previous != previous || !bytes.Equal(known.Data, e.Data) || !sameMembers(known.Members, e.Members) {
			g.failf(status, "log matching: entry %+v, after %+v, differs from another log's, after %+v", at, previous, known.previous)
		}
		previous = at
	}
}

func sameMembers(a, b *raft.Membership) bool { return a == b || reflect.DeepEqual(a, b) }

// checkStateMachineSafety allows one committed entry at each index. Replicas apply no others.
func (g *groupRecord) checkStateMachineSafety(status raft.Status) {
	if status.Commit < shard.InitialPosition.Index {
		return
	}
	if status.Applied > status.Commit {
		g.failf(status, "state machine safety: it applied what is not committed")
	}
	at, known := g.positionIn(status, status.Commit), len(g.committed)
	for len(g.committed) <= offset(at) {
		g.committed = append(g.committed, commitment{during: status.Term})
	}
	for ; offset(at) >= known; at = g.entries[at].previous {
		g.committed[offset(at)].Position = at
	}
	if earlier := g.committed[offset(at)].Position; earlier != at {
		g.failf(status, "state machine safety: it commits %+v, where %+v was committed", at, earlier)
	}
}

func offset(at raft.Position) int { return int(at.Index) - int(shard.InitialPosition.Index) }

func (g *groupRecord) checkLeaderCompleteness(status raft.Status) {
	newest := len(g.committed) - 1
	for g.committed[newest].during > status.Term {
		newest-- // Delayed votes can elect a leader whose term is long over.
	}
	if needed := g.committed[newest].Position; status.Last.Index < needed.Index || g.positionIn(status, needed.Index) != needed {
		g.failf(status, "leader completeness: it lacks the committed entry %+v", needed)
	}
}

// positionIn finds the entry at an index of a replica's log, or of the part that has been truncated from it.
func (g *groupRecord) positionIn(status raft.Status, index raft.Index) raft.Position {
	at := status.Last
	for at.Index > index {
		at = g.entries[at].previous
	}
	if at.Index != index {
		g.failf(status, "log matching: its log does not lead back to index %d", index)
	}
	return at
}

func (g *groupRecord) failf(status raft.Status, format string, args ...any) {
	failf("shard %d, %v (%s): "+format, append([]any{g.id, meta.ReplicaID(status.ID), describeStatus(status)}, args...)...)
}
