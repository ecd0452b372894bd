package node

import "github.com/shardd/shardd/internal/node/quota"

// followerFlushFactor gives the engine longer sorted runs where no caller waits for them. With much longer ones the
// log's syncs would wait, since the engine finishes commits in order.
const followerFlushFactor = 4

// budget holds the replicas to the node's limits on memory, and makes leaders wait while too much is unapplied.
type budget struct {
	limits    *Limits
	scheduler *scheduler

	quota.Memory
	// starved is the leaders that wait for Unapplied to fall.
	starved []*replica
}

// budgetState is the budget's part of a replica.
type budgetState struct {
	quota.Share
	starved bool
}

func (b *budget) hasRoom() bool { return b.Unapplied() < b.limits.NodeUnappliedBytes }

// admits reports whether a leader may propose. If not, the leader is touched when it may.
func (b *budget) admits(r *replica) bool {
	if !b.hasRoom() && !r.budget.starved {
		r.budget.starved = true
		b.starved = append(b.starved, r)
	}
	return b.hasRoom()
}

// setUnapplied sets a leader's share, and touches the starved leaders if there is now room.
func (b *budget) setUnapplied(r *replica, bytes int) {
	b.SetUnapplied(&r.budget.Share, bytes)
	if b.hasRoom() {
		for _, waiting := range b.starved {
			waiting.budget.starved = false
			b.scheduler.touch(waiting)
		}
		b.starved = nil
	}
}

// weighBacklog brings a follower's share of the backlog up to date.
func (b *budget) weighBacklog(r *replica) {
	bytes := 0
	if !r.removed() && !r.stopped && !r.leads() {
		bytes = r.raft.BacklogBytes()
	}
	b.SetBacklog(&r.budget.Share, bytes)
}

func (b *budget) setUnflushed(r *replica, bytes int) { b.SetUnflushed(&r.budget.Share, bytes) }

func (b *budget) flushDue(r *replica) bool {
	due := b.limits.FlushBytes
	if !r.leads() {
		due *= followerFlushFactor
	}
	return b.FlushDue(&r.budget.Share, due, b.limits.NodeUnflushedBytes)
}
