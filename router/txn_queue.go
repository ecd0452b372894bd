package router

import (
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// An attempt costs a log entry or two in each of its shards. If a node began every wide attempt as it came, their steps
// would queue until all had missed their deadlines. So a wide attempt waits
// here, where it holds no lock and has no deadline yet, until few enough steps are under way.

const (
	// A step weighs one, and one more for so many operations and for so many bytes.
	opsPerWeight   = 4
	bytesPerWeight = 4 << 10
	// narrowWeight is the most that the prepares of an attempt may weigh for it to begin at once.
	narrowWeight = 16
	// maxWaitingBytes bounds the queue. Admission alone would not, since an attempt stays here when its client's stream closes.
	maxWaitingBytes = 128 << 20
)

// attemptQueue admits the wide attempts that a node coordinates. Only unanswered steps count, so an attempt that waits for
// one shard or one lock keeps hardly any room from the others.
type attemptQueue struct {
	// weight is that of the wide attempts' unanswered steps, and limit the weight at which further attempts wait.
	weight, limit int
	// turns has the clients that have attempts waiting, the next one first. They take turns, so that the wait of one
	// does not grow with the callers of another.
	turns []meta.SessionID
	// waiting has each such client's attempts, oldest first, and waitingBytes is the size of their transactions.
	waiting      map[meta.SessionID][]*coordinator
	waitingBytes int
}

// stepWeight is the weight of a step that carries a part of a transaction, or nil.
func stepWeight(part *api.Transaction) int {
	return 1 + meta.Operations(part)/opsPerWeight + part.SizeVT()/bytesPerWeight
}

// isWide reports whether a transaction's prepares would weigh more than narrowWeight, going by a route map.
func isWide(t *api.Transaction, routes *routeMap) bool {
	weight := 0
	for _, piece := range routes.parts(t) {
		weight += stepWeight(piece)
		if weight > narrowWeight {
			return true
		}
	}
	return false
}

// sentBack is the answer to an attempt for which there is no room. It has locked nothing, and its client tries again after a pause.
func sentBack() *api.Result {
	const reason = "it was behind many other wide transactions; allow more time"
	return &api.Result{Outcome: api.Outcome_LATE, Reason: reason, Unavailable: true}
}

// add has an attempt begin in its turn, or sends it back if the queue is full.
func (q *attemptQueue) add(c *coordinator, client meta.SessionID) {
	if q.waitingBytes >= maxWaitingBytes {
		c.op.Result = sentBack()
		c.finish()
		return
	}
	q.waitingBytes += c.op.Task.Coordinate.SizeVT()
	if q.waiting == nil {
		q.waiting = map[meta.SessionID][]*coordinator{}
	}
	q.limit = c.op.Task.WideWeight
	c.pacedSlots = q.limit / weightPerSlot
	if len(q.waiting[client]) == 0 {
		q.turns = append(q.turns, client)
	}
	q.waiting[client] = append(q.waiting[client], c)
	q.admit(c.clock.now)
}

// overfull reports whether the steps weigh far more than the limit. They can when many attempts have waited for one shard,
// and that answers them all at once.
func (q *attemptQueue) overfull() bool { return q.weight >= 2*q.limit }

// admit begins the attempts for which there is room.
func (q *attemptQueue) admit(now time.Duration) {
	for q.weight < q.limit && len(q.turns) > 0 {
		client := q.turns[0]
		q.turns = q.turns[1:]
		attempts := q.waiting[client]
		next := attempts[0]
		attempts[0] = nil
		q.waitingBytes -= next.op.Task.Coordinate.SizeVT()
		if len(attempts) == 1 {
			delete(q.waiting, client)
		} else {
			q.waiting[client] = attempts[1:]
			q.turns = append(q.turns, client)
		}
		next.begin(now - next.call.waitingSince)
	}
}
