// Package flow has the pieces with which goroutines hand work to each other and hold each other back: a Budget of bytes
// for backpressure, a Queue with its Signal, a Memo that shares one result among callers, and a StallTimer.
package flow

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// Budget counts bytes in use against a limit. Taking never blocks, since what is counted is in memory already.
// A producer calls Wait before it makes more, so use runs past the limit by about one item for each producer.
type Budget struct {
	limit int64
	used  atomic.Int64

	mu    sync.Mutex
	freed chan struct{} // closed when use falls below the limit, and nil while nobody waits
}

// NewBudget makes a budget of which nothing is used.
func NewBudget(limit int64) *Budget { return &Budget{limit: limit} }

// Limit is what the budget was made with.
func (b *Budget) Limit() int64 { return b.limit }

// Used is the bytes taken and not given back.
func (b *Budget) Used() int64 { return b.used.Load() }

// Spent reports whether use has reached the limit.
func (b *Budget) Spent() bool { return b.used.Load() >= b.limit }

// Take counts bytes as used.
func (b *Budget) Take(bytes int64) { b.used.Add(bytes) }

// Give hands bytes back, and wakes the waiters if use thereby falls below the limit.
func (b *Budget) Give(bytes int64) {
	if left := b.used.Add(-bytes); left >= b.limit || left+bytes < b.limit {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.freed != nil {
		close(b.freed)
		b.freed = nil
	}
}

// Wait returns once use has been below the limit. All who wait then go on, so a quick producer cannot starve a slow one.
func (b *Budget) Wait(ctx context.Context) error {
	if !b.Spent() {
		return nil
	}
	b.mu.Lock()
	if b.freed == nil {
		b.freed = make(chan struct{})
	}
	freed := b.freed
	b.mu.Unlock()
	if !b.Spent() {
		return nil
	}
	select {
	case <-freed:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Sleep waits for a length of time, and reports false if the context ended first.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
