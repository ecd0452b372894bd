package pebbledb

import (
	"bytes"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"golang.org/x/sync/semaphore"

	"github.com/shardd/shardd/store"
)

const (
	// reclaimLull is how long deletions must have stopped. While they go on, the writes' own compactions free the space.
	reclaimLull = 5 * time.Second
	// A span is compacted once reclaimShare times what was deleted in it exceeds its size on disk,
	// which bounds the work for each byte freed.
	reclaimShare    = 4
	minReclaimBytes = 8 << 20
	// When space is short, a table's worth of deletions is worth any work, and waits only for urgentPause.
	urgentPause = time.Second
	// Log entries are deleted all the time, and nobody notes that. They are compacted as the disk comes near to full.
	nearReserves        = 3
	logPassesPerReserve = 8
)

// reclaimer gives the space of deleted data back. Pebble compacts only as it is written to,
// so a node that falls idle after a large deletion would keep that space for good.
type reclaimer struct {
	db         *pebble.DB
	health     *health
	tableBytes int64
	ctx        context.Context
	cancel     context.CancelFunc
	timer      *time.Timer
	// running lets one compaction run at a time, since the reserve has room for no more.
	running *semaphore.Weighted
	// thorough is set while even a little garbage among the large values is worth a rewrite.
	thorough atomic.Bool
	// stepping is set while a span is being compacted.
	stepping atomic.Bool

	mu sync.Mutex
	// span takes in all that was deleted since the last compaction, about bytes of it.
	span  store.Span
	bytes int64
	// urgent says that space is short, and hurried that the timer is set for that.
	urgent, hurried bool
	gauged, logsDue bool
	// mostSpare is the most space that there has been since the logs were last due.
	mostSpare int64
}

func newReclaimer(health *health, tableBytes int64) *reclaimer {
	r := &reclaimer{health: health, tableBytes: tableBytes, running: semaphore.NewWeighted(1)}
	r.ctx, r.cancel = context.WithCancel(context.Background())
	r.timer = time.AfterFunc(time.Hour, r.compact)
	r.timer.Stop()
	return r
}

func (r *reclaimer) note(span store.Span, deleted int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.span.Start == nil || bytes.Compare(span.Start, r.span.Start) < 0 {
		r.span.Start = bytes.Clone(span.Start)
	}
	if bytes.Compare(span.End, r.span.End) > 0 {
		r.span.End = bytes.Clone(span.End)
	}
	switch r.bytes += deleted; {
	case !r.urgent:
		r.timer.Reset(reclaimLull)
	case !r.hurried:
		r.hurry()
	}
}

// heed takes a reading of the disk.
func (r *reclaimer) heed(space store.Space) {
	r.mu.Lock()
	defer r.mu.Unlock()
	spare := space.Spare()
	urgent := spare < space.Ample()
	if urgent && !r.gauged {
		// A restart has forgotten what was deleted.
		r.span, r.bytes = allKeys, r.bytes+r.tableBytes
	}
	if urgent && !r.urgent {
		r.hurry()
	}
	r.urgent, r.gauged, r.mostSpare = urgent, true, max(r.mostSpare, spare)
	// Otherwise a disk could be called full for what is only old log entries.
	if spare < nearReserves*space.Reserve && spare < r.mostSpare-space.Reserve/logPassesPerReserve {
		r.logsDue, r.mostSpare = true, spare
		r.timer.Reset(0)
	}
}

func (r *reclaimer) hurry() {
	r.hurried = true
	r.timer.Reset(urgentPause)
}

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

func (r *reclaimer) takeDue() due {
	r.mu.Lock()
	defer r.mu.Unlock()
	d := due{logs: r.logsDue || r.urgent, urgent: r.urgent}
	r.hurried, r.logsDue = false, false
	if r.urgent && r.bytes >= r.tableBytes || r.bytes >= minReclaimBytes && r.bytes*reclaimShare >= r.size(r.span) {
		d.span, d.deleted, r.span, r.bytes = r.span, r.bytes, store.Span{}, 0
	}
	return d
}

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

// try reports false if the span should be tried again.
func (r *reclaimer) try(span store.Span, thorough bool) bool {
	err := r.rewrite(r.ctx, span, thorough, func(float64) {})
	if err == nil || r.ctx.Err() != nil {
		return true
	}
	r.health.backgroundError(err, time.Now())
	return false
}

func (r *reclaimer) stop() {
	r.cancel()
	r.timer.Stop()
	_ = r.running.Acquire(context.Background(), 1) // Only its context could make it fail.
}
