package flow

import (
	"context"
	"sync/atomic"
	"time"
)

// Memo shares the result of costly work for a while, so that many callers cause no more work than one caller would.
type Memo[T any] struct {
	work func() (result T, keep time.Duration)
	// run is the work in progress or its result, and nil once that is stale.
	run atomic.Pointer[memoRun[T]]
}

// memoRun is one run of the work. done is closed once result is set.
type memoRun[T any] struct {
	done   chan struct{}
	result T
}

// NewMemo makes a memo for work, which must end by itself, and returns a result and how long to keep that result.
func NewMemo[T any](work func() (result T, keep time.Duration)) *Memo[T] { return &Memo[T]{work: work} }

// Get starts the work if need be, and waits for it. A caller that gives up does not end the work for the others.
func (m *Memo[T]) Get(ctx context.Context) (T, error) {
	run := m.run.Load()
	for run == nil {
		run = &memoRun[T]{done: make(chan struct{})}
		if m.run.CompareAndSwap(nil, run) {
			go m.fill(run)
		} else {
			run = m.run.Load()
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

// fill does the work, and has its result forgotten once that is stale.
func (m *Memo[T]) fill(run *memoRun[T]) {
	var keep time.Duration
	run.result, keep = m.work()
	time.AfterFunc(keep, func() { m.run.Store(nil) })
	close(run.done)
}
