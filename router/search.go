package router

import (
	"slices"
	"time"

	"github.com/shardd/shardd/api"
)

const (
	// A short-lived client asks for few routes, and a busy one learns 100,000 in some fifty round trips.
	firstLocateLimit = 32
	maxLocateLimit   = 2048
	// searchWidth is how many nodes get a first question.
	searchWidth = 3
	// retryKeys is how many keys are asked about in one retry, which goes to every node.
	retryKeys = 8
	// searchPatience is the least time that the first nodes get to answer.
	searchPatience = 10 * time.Millisecond
)

// search finds routes for the calls whose keys lie in gaps of the map. It has one first question open at a time, since
// the answer often serves all the calls. Keys that it does not find are retried apart, so they hold up no others.
type search struct {
	unasked, asked queue
	// open is the id of the first question that has had no reply, or 0.
	open    uint64
	limit   uint32
	retries int
	retryAt time.Duration
	// mapGrew says that some of the calls may have routes now.
	mapGrew bool
}

func (s *search) active() bool { return !s.unasked.empty() || !s.asked.empty() }

// heard takes note of a reply that no call awaits.
func (s *search) heard(reply *api.Reply) {
	if reply.Id != s.open {
		return
	}
	s.open = 0
	if len(reply.Routes) >= int(s.limit) {
		s.limit = min(2*s.limit, maxLocateLimit)
	}
}

func (d *Dispatcher) lose(call *Call) {
	s := &d.search
	if !s.active() {
		s.open, s.retries, s.retryAt = 0, 0, d.now+searchPatience
	}
	call.lostAfter = d.lastRequest
	s.unasked.pushBack(call)
}

// seek asks the next first question, if it may.
func (d *Dispatcher) seek() {
	s := &d.search
	if s.open != 0 || s.unasked.empty() {
		return
	}
	call := s.unasked.remove(s.unasked.first)
	if s.asked.empty() {
		s.retries, s.retryAt = 0, d.now+searchPatience
	}
	s.asked.pushBack(call)
	nodes := slices.DeleteFunc(slices.Clone(d.nodes), d.suspect)
	d.rand.Shuffle(len(nodes), func(i, j int) { nodes[i], nodes[j] = nodes[j], nodes[i] })
	s.open = d.ask(nodes[:min(len(nodes), searchWidth)], call.position(), s.limit)
}

// retrySearch asks every node about the keys whose turn it is.
func (d *Dispatcher) retrySearch() {
	s := &d.search
	if !s.active() || d.now < s.retryAt {
		return
	}
	var turn queue
	var waited time.Duration
	for i := 0; i < retryKeys && !s.asked.empty(); i++ {
		call := s.asked.remove(s.asked.first)
		turn.pushBack(call)
		waited = max(waited, d.now-call.submitted)
		d.ask(d.nodes, call.position(), firstLocateLimit)
	}
	turn.drainTo(&s.asked)
	s.retries++
	s.open, s.retryAt = 0, d.now+max(searchPatience, backoff(s.retries, waited))
	d.seek()
}

// recoverLost displaces the calls that have routes now.
func (d *Dispatcher) recoverLost() {
	s := &d.search
	if !s.mapGrew {
		return
	}
	s.mapGrew = false
	for _, next := range []*Call{s.asked.first, s.unasked.first} {
		for next != nil {
			call := next
			next = call.next
			if d.routes.find(call.position()) != nil {
				d.displace(call)
			}
		}
	}
}
