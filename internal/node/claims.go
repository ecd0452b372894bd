package node

import (
	"cmp"
	"slices"
	"sort"
	"time"

	"github.com/tidwall/btree"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node/hlc"
)

const (
	// maxClaimTime bounds both the wait and the lease that a claim may ask for.
	maxClaimTime = 10 * time.Second
	// commitLease keeps a claim from lapsing while its transaction commits. It counts from the first sending, or a commit
	// that keeps being sent for a shard that is down would hold the others back for as long.
	commitLease = time.Second
	// reconnectLease is how long a claim outlives its stream, in case the client is only reconnecting.
	reconnectLease = 500 * time.Millisecond
	// regroupTicks is how long a new leader grants no claim to a lock, so that the last leader's queue can form again.
	regroupTicks = failureTicks / 2
	// claimOverhead is about the memory of a claim and its request, without the key.
	claimOverhead = 640
)

// claimQueues puts the callers that contend for a key in order: the waiters for a user's lock, and the transactions that
// would otherwise keep undoing each other's work. It grants one claim to a key at a time.
//
// The queues are advice. They are not replicated, no write looks at them, and conditions alone keep locks exclusive and
// transactions serializable. When the leader changes, the callers form the queue again from their tickets.
type claimQueues struct {
	limits  *Limits
	clock   *hlc.Clock
	replies *responder

	byName btree.Map[string, *claimQueue]
	byID   map[claimID]*claim
	// gone is the streams that have ended since the last tick.
	gone       map[ConnID]bool
	lastTicket meta.Revision
	bytes      int
}

type claimID uint64

// claimQueue is the claims to one key. It exists only while there are any.
type claimQueue struct {
	name, key string
	forLock   bool
	// replica is the leader that was last asked.
	replica *replica
	// claims is in order of ticket. holder is the one that has the grant, which is not the first if an older has come since.
	claims []*claim
	holder *claim
	// committed is at or above the commits of the holders so far.
	committed meta.Revision
}

type claim struct {
	id     claimID
	ticket meta.Revision
	queue  *claimQueue
	conn   ConnID
	waited bool
	// committing says that the claim has had its commitLease.
	committing bool
	// asking is its unanswered request, or nil. due is the elapsed time at which that is answered, or else the claim lapses.
	asking *claimOp
	due    time.Duration
}

// claimOp is a request about a claim.
type claimOp struct{ request }

func claimTime(milliseconds uint32) time.Duration {
	return min(time.Duration(milliseconds)*time.Millisecond, maxClaimTime)
}

func queueName(asked *api.Claim) string {
	if asked.Lock {
		return "l" + string(asked.Key)
	}
	return "t" + string(asked.Key)
}

// serve takes a request at a leader.
func (cq *claimQueues) serve(r *replica, op *claimOp) {
	asked := op.GetClaim()
	c := cq.byID[claimID(asked.Id)]
	switch {
	case !r.Bounds().Contains(string(asked.Key)):
		cq.replies.refuse(op, r, api.Refusal_WRONG_SHARD, "")
	case c != nil && c.queue.name != queueName(asked):
		cq.replies.refuse(op, nil, api.Refusal_INVALID, "the claim's id is in use for another key")
	case asked.Action == api.Claim_RELEASE:
		cq.replies.answer(op, &api.Reply{Claimed: &api.Claimed{}})
		if c != nil {
			cq.release(c, op.observed)
		}
	case c != nil:
		cq.ask(r, c, op)
	case cq.bytes < cq.limits.ClaimBytes:
		cq.ask(r, cq.add(asked), op)
	default:
		cq.replies.answer(op, &api.Reply{Claimed: &api.Claimed{Granted: true}})
	}
}

// add queues a new claim. Tickets follow the HLC, so those of successive leaders are in order too.
func (cq *claimQueues) add(asked *api.Claim) *claim {
	name := queueName(asked)
	q, found := cq.byName.Get(name)
	if !found {
		q = &claimQueue{name: name, key: name[1:], forLock: asked.Lock}
		cq.byName.Set(name, q)
	}
	cq.lastTicket = max(cq.lastTicket+1, cq.clock.Now())
	c := &claim{id: claimID(asked.Id), ticket: cmp.Or(meta.Revision(asked.Ticket), cq.lastTicket), queue: q, waited: found}
	q.claims = slices.Insert(q.claims, q.after(c.ticket), c)
	cq.byID[c.id] = c
	cq.bytes += claimOverhead + len(name)
	return c
}

// after is the position of the first claim with a higher ticket.
func (q *claimQueue) after(ticket meta.Revision) int {
	return sort.Search(len(q.claims), func(i int) bool { return q.claims[i].ticket > ticket })
}

// ask has a request wait with its claim, unless it can be answered at once.
func (cq *claimQueues) ask(r *replica, c *claim, op *claimOp) {
	q, asked := c.queue, op.GetClaim()
	if c.asking != nil {
		cq.answer(c, false)
	}
	q.replica = r
	if q.holder == c {
		q.holder = nil
	}
	c.conn = op.conn
	c.asking = op
	c.due = cq.clock.Elapsed() + claimTime(asked.WaitMs)
	cq.grant(q)
	if c.asking != nil && asked.WaitMs == 0 {
		cq.answer(c, false)
	}
}

