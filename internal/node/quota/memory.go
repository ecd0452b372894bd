package quota

// Memory is the bytes that all replicas of a node together have in memory.
type Memory struct {
	unapplied, backlog, unflushed int
	// dirty counts the replicas that have anything unflushed.
	dirty int
}

// Share is one replica's part of a Memory.
type Share struct{ unapplied, backlog, unflushed int }

// Unflushed is what the replica has applied and not flushed.
func (s *Share) Unflushed() int { return s.unflushed }

// Unapplied is what leaders have proposed and not applied. Followers do not count: a follower's stuck tail must not
// stop the shards that work.
func (m *Memory) Unapplied() int { return m.unapplied }

// Backlog is what followers have yet to sync or apply. It counts only what needs no leader to go away.
func (m *Memory) Backlog() int { return m.backlog }

// SetUnapplied replaces a replica's part of Unapplied.
func (m *Memory) SetUnapplied(s *Share, bytes int) {
	m.unapplied += bytes - s.unapplied
	s.unapplied = bytes
}

// SetBacklog replaces a replica's part of Backlog.
func (m *Memory) SetBacklog(s *Share, bytes int) {
	m.backlog += bytes - s.backlog
	s.backlog = bytes
}

// SetUnflushed replaces what a replica has applied and not flushed.
func (m *Memory) SetUnflushed(s *Share, bytes int) {
	m.unflushed += bytes - s.unflushed
	m.dirty += min(bytes, 1) - min(s.unflushed, 1)
	s.unflushed = bytes
}

// MarkDirty notes that a job has changed a replica without applying any entry, so that the replica is flushed when idle.
func (m *Memory) MarkDirty(s *Share) { m.SetUnflushed(s, s.unflushed+1) }

// FlushDue reports whether a replica has reached its own limit, or the node has reached its limit and this replica has
// at least the average of the dirty ones.
func (m *Memory) FlushDue(s *Share, replicaLimit, nodeLimit int) bool {
	return s.unflushed >= replicaLimit || m.unflushed >= nodeLimit && s.unflushed*m.dirty >= m.unflushed
}
