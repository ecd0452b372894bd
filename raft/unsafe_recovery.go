package raft

import "math"

// Uncommitted returns the entries that this replica does not know to be committed.
func (r *Raft) Uncommitted() []Entry {
	return r.log.entries(r.log.commit, r.log.last().Index, math.MaxInt)
}

// Unapplied lists the entries above the applied index, committed or not.
func (r *Raft) Unapplied() []Entry {
	return r.log.entries(r.log.applied, r.log.last().Index, math.MaxInt)
}

// Salvage is for unsafe recovery: it marks entries as committed on the host's word, to get at what a lost majority may have
// acknowledged. It voids every guarantee of Raft's, so no replica of the group may ever lead again.
func (r *Raft) Salvage(through Index) {
	r.log.commit = max(r.log.commit, min(through, r.log.last().Index))
}
