package router

import (
	"math"
	"time"

	"github.com/shardd/shardd/internal/meta"
)

// lane is one of a route's queues. They are apart so that gets never wait for a write's sync.
type lane uint8

const (
	getLane lane = iota
	writeLane
	otherLane
	transactionLane
	pollLane
	laneCount
)

// maxFlights is how many requests of a lane may be unanswered. Gets and writes have few, so that their batches grow.
// Each other call is a request by itself. A poll may wait for seconds, so none waits for another.
var maxFlights = [laneCount]int{getLane: 2, writeLane: 2, otherLane: 64, transactionLane: 1024, pollLane: math.MaxInt}

func (l lane) batches() bool { return l == getLane || l == writeLane }

// route is what is known of one shard, and the calls that wait for it.
type route struct {
	shard meta.Descriptor
	// leader and term are the latest that any node has reported.
	leader meta.NodeID
	term   uint64
	// down is the nodes that the last refusal named, and busy what it said that the shard waits for.
	down    []meta.NodeID
	busy    string
	evicted bool

	queues  [laneCount]queue
	flying  [laneCount]int
	flights []*flight // oldest first

	// target is where requests go: the leader, or else a guess.
	target meta.NodeID
	// listed is the node whose link has the route in its ready list, or 0.
	listed meta.NodeID
	// guesses turns the rotation over the replicas.
	guesses     int
	setbacks    int
	pausedUntil time.Duration
	nextProbe   time.Duration
	alarm       alarm
}

// flight is a request that awaits its reply.
type flight struct {
	id    uint64
	node  meta.NodeID
	route *route
	lane  lane
	// generation is that of the descriptor by which the calls were routed.
	generation meta.Generation
	// since is when the first call was submitted.
	since time.Duration
	// calls is in the request's order, with nil for those that have left.
	calls []*Call
}

func (f *flight) board(call *Call) {
	call.queue.remove(call)
	call.flight, call.seat = f, len(f.calls)
	f.calls = append(f.calls, call)
}

func (r *route) nodes() []meta.NodeID {
	replicas := r.shard.Replicas()
	nodes := make([]meta.NodeID, len(replicas))
	for i, id := range replicas {
		nodes[i] = id.Node()
	}
	return nodes
}

// sendable picks a lane that has calls, and room for a request.
func (r *route) sendable() (lane, bool) {
	for l := range laneCount {
		if !r.queues[l].empty() && r.flying[l] < maxFlights[l] {
			return l, true
		}
	}
	return 0, false
}

// waitingSince is when the longest wait began, unless the route is idle.
func (r *route) waitingSince() (since time.Duration, busy bool) {
	since = math.MaxInt64
	for _, f := range r.flights {
		since = min(since, f.since)
	}
	for l := range laneCount {
		if first := r.queues[l].first; first != nil {
			since = min(since, first.submitted)
		}
	}
	return since, since != math.MaxInt64
}
