package pebbledb

import (
	"bytes"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/shardd/shardd/internal/store"
)

const (
	// reclaimLull is how long deletions must have stopped. While they go on, the writes' own compactions free the space.
	reclaimLull = 5 * time.Second
	// A span is compacted once reclaimShare times what was deleted in it exceeds its size on disk,
	// which bounds the work for each byte freed.
	reclaimShare    = 4
	minReclaimBytes = 8 << 20
)

// reclaimer gives the space of deleted data back. Pebble compacts only as it is written to,
// so a node that falls idle after a large deletion would keep that space for good.
type reclaimer struct {
	db     *pebble.DB
	health *health
	ctx    context.Context
	cancel context.CancelFunc
	timer  *time.Timer
	// running is held through a compaction.
	running sync.Mutex

	mu sync.Mutex
	// span takes in all that was deleted since the last compaction, about bytes of it.
	span  store.Span
	bytes int64
}

func newReclaimer(db *pebble.DB, health *health) *reclaimer {
	r := &reclaimer{db: db, health: health}
	r.ctx, r.cancel = context.WithCancel(context.Background())
	r.timer = time.AfterFunc(reclaimLull, r.compact)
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
	r.bytes += deleted
	r.timer.Reset(reclaimLull)
}

func (r *reclaimer) size(span store.Span) int64 {
	size, err := r.db.EstimateDiskUsage(span.Start, span.End)
	r.health.check("read", err)
	return int64(size)
}

// takeDue returns the span to compact, if that is worthwhile.
func (r *reclaimer) takeDue() (span store.Span, due bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if due = r.bytes >= minReclaimBytes && r.bytes*reclaimShare >= r.size(r.span); due {
		span, r.span, r.bytes = r.span, store.Span{}, 0
	}
	return span, due
}

func (r *reclaimer) compact() {
	r.running.Lock()
	defer r.running.Unlock()
	if r.ctx.Err() != nil {
		return
	}
	if span, due := r.takeDue(); due {
		if err := r.db.Compact(r.ctx, span.Start, span.End, true); err != nil && !errors.Is(err, context.Canceled) {
			r.health.backgroundError(err, time.Now())
		}
	}
}

func (r *reclaimer) stop() {
	r.cancel()
	r.timer.Stop()
	r.running.Lock()
	defer r.running.Unlock()
}
