package meta

import (
	"cmp"

	"github.com/tidwall/btree"
)

// Timer is a value that is due at a reading of some clock, such as a Time or a time.Duration since a start.
type Timer[Clock ~int64, T any] struct {
	At    Clock
	Value T
	// serial orders the timers of a queue that has no tie-break of its own.
	serial uint64
}

// TimerQueue holds timers in the order in which they are due. It reads no clock and starts no goroutine, so the
// deterministic core can use it: the owner passes the time to PopDue.
type TimerQueue[Clock ~int64, T any] struct {
	tree   *btree.BTreeG[Timer[Clock, T]]
	serial uint64
}

// NewTimerQueue makes an empty queue. Timers that are due together fire in the order of tieBreak, and a time and a
// value then identify a timer. With a nil tieBreak they fire in the order in which they were set.
func NewTimerQueue[Clock ~int64, T any](tieBreak func(a, b T) int) *TimerQueue[Clock, T] {
	earlier := func(a, b Timer[Clock, T]) bool {
		if a.At == b.At && tieBreak != nil {
			return tieBreak(a.Value, b.Value) < 0
		}
		return cmp.Or(cmp.Compare(a.At, b.At), cmp.Compare(a.serial, b.serial)) < 0
	}
	return &TimerQueue[Clock, T]{tree: btree.NewBTreeGOptions(earlier, btree.Options{NoLocks: true})}
}

// Set adds a timer, and returns it for Stop.
func (q *TimerQueue[Clock, T]) Set(at Clock, value T) Timer[Clock, T] {
	q.serial++
	timer := Timer[Clock, T]{At: at, Value: value, serial: q.serial}
	q.tree.Set(timer)
	return timer
}

// Stop removes a timer, unless it has fired or been stopped already. A queue with a tie-break also takes a Timer that
// the caller has made from the time and the value. A queue without one also takes the zero Timer, and does nothing.
func (q *TimerQueue[Clock, T]) Stop(timer Timer[Clock, T]) { q.tree.Delete(timer) }

// Clear removes every timer.
func (q *TimerQueue[Clock, T]) Clear() { q.tree.Clear() }

// Next is when the earliest timer is due, if there is one.
func (q *TimerQueue[Clock, T]) Next() (at Clock, ok bool) {
	timer, ok := q.tree.Min()
	return timer.At, ok
}

// PopDue removes the earliest timer and returns its value, if the timer is due at or before now.
func (q *TimerQueue[Clock, T]) PopDue(now Clock) (value T, ok bool) {
	if at, set := q.Next(); !set || at > now {
		return value, false
	}
	timer, _ := q.tree.PopMin()
	return timer.Value, true
}

// Timers returns a copy of the timers, earliest first.
func (q *TimerQueue[Clock, T]) Timers() []Timer[Clock, T] { return q.tree.Items() }
