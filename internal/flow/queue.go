package flow

import "sync"

// Signal wakes one goroutine. Raising the signal again before the goroutine has woken adds nothing.
type Signal chan struct{}

// NewSignal makes a signal that is not raised.
func NewSignal() Signal { return make(Signal, 1) }

// Raise wakes the goroutine, now or at its next receive. It never blocks.
func (s Signal) Raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Queue takes items from any goroutine without blocking, and gives all that wait to one consumer.
// Its owner bounds it, usually with a Budget.
type Queue[T any] struct {
	filled Signal

	mu      sync.Mutex
	waiting []T
	// lent is the slice that the last Drain returned, which the next one reuses.
	lent []T
}

// NewQueue makes a queue that raises a signal for each item. Queues with one consumer may share the signal.
func NewQueue[T any](filled Signal) *Queue[T] { return &Queue[T]{filled: filled} }

// Filled is raised after an item is pushed.
func (q *Queue[T]) Filled() <-chan struct{} { return q.filled }

// Push adds an item.
func (q *Queue[T]) Push(item T) {
	q.mu.Lock()
	q.waiting = append(q.waiting, item)
	q.mu.Unlock()
	q.filled.Raise()
}

// Drain takes every waiting item, oldest first. The slice is the caller's until the next Drain.
func (q *Queue[T]) Drain() []T {
	clear(q.lent)
	q.mu.Lock()
	defer q.mu.Unlock()
	q.waiting, q.lent = q.lent[:0], q.waiting
	return q.lent
}