// grant answers the first claim, if that is asking for the grant and nobody has it.
func (cq *claimQueues) grant(q *claimQueue) {
	first := q.claims[0]
	if q.holder != nil || first.asking == nil || first.asking.GetClaim().Action != api.Claim_TAKE || !q.led() {
		return
	}
	if !q.forLock || cq.clock.Since(q.replica.leader.since) > regroupTicks {
		q.holder = first
		cq.answer(first, true)
	}
}

// led reports whether the queue's replica still leads its key.
func (q *claimQueue) led() bool {
	r := q.replica
	return !r.removed() && r.leader != nil && r.Bounds().Contains(q.key)
}

func (cq *claimQueues) answer(c *claim, granted bool) {
	result := &api.Claimed{Granted: granted, Ticket: int64(c.ticket)}
	if granted {
		result.Revision = int64(max(c.queue.committed, c.queue.replica.state.Revision))
		result.Waited = c.waited
	}
	cq.replies.answer(cq.startLease(c), &api.Reply{Claimed: result})
}

// startLease takes a claim's request from it, to be answered.
func (cq *claimQueues) startLease(c *claim) *claimOp {
	op := c.asking
	c.asking = nil
	c.due = cq.clock.Elapsed() + claimTime(op.GetClaim().LeaseMs)
	return op
}

// release ends a claim whose caller has seen a revision, and grants the next.
func (cq *claimQueues) release(c *claim, seen meta.Revision) {
	q := c.queue
	q.committed = max(q.committed, seen)
	if q.claims[0] == c {
		pop(&q.claims)
	} else {
		at := q.after(c.ticket - 1)
		at += slices.Index(q.claims[at:], c)
		q.claims = slices.Delete(q.claims, at, at+1)
	}
	cq.forget(c)
	cq.proceed(q)
}

// forget ends a claim that is being taken out of its queue.
func (cq *claimQueues) forget(c *claim) {
	if c.asking != nil {
		cq.answer(c, false)
	}
	if c.queue.holder == c {
		c.queue.holder = nil
	}
	delete(cq.byID, c.id)
	cq.bytes -= claimOverhead + len(c.queue.name)
}

// proceed grants a queue's next claim, or drops the queue if it has none.
func (cq *claimQueues) proceed(q *claimQueue) {
	if len(q.claims) == 0 {
		cq.byName.Delete(q.name)
	} else {
		cq.grant(q)
	}
}

// releaseAtAnswer has the claims that transactions name released as those are answered. The next caller then starts a
// round trip sooner than if it waited for the client's release.
func (cq *claimQueues) releaseAtAnswer(op *writeOp) {
	if len(cq.byID) == 0 {
		return
	}
	writes := cmp.Or(op.GetWrites(), op.GetCoordinate().GetWrites()).GetWrites()
	claimOf := func(i int) *claim { return cq.byID[claimID(writes[i].Transaction.GetClaim())] }
	for i := range writes {
		c := claimOf(i)
		if c == nil || c.asking != nil {
			continue
		}
		if !c.committing {
			c.committing = true
			c.due = max(c.due, cq.clock.Elapsed()+commitLease)
		}
		op.onAnswer = func(reply *api.Reply) {
			for i, result := range reply.Results {
				if c := claimOf(i); c != nil && endsTurn(result) {
					cq.release(c, meta.Revision(result.Revision))
				}
			}
		}
	}
}

// endsTurn reports whether a commit is over, or will not be for long.
func endsTurn(result *api.Result) bool {
	return result.Outcome == api.Outcome_OK || result.Outcome == api.Outcome_CONDITION_FAILED || result.Outcome == api.Outcome_LATE
}

func (cq *claimQueues) disconnected(conn ConnID) { cq.gone[conn] = true }

// tick ends the waits and the leases that are over.
func (cq *claimQueues) tick() {
	for _, q := range cq.byName.Values() {
		if !q.led() {
			cq.redirect(q)
		}
		deposed := q.replica.removed() || q.replica.leader == nil
		q.claims = slices.DeleteFunc(q.claims, func(c *claim) bool {
			over := cq.lapses(c) || deposed
			if over {
				cq.forget(c)
			}
			return over
		})
		cq.proceed(q)
	}
	clear(cq.gone)
}

// lapses answers a claim's request if its wait is over, and reports whether its lease is.
func (cq *claimQueues) lapses(c *claim) bool {
	now := cq.clock.Elapsed()
	if c.asking != nil && (c.due <= now || cq.gone[c.conn]) {
		cq.answer(c, false)
	}
	if cq.gone[c.conn] {
		c.due = min(c.due, now+reconnectLease)
	}
	return c.asking == nil && c.due <= now
}

// redirect sends a queue's callers to where its key is led now. After a split that may be this node, and they keep their claims.
func (cq *claimQueues) redirect(q *claimQueue) {
	r, reason := q.replica, api.Refusal_NOT_LEADER
	if r.removed() {
		r, reason = nil, api.Refusal_WRONG_SHARD
	} else if !r.Bounds().Contains(q.key) {
		reason = api.Refusal_WRONG_SHARD
	}
	for _, c := range q.claims {
		if c.asking != nil {
			cq.replies.refuse(cq.startLease(c), r, reason, "")
		}
	}
}
