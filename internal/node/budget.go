package node

// budget is what all shards together have in memory.
type budget struct {
	limits *Limits
	// unapplied counts led shards only: a follower's stuck tail must not stop the shards that work.
	unapplied int
	// starved is the leaders that wait for unapplied to fall.
	starved []*replica
	// backlog counts the other shards, and only what needs no leader to go away.
	backlog int
	// unflushed is spread over dirty replicas.
	unflushed, dirty int
}

// shares is one replica's part of the budget.
type shares struct{ unapplied, backlog, unflushed int }

func (n *Node) setUnapplied(r *replica, bytes int) {
	b := &n.budget
	b.unapplied += bytes - r.unapplied
	r.unapplied = bytes
	if b.unapplied < b.limits.NodeUnappliedBytes {
		for _, waiting := range b.starved {
			waiting.starved = false
			n.touch(waiting)
		}
		b.starved = nil
	}
}

// admits reports whether a leader may propose, and if not has it touched when it may.
func (b *budget) admits(r *replica) bool {
	if b.unapplied < b.limits.NodeUnappliedBytes {
		return true
	}
	if !r.starved {
		r.starved = true
		b.starved = append(b.starved, r)
	}
	return false
}

// Backlogged asks the host to hold back the frames that carry entries. A window for each of thousands of shards is no
// bound on a slow disk. It ends without any frame, as the disk and the jobs catch up.
func (n *Node) Backlogged() bool { return n.budget.backlog > n.cfg.Limits.NodeBacklogBytes }

// weighBacklog brings a replica's share up to date.
func (b *budget) weighBacklog(r *replica) {
	bytes := 0
	if !r.removed && !r.stopped && !r.leads() {
		bytes = r.raft.BacklogBytes()
	}
	b.backlog += bytes - r.backlog
	r.backlog = bytes
}

func (b *budget) setUnflushed(r *replica, bytes int) {
	b.unflushed += bytes - r.unflushed
	b.dirty += min(bytes, 1) - min(r.unflushed, 1)
	r.unflushed = bytes
}

// followerFlushFactor gives the engine longer sorted runs where no caller waits for them. With much longer ones the
// log's syncs would wait, since the engine finishes commits in order.
const followerFlushFactor = 4

// flushDue picks, when the node is over its budget, the tables that are larger than most.
func (b *budget) flushDue(r *replica) bool {
	due := b.limits.FlushBytes
	if !r.leads() {
		due *= followerFlushFactor
	}
	return r.unflushed >= due || b.unflushed >= b.limits.NodeUnflushedBytes && r.unflushed*b.dirty >= b.unflushed
}
