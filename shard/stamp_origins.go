package shard

import (
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/raft"
)

// stampOrigins bounds the revisions in a shard that other nodes than its leader have given out. The leader's own clock
// says nothing of those. It is not replicated, and a machine that has just been opened takes all its revisions for such.
type stampOrigins struct {
	term       raft.Term
	generation meta.Generation
	// inherited is the shard's revision when that term and generation began, from earlier leaders and from merges.
	inherited meta.Revision
	// commitLead is the most by which a cross-shard commit has since been above its lock here.
	commitLead meta.Revision
}

func (o *stampOrigins) current(s *State) bool {
	return o.term == s.Applied.Term && o.generation == s.Descriptor.Generation
}

// follow precedes the writes of each entry.
func (o *stampOrigins) follow(s *State) {
	if !o.current(s) {
		*o = stampOrigins{term: s.Applied.Term, generation: s.Descriptor.Generation, inherited: s.Revision}
	}
}

func (o *stampOrigins) noteCommit(lock, commit meta.Revision) {
	o.commitLead = max(o.commitLead, commit-lock)
}

// acknowledgedBy is at or above every applied write that had been acknowledged when the leader's HLC read leaderClock.
func (o *stampOrigins) acknowledgedBy(leaderClock meta.Revision, s *State) meta.Revision {
	if !o.current(s) {
		return s.Revision
	}
	return max(leaderClock, o.inherited) + o.commitLead
}
