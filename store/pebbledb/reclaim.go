package pebbledb

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"golang.org/x/sync/semaphore"

	"github.com/shardd/shardd/store"
)

const (
	// reclaimDelay is how long deletions must have stopped. While they go on, the writes' own compactions free the space.
	reclaimDelay = 5 * time.Second
	// A span is compacted once reclaimShare times what was deleted in it exceeds its size on disk,
	// which bounds the work for each byte freed.
	reclaimShare    = 4
	minReclaimBytes = 8 << 20
	// When space is short, a table's worth of deletions is worth any work, and waits only for urgentPause.
	urgentPause = time.Second
	// Raft log entries are deleted all the time, and those deletions are not reported here. The Raft logs are compacted once
	// the spare space is below nearReserves times the reserve, again for each 1/logPassesPerReserve of a reserve that is
	// lost.
	nearReserves        = 3
	logPassesPerReserve = 8
)

// reclaimer gives the space of deleted data back. Pebble compacts only as it is written to,
// so a node that falls idle after a large deletion would keep that space for good.
type reclaimer struct {
	db                  *pebble.DB
	health              *health
	tableBytes          int64
	ctx                 context.Context
	cancel              context.CancelFunc
	timer, clutterTimer *time.Timer
	// running lets one compaction run at a time, since the reserve has room for no more.
	running *semaphore.Weighted
	// thorough is set while even a little garbage among the large values is worth a rewrite.
	thorough atomic.Bool
	// stepping is set while a span is being compacted.
	stepping atomic.Bool

	mu sync.Mutex
	// span covers all that was deleted since the last compaction, and bytes is about how much that was.
	span  store.Span
	bytes int64
	// urgent says that space is short, and urgentTimerSet that the timer is already set to urgentPause.
	urgent, urgentTimerSet bool
	// observed says that observeSpace has been called, and logsDue that the next pass should compact the Raft logs.
	observed, logsDue bool
	// mostSpare is the most space that there has been since the logs were last due.
	mostSpare int64
	clutter   clutter
}

func newReclaimer(health *health, tableBytes int64) *reclaimer {
	r := &reclaimer{health: health, tableBytes: tableBytes, running: semaphore.NewWeighted(1)}
	r.ctx, r.cancel = context.WithCancel(context.Background())
	r.timer = time.AfterFunc(time.Hour, r.compact)
	r.timer.Stop()
	r.clutterTimer = time.AfterFunc(time.Hour, r.compactClutter)
	r.clutterTimer.Stop()
	return r
}

// note records that about so many bytes were deleted in a span, and schedules a pass.
func (r *reclaimer) note(span store.Span, deleted int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.span = hull(r.span, span)
	r.bytes += deleted
	switch {
	case !r.urgent:
		r.timer.Reset(reclaimDelay)
	case !r.urgentTimerSet:
		r.setUrgentTimer()
	}
}

// observeSpace takes a reading of the disk, and brings the next pass forward if space is short.
func (r *reclaimer) observeSpace(space store.Space) {
	r.mu.Lock()
	defer r.mu.Unlock()
	spare := space.Spare()
	urgent := spare < space.Ample()
	if urgent && !r.observed {
		// A restart has forgotten what was deleted.
		r.span = allKeys
		r.bytes += r.tableBytes
	}
	if urgent && !r.urgent {
		r.setUrgentTimer()
	}
	r.urgent = urgent
	r.observed = true
	r.mostSpare = max(r.mostSpare, spare)
	// Compact the Raft logs as space runs low, or a disk could be called full for what is only old log entries.
	if spare < nearReserves*space.Reserve && spare < r.mostSpare-space.Reserve/logPassesPerReserve {
		r.logsDue = true
		r.mostSpare = spare
		r.timer.Reset(0)
	}
}

func (r *reclaimer) setUrgentTimer() {
	r.urgentTimerSet = true
	r.timer.Reset(urgentPause)
}

// size estimates the bytes that a span takes on disk.
func (r *reclaimer) size(span store.Span) int64 {
	size, err := r.db.EstimateDiskUsage(span.Start, span.End)
	r.health.check("read", err)
	return int64(size)
}

// due is the work of one pass.
type due struct {
	logs, urgent bool
	// deleted is about how many bytes were deleted in the span, or 0 if it is not worth compacting.
	span    store.Span
	deleted int64
}

// takeDue returns the work that is worth doing now, and forgets it.
func (r *reclaimer) takeDue() due {
	r.mu.Lock()
	defer r.mu.Unlock()
	d := due{logs: r.logsDue || r.urgent, urgent: r.urgent}
	r.urgentTimerSet = false
	r.logsDue = false
	if r.urgent && r.bytes >= r.tableBytes || r.bytes >= minReclaimBytes && r.bytes*reclaimShare >= r.size(r.span) {
		d.span, d.deleted = r.span, r.bytes
		r.span, r.bytes = store.Span{}, 0
	}
	return d
}

// compact is one pass, which the timer starts.
func (r *reclaimer) compact() {
	if r.running.Acquire(r.ctx, 1) != nil {
		return
	}
	defer r.running.Release(1)
	d := r.takeDue()
	if d.logs {
		r.try(store.Records(), false)
	}
	if d.deleted > 0 && !r.try(d.span, d.urgent) {
		r.note(d.span, d.deleted)
	}
}

// try rewrites a span, and reports false if the span should be tried again.
func (r *reclaimer) try(span store.Span, thorough bool) bool {
	err := r.rewrite(r.ctx, span, thorough, func(float64) {})
	if err == nil || r.ctx.Err() != nil {
		return true
	}
	r.health.backgroundError(err, time.Now())
	return false
}

// stop cancels the pass that is running, waits for it, and prevents any other.
func (r *reclaimer) stop() {
	r.cancel()
	r.timer.Stop()
	r.clutterTimer.Stop()
	_ = r.running.Acquire(context.Background(), 1) // Only its context could make it fail.
}
