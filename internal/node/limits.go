package node

import (
	"time"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node/hlc"
)

// tick counts heartbeat intervals.
type tick = hlc.Tick

// Timeouts, in ticks. Package hlc describes the first two.
const (
	failureTicks     = hlc.FailureTicks
	longTimeoutTicks = hlc.LongTimeoutTicks
	electionTicks    = 3
	quiesceTicks     = 3
	// stallTicks is how long a sync may take before the node stops its heartbeats and so gives up its shards.
	stallTicks = 3 * failureTicks
	// lostTicks is how long a move waits for its target to come back.
	lostTicks = 25 * failureTicks
)

// Limits bounds a node's queues. A bound in bytes may be passed by one item.
type Limits struct {
	// EntryBytes cuts log entries, and the messages that carry them.
	EntryBytes int
	// WindowBytes is what may be in flight to one follower of one shard.
	WindowBytes int
	// UncommittedBytes and UnappliedBytes make a shard's callers wait, and NodeUnappliedBytes those of all led shards.
	UncommittedBytes, UnappliedBytes, NodeUnappliedBytes int
	// NodeBacklogBytes is what all followers together may have waiting to be synced or applied; see Backlogged.
	NodeBacklogBytes int
	// FlushBytes of applied entries make a shard flush its write buffer. Past NodeUnflushedBytes in all, they flush sooner.
	FlushBytes, NodeUnflushedBytes int
	// LogBytes is the log that a shard keeps for a follower that is behind. One further behind gets a snapshot.
	LogBytes int
	// ReplyBytes cuts pages and the results of gets, and ChunkBytes snapshots.
	ReplyBytes, ChunkBytes int
	// Snapshots is how many may be on their way out, and how many in.
	Snapshots int
	// WakesPerTick paces the shards that need attention and have no caller waiting.
	WakesPerTick int
	// WalkSteps is how many versions a job looks at for MVCC GC, a size recount or a search for split keys.
	WalkSteps int
	// ChangeBytes is shared by the lists of changes that watched shards keep.
	ChangeBytes int
	// Wakings is how many wakings of quiet shards are remembered. A watch that has missed more polls each of its shards again.
	Wakings int
	// ClaimBytes is for the queues of callers that contend for keys.
	ClaimBytes int
	// SurplusBytes is the history beyond the history setting that a node may keep, however little live data it has.
	SurplusBytes int64
	// WideWeight is how many steps of wide transactions may be unanswered before further ones wait. A large step counts
	// as several.
	WideWeight int
	// Retention is how long a write's dedup record is kept if its client never says that it has the result.
	Retention time.Duration
}

// LimitsFor sizes the limits from a node's memory budget, of which they take up to three eighths.
func LimitsFor(memory int64) Limits {
	const mebibyte = 1 << 20
	share := func(divisor, most int64) int { return int(max(min(memory/divisor, most), mebibyte)) }
	return Limits{
		EntryBytes:         meta.BatchBytes,
		WindowBytes:        share(128, 16*mebibyte),
		UncommittedBytes:   share(64, 32*mebibyte),
		UnappliedBytes:     share(64, 32*mebibyte),
		NodeUnappliedBytes: share(16, memory),
		NodeBacklogBytes:   share(8, memory),
		// Callers wait while their shard flushes, and larger batches than this gain little.
		FlushBytes:         mebibyte / 4,
		NodeUnflushedBytes: share(16, memory),
		LogBytes:           32 * mebibyte,
		ReplyBytes:         meta.BatchBytes,
		ChunkBytes:         meta.BatchBytes,
		Snapshots:          2,
		WakesPerTick:       256,
		WalkSteps:          2048,
		ClaimBytes:         share(32, memory),
		ChangeBytes:        share(32, memory),
		SurplusBytes:       1024 * mebibyte,
		// Some sixteen transactions over 500 shards can then share their log entries.
		WideWeight: 8192,
		Wakings:    16384,
		// A request id protects for ten minutes, and clocks may differ a little.
		Retention: 11 * time.Minute,
	}
}
