package router

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/shardd/shardd/api"
)

const (
	// A Locate's limit doubles between these two while replies are full. So a short-lived client asks for few routes, and
	// a busy one learns 100,000 in some fifty round trips.
	firstLocateLimit = 32
	maxLocateLimit   = 2048
	// locateWidth is how many nodes get the first Locate for a key.
	locateWidth = 3
	// retryKeys is how many keys are asked about in one retry, which goes to every node.
	retryKeys = 8
	// locateTimeout is the least time that the first nodes get to answer.
	locateTimeout = 10 * time.Millisecond
)

// locator holds the calls whose keys lie in gaps of the route map, and asks nodes for their routes. It has one first
// Locate open at a time, since the answer often serves all the calls. Keys that the answer does not cover are retried
// apart, so that they hold up no others.
type locator struct {
	clock *clock
	rand  *rand.Rand
	links *links

	// A call moves from unasked to asked when the first Locate for its key is sent.
	unasked, asked queue
	// open is the id of the first Locate that has had no reply, or 0.
	open    uint64
	limit   uint32
	retries int
	retryAt time.Duration
}

func (l *locator) active() bool { return !l.unasked.empty() || !l.asked.empty() }

// add takes in a call that has no route.
func (l *locator) add(call *Call) {
	if !l.active() {
		l.open = 0
		l.retries, l.retryAt = 0, l.clock.now+locateTimeout
	}
	call.unroutedAfter = l.links.lastRequest
	l.unasked.pushBack(call)
}

// waiting lists the calls that have no route, those that have been asked about first.
func (l *locator) waiting() (calls []*Call) {
	for _, first := range [...]*Call{l.asked.first, l.unasked.first} {
		for call := first; call != nil; call = call.next {
			calls = append(calls, call)
		}
	}
	return calls
}

// hear takes note of a reply that no call awaits, which may answer the open Locate.
func (l *locator) hear(reply *api.Reply) {
	if reply.Id != l.open {
		return
	}
	l.open = 0
	if len(reply.Routes) >= int(l.limit) {
		l.limit = min(2*l.limit, maxLocateLimit)
	}
}

// askNext sends the first Locate for the next call, unless one is open.
func (l *locator) askNext() {
	if l.open != 0 || l.unasked.empty() {
		return
	}
	call := l.unasked.remove(l.unasked.first)
	if l.asked.empty() {
		l.retries, l.retryAt = 0, l.clock.now+locateTimeout
	}
	l.asked.pushBack(call)
	nodes := slices.DeleteFunc(slices.Clone(l.links.nodes), l.links.suspect)
	l.rand.Shuffle(len(nodes), func(i, j int) { nodes[i], nodes[j] = nodes[j], nodes[i] })
	l.open = l.links.locate(nodes[:min(len(nodes), locateWidth)], call.Op.position(), l.limit)
}

// tick asks every node about the keys whose turn it is, if a retry is due.
func (l *locator) tick() {
	now := l.clock.now
	if !l.active() || now < l.retryAt {
		return
	}
	var retried queue
	var waited time.Duration
	for i := 0; i < retryKeys && !l.asked.empty(); i++ {
		call := l.asked.remove(l.asked.first)
		retried.pushBack(call)
		waited = max(waited, now-call.waitingSince)
		l.links.locate(l.links.nodes, call.Op.position(), firstLocateLimit)
	}
	retried.drainTo(&l.asked)
	l.retries++
	l.retryAt = now + max(locateTimeout, retryPause(l.retries, waited))
	l.open = 0
	l.askNext()
}
