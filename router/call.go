package router

import (
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// Call is one run of an operation. The call and its Op belong to the dispatcher from Submit until Done. Frames never
// refer to either, so both may then be overwritten and used again.
type Call struct {
	// Op holds the operation's inputs and, once the call has finished without an error, its results.
	Op Op
	// Done is called by Finished.Notify.
	Done func(*Call)
	// Err is set if there is no answer. It wraps ErrUnavailable, ErrUnknownOutcome, ErrInvalid, ErrPermission,
	// ErrNoSpace, ErrCompacted or ErrStale.
	Err error

	// waitingSince is when the call began to wait for its shard.
	waitingSince time.Duration
	// unroutedAfter is the id of the last request that was made before the call was found to have no route.
	unroutedAfter uint64
	// backoff is nil until the call has met a lock, or an attempt at committing it has missed its deadline.
	backoff *lockBackoff
	// uncertain says that an earlier sending may have changed something.
	uncertain bool
	finished  bool

	// subCalls is the calls that a larger operation is made of. Cancelling the call cancels them.
	subCalls []*Call
	// then takes the place of Done in a sub-call. It runs at the end of the event in which the sub-call finishes.
	then func(*Call)

	// An unfinished call to a single shard is either linked into a queue, or at an index of a request in flight.
	queue      *queue
	prev, next *Call
	request    *inFlight
	index      int
}

// Answer is the Result of a GetOp, a WriteOp or a CoordinateOp, for code that handles them alike. It is nil for other operations.
func (c *Call) Answer() *api.Result {
	switch op := c.Op.(type) {
	case *GetOp:
		return op.Result
	case *WriteOp:
		return op.Result
	case *CoordinateOp:
		return op.Result
	}
	return nil
}

// markUnanswered records that a sending of the call will never be answered, which leaves a change in doubt.
func (c *Call) markUnanswered() {
	switch c.Op.(type) {
	case *WriteOp, *SplitOp, *MergeOp, *MoveOp, *TransferOp:
		c.uncertain = true
	}
}

// queueKind picks the queue of a route in which the call waits.
func (c *Call) queueKind() queueKind {
	switch op := c.Op.(type) {
	case *GetOp:
		if c.backoff == nil {
			return getQueue
		}
	case *WriteOp:
		if op.paced {
			return pacedQueue
		}
		if !op.crossShard && !op.alone {
			return writeQueue
		}
		if meta.Operations(op.Change.Transaction) > largeCommit {
			return largeQueue
		}
	case *PageOp:
		if !op.Doubted {
			return otherQueue
		}
	case *readPartOp:
	case *pollOp, *ClaimOp:
		return pollQueue
	default:
		return otherQueue
	}
	return blockingQueue
}

// detach takes the call out of its queue or its request.
func (c *Call) detach() {
	if c.request != nil {
		c.request.calls[c.index] = nil
		c.request = nil
	} else if c.queue != nil {
		c.queue.remove(c)
	}
}

// Finished is a series of calls that the dispatcher has let go of.
type Finished struct{ first *Call }

// Notify calls each call's Done, in the order they finished. It does not touch the dispatcher, so it needs no lock.
func (f Finished) Notify() {
	for next := f.first; next != nil; {
		call := next
		next = call.next // Done may reuse the call.
		call.Done(call)
	}
}

// queue is a list linked through the calls, so that queueing allocates nothing and a cancelled call leaves at once.
// It holds only calls that somebody waits for, which is its bound.
type queue struct{ first, last *Call }

func (q *queue) empty() bool { return q.first == nil }

func (q *queue) pushBack(c *Call) { q.insert(c, q.last, nil) }

func (q *queue) pushFront(c *Call) { q.insert(c, nil, q.first) }

func (q *queue) insert(c, prev, next *Call) {
	c.queue = q
	c.prev, c.next = prev, next
	*q.after(prev), *q.before(next) = c, c
}

func (q *queue) remove(c *Call) *Call {
	*q.after(c.prev), *q.before(c.next) = c.next, c.prev
	c.queue, c.prev, c.next = nil, nil, nil
	return c
}

// drainTo moves every call to the back of another queue.
func (q *queue) drainTo(other *queue) {
	for !q.empty() {
		other.pushBack(q.remove(q.first))
	}
}

// after is the pointer that leads on from a call, or from the front if c is nil.
func (q *queue) after(c *Call) **Call {
	if c == nil {
		return &q.first
	}
	return &c.next
}

// before is the pointer that leads back from a call, or from the end if c is nil.
func (q *queue) before(c *Call) **Call {
	if c == nil {
		return &q.last
	}
	return &c.prev
}
