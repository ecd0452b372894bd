package router

import (
	"math/rand/v2"
	"time"

	"github.com/shardd/shardd/api"
)

const (
	// The pause before a write that met a lock is sent again is random, and its bound doubles between these two.
	minLockPause = time.Millisecond
	maxLockPause = 64 * time.Millisecond
	// An attempt at a cross-shard commit that is turned away has cost a write or two in each of its shards. So its
	// bound goes on growing, to half the time that the transaction has waited, up to maxAttemptPause.
	maxAttemptPause = 4 * time.Second
	// While one of its shards does not serve, the bound grows to an eighth of that time, up to maxOutagePause.
	maxOutagePause = time.Second
)

const lockedReason = "another transaction had locked a key; allow more time, or see shardctl status"

// callTracker follows calls from start to finish, and holds those that are neither with a route nor looking for one.
type callTracker struct {
	clock *clock
	rand  *rand.Rand

	// outstanding counts the unfinished calls, sub-calls included.
	outstanding int
	// displaced holds the calls that must be routed again, until the end of the event.
	displaced queue
	// backingOff holds the calls that have met a lock, until their timers fire, and those that wait for the nodes' clocks.
	backingOff queue
	// finishedSubCalls waits for the end of the event, and finished for the driver.
	finishedSubCalls, finished queue
}

// lockBackoff is the history of a call that other transactions have been in the way of.
type lockBackoff struct {
	since time.Duration
	// bound is the longest that the last pause could be, and timer ends that pause.
	bound time.Duration
	timer timer
	// late counts the attempts at committing that missed their deadlines.
	late uint32
	// unavailable says that the last attempt was given up because one of its shards does not serve.
	unavailable bool
	// reason goes into the call's error if the call is cancelled.
	reason string
}

func (t *callTracker) start(call *Call) {
	t.outstanding++
	call.waitingSince = t.clock.now
}

// displace takes a call from where it is, to be routed again at the end of the event.
func (t *callTracker) displace(call *Call) {
	call.detach()
	t.displaced.pushBack(call)
}

// displaceQueued displaces the calls in a route's queues.
func (t *callTracker) displaceQueued(r *route) {
	for kind := range queueKinds {
		r.queues[kind].drainTo(&t.displaced)
	}
}

// finish ends a call whose results or error have been set.
func (t *callTracker) finish(call *Call) {
	call.detach()
	if write, ok := call.Op.(*WriteOp); ok {
		write.id.release()
	}
	call.finished = true
	t.outstanding--
	if call.backoff != nil {
		t.clock.timers.Stop(call.backoff.timer)
	}
	if call.then != nil {
		t.finishedSubCalls.pushBack(call)
	} else {
		t.finished.pushBack(call)
	}
}

// fail ends a call that has no result. If an earlier sending may have taken effect, the kind becomes ErrUnknownOutcome.
func (t *callTracker) fail(call *Call, kind, cause error) {
	failure := &Failure{Kind: kind, Reason: cause.Error(), Cause: cause}
	if call.uncertain {
		failure.Kind = ErrUnknownOutcome
		failure.Advice = "the change may have been made, so check before you repeat it"
	}
	call.Err = failure
	t.finish(call)
}

// continueSubCalls passes each finished sub-call to the operation that made it, and reports whether there were any.
func (t *callTracker) continueSubCalls() (continued bool) {
	for !t.finishedSubCalls.empty() {
		call := t.finishedSubCalls.remove(t.finishedSubCalls.first)
		call.then(call)
		continued = true
	}
	return continued
}

// backOff has a get or a write sent again that was answered LOCKED or LATE. The other calls for its shard go on meanwhile.
// A get needs no pause, since it is sent again in a form that waits for the lock at the node.
func (t *callTracker) backOff(call *Call, result *api.Result) {
	if call.backoff == nil {
		call.backoff = &lockBackoff{since: t.clock.now}
	}
	b := call.backoff
	b.reason, b.unavailable = lockedReason, result.Unavailable
	if result.Outcome == api.Outcome_LATE {
		b.reason = result.Reason
	}
	if result.Outcome == api.Outcome_LATE && !result.Unavailable {
		b.late++
	}
	write, ok := call.Op.(*WriteOp)
	if !ok {
		t.displace(call)
		return
	}
	limit := maxLockPause
	switch waited := t.clock.now - b.since; {
	case result.Unavailable:
		limit = min(max(waited/8, maxLockPause), maxOutagePause)
	case write.crossShard && result.Outcome == api.Outcome_LOCKED:
		limit = min(max(waited/2, maxLockPause), maxAttemptPause)
	}
	b.bound = min(max(2*b.bound, minLockPause), limit)
	t.pause(call)
}

// pause keeps a call back for a random part of its backoff's bound.
func (t *callTracker) pause(call *Call) {
	call.detach()
	t.backingOff.pushBack(call)
	call.backoff.timer = t.clock.after(time.Duration(1+t.rand.Int64N(int64(call.backoff.bound))), func() {
		call.waitingSince = t.clock.now
		t.displace(call)
	})
}
