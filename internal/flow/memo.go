package flow

import (
	"context"
	"sync/atomic"
	"time"
)

// Memo shares the result of costly work, so that any number of callers cause no more of it than one.
type Memo[T any] struct {
	work func() (result T, keep time.Duration)
	// run is the work in progress or its result, and nil once that is stale.
	run atomic.Pointer[memoRun[T]]
}

type memoRun[T any] struct {
	done   chan struct{}
	result T
}

// NewMemo takes work that ends by itself, and says for how long its result will do.
func NewMemo[T any](work func() (result T, keep time.Duration)) *Memo[T] { return &Memo[T]{work: work} }

// Get starts the work if need be, and waits for it. A caller that gives up does not end it for the others.
func (m *Memo[T]) Get(ctx context.Context) (T, error) {
	run := m.run.Load()
	for ; run == nil; run = m.run.Load() {
		if fresh := (&memoRun[T]{done: make(chan struct{})}); m.run.CompareAndSwap(nil, fresh) {
			go m.fill(fresh)
			run = fresh
			break
		}
	}
	select {
	case <-run.done:
		return run.result, nil
	case <-ctx.Done():
		var none T
		return none, context.Cause(ctx)
	}
}

func (m *Memo[T]) fill(run *memoRun[T]) {
	var keep time.Duration
	run.result, keep = m.work()
	time.AfterFunc(keep, func() { m.run.Store(nil) })
	close(run.done)
}
