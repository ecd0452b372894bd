package raft

// Syncing reports whether some of the replica's state or log is not yet durable.
func (r *Raft) Syncing() bool {
	return len(r.out.writes) > 0 || r.state != r.out.writtenState || r.log.written < r.log.last().Index
}
