package router

import (
	"math"
	"slices"
	"time"

	"github.com/shardd/shardd/internal/meta"
)

// queueKind names one of a route's queues. The queues are apart so that, for example, gets never wait for a write's sync.
type queueKind uint8

const (
	getQueue queueKind = iota
	writeQueue
	// pacedQueue is for the prepares and resolves of wide attempts: see pacer.
	pacedQueue
	// otherQueue is for pages and for changes to the shard itself.
	otherQueue
	// blockingQueue is for calls that may wait long at the node: transactions' reads, cross-shard commits, gets that have
	// met a lock, and doubted pages.
	blockingQueue
	// largeQueue is for the cross-shard commits that have more than largeCommit operations.
	largeQueue
	pollQueue
	queueKinds
)

// maxInFlight is how many requests from a queue may be unanswered. Gets and writes have few, so that their batches grow.
// Each other call is a request by itself. A poll may wait for seconds, so no poll waits for another.
// A node begins few large commits at a time. The others wait best in their client, where they are in the way of none of its
// other calls, and where one whose caller gives up costs nothing.
var maxInFlight = [queueKinds]int{
	getQueue: 2, writeQueue: 2, pacedQueue: 1, otherQueue: 64, blockingQueue: 1024, largeQueue: 16, pollQueue: math.MaxInt,
}

const largeCommit = 64

func (k queueKind) batches() bool { return k == getQueue || k == writeQueue || k == pacedQueue }

// route is what is known of one shard, and the calls that wait for the shard.
type route struct {
	shard meta.Descriptor
	// leader and term are the latest that any node has reported.
	leader meta.NodeID
	term   uint64
	// down is the nodes that the last refusal named, and busy is what that refusal said the shard waits for.
	down []meta.NodeID
	busy string
	// stalled says that a step of a two-phase commit was given up here, and that the shard has served nothing since.
	stalled bool
	// evicted says that a newer shard has taken the route's place in the map.
	evicted bool

	queues [queueKinds]queue
	// inFlight is the unanswered requests, oldest first, and inFlightFrom counts them by queue.
	inFlight     []*inFlight
	inFlightFrom [queueKinds]int

	// target is where requests go: the leader, or else a guess.
	target meta.NodeID
	// listed is the node whose link has the route in its ready list, or 0.
	listed meta.NodeID
	// paced is the node whose link has the route waiting for a slot, or 0.
	paced meta.NodeID
	// rotation is the cursor with which guesses go round the replicas.
	rotation int
	// failures counts the pauses since the shard last served a request. Nothing is sent before pausedUntil.
	failures    int
	pausedUntil time.Duration
	// nextLeaderCheck is the earliest time to ask the other replicas again who leads.
	nextLeaderCheck time.Duration
	// alarm is when the scheduler next looks at the route. Its Value is nil if it is not set.
	alarm meta.Timer[time.Duration, *route]
}

// Bounds places the route in a meta.RangeMap.
func (r *route) Bounds() meta.Range { return r.shard.Range }

// placeholder reports whether the route stands for keys whose shard the user is not told of. See learnUngranted.
func (r *route) placeholder() bool { return r.shard.ID == 0 }

// nodes lists where the shard's replicas are.
func (r *route) nodes() []meta.NodeID {
	replicas := r.shard.Replicas()
	nodes := make([]meta.NodeID, len(replicas))
	for i, id := range replicas {
		nodes[i] = id.Node()
	}
	return nodes
}

// lacksMajority reports whether the shard has stopped serving, with half or more of its voters on nodes that seem to be down.
func (r *route) lacksMajority(links *links) bool {
	down := 0
	for _, id := range r.shard.Voters {
		if slices.Contains(r.down, id.Node()) || links.suspect(id.Node()) {
			down++
		}
	}
	return r.failures > 0 && 2*down >= len(r.shard.Voters)
}

// sendable picks a queue that has calls and room for another request in flight, and is not waiting for a slot.
func (r *route) sendable() (queueKind, bool) {
	for kind := range queueKinds {
		if r.hasSendable(kind) && (kind != pacedQueue || r.paced == 0 || r.paced != r.target) {
			return kind, true
		}
	}
	return 0, false
}

func (r *route) hasSendable(kind queueKind) bool {
	return !r.queues[kind].empty() && r.inFlightFrom[kind] < maxInFlight[kind]
}

// waitingSince is when the longest wait for the shard began, unless the route is idle. A wait for a slot does not count.
func (r *route) waitingSince(now time.Duration) (since time.Duration, busy bool) {
	since = math.MaxInt64
	for _, f := range r.inFlight {
		since = min(since, f.waitingSince)
	}
	for kind := range queueKinds {
		if first := r.queues[kind].first; first != nil && kind == pacedQueue {
			since = min(since, now)
		} else if first != nil {
			since = min(since, first.waitingSince)
		}
	}
	return since, since != math.MaxInt64
}

// markServed forgets the route's troubles, since the shard has served a request.
func (r *route) markServed() {
	r.failures = 0
	r.stalled = false
	r.down, r.busy = nil, ""
}
