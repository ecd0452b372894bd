package sim

import (
	"fmt"
	"slices"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/router"
)

const (
	// lockKey lies among the other keys, and only its waiters write it.
	lockKey   = "lock"
	lockWait  = 300 * ms
	lockLease = 3 * time.Second
)

// lockQueue is the callers that take one lock in turn.
type lockQueue struct {
	*workload
	// abandoned holds the values of the puts that nobody will delete. A waiter does that in place of an expiry.
	abandoned map[string]bool
	// leader is the last node to answer a claim, and upsets counts the changes of that and the waiters' broken links.
	leader meta.NodeID
	upsets int
}

func (w *workload) queueForLock(waiters int, clients ...*client) {
	q := &lockQueue{workload: w, abandoned: map[string]bool{}}
	for i := range waiters {
		c := clients[i%len(clients)]
		c.queue = q
		w.repeat(func() time.Duration { return pick(w.world, 0, w.upTo(w.mix.Rest)) }, func(done func()) { q.wait(c, done) })
	}
}

func (q *lockQueue) noteUpset() {
	if q != nil {
		q.upsets++
	}
}

func (q *lockQueue) noteReplies(from meta.NodeID, frame *api.ReplyFrame) {
	if q != nil && from != q.leader && slices.ContainsFunc(frame.Replies, func(r *api.Reply) bool { return r.Claimed != nil }) {
		q.leader = from
		q.upsets++
	}
}

// disturbances counts all that the order of waiters is not promised through.
func (q *lockQueue) disturbances() int { return q.upsets + q.stats[Elections] + q.stats[Absorptions] }

// waiter takes the lock once, as package client does, except that it polls the key where that would watch it.
type waiter struct {
	*lockQueue
	client *client
	record *lockRecord
	ticket int64
	// askedAt is when it sent the last claim that has been answered. The claim's lease cannot have begun before that.
	askedAt time.Duration
	done    func()
}

func (q *lockQueue) wait(c *client, done func()) {
	record := &lockRecord{client: c.name, at: q.now, began: q.history.moment(), disturbedBefore: q.disturbances()}
	q.history.locks = append(q.history.locks, record)
	end := q.begin(record)
	x := &waiter{lockQueue: q, client: c, record: record, askedAt: q.now, done: func() {
		end()
		done()
	}}
	x.take(0)
}

func (x *waiter) ask(action api.Claim_Action, wait time.Duration, then func(granted bool)) {
	op := &router.ClaimOp{Request: &api.Claim{
		Action: action, Key: []byte(lockKey), Lock: true, Id: uint64(x.record.began), Ticket: x.ticket,
		WaitMs: uint32(wait.Milliseconds()), LeaseMs: uint32(lockLease.Milliseconds()),
	}}
	call, sentAt := &router.Call{Op: op}, x.now
	x.client.submit(call, 0, func() {
		if call.Err != nil {
			failf("a claim failed: %v\n  %v", call.Err, x.record)
		}
		x.record.stalled = x.record.stalled || x.now-x.askedAt >= lockLease
		x.askedAt = sentAt
		if x.ticket == 0 {
			x.ticket = op.Result.Ticket
			x.record.queued = x.history.moment()
		}
		then(op.Result.Granted)
	})
}

func (x *waiter) take(wait time.Duration) {
	x.ask(api.Claim_TAKE, wait, func(granted bool) {
		if granted {
			x.tryPut()
		} else {
			x.take(lockWait)
		}
	})
}

func (x *waiter) tryPut() {
	put := &router.Change{Value: x.uniqueValue(), IfRevision: new(int64)}
	x.callFor(x.client, lockKey, put, func(call *callRecord) {
		switch {
		case call.err != nil:
			x.abandoned[string(put.Value)] = true
			x.ask(api.Claim_RELEASE, 0, func(bool) { x.done() })
		case call.wrote():
			x.hold(call)
		default:
			x.awaitAbsence()
		}
	})
}

func (x *waiter) awaitAbsence() {
	x.ask(api.Claim_STAY, x.upTo(lockWait), func(bool) {
		x.callFor(x.client, lockKey, nil, func(get *callRecord) {
			switch {
			case get.result.GetOutcome() == api.Outcome_NOT_FOUND:
				x.take(lockWait)
			case x.abandoned[string(get.result.GetValue())]:
				x.call(x.client, lockKey, &router.Change{Kind: api.Write_DELETE, IfRevision: new(get.result.Revision)}, x.awaitAbsence)
			default:
				x.awaitAbsence()
			}
		})
	})
}

func (x *waiter) hold(put *callRecord) {
	r := x.record
	r.fence, r.taken, r.disturbedAfter = put.revision(), put.ended, x.disturbances()
	x.ask(api.Claim_RELEASE, 0, func(bool) {})
	x.after(pick(x.world, 0, x.upTo(100*ms)), func() {
		r.left = x.history.moment()
		x.callFor(x.client, lockKey, &router.Change{Kind: api.Write_DELETE, IfRevision: new(int64(r.fence))}, func(call *callRecord) {
			if call.err == nil && !call.wrote() {
				failf("the holder's key was replaced: %v\n  %v", call, r)
			}
			x.abandoned[string(put.change.Value)] = true
			x.done()
		})
	})
}

// lockRecord is one wait for the lock.
type lockRecord struct {
	client string
	at     time.Duration
	// The waiter was told its place at queued, and held the lock from taken until left. fence is 0 if it never did.
	began, queued, taken, left moment
	fence                      meta.Revision
	// These are the queue's disturbances at began and at taken.
	disturbedBefore, disturbedAfter int
	// stalled says that the waiter may have been out of touch for longer than its lease.
	stalled bool
}

func (r *lockRecord) String() string {
	return fmt.Sprintf("%s at %.6f: LOCK as claim %d -> fence %d", r.client, r.at.Seconds(), r.began, r.fence)
}
