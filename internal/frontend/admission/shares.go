package admission

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/shardd/shardd/internal/flow"
)

const (
	// CallWeight is added to a request's bytes for each of its calls, or of its transaction's operations.
	CallWeight = 512
	// clientsToFill is how many clients it takes to fill a node's memory for requests, or for replies.
	clientsToFill = 4
	// sharedFor is how long a node counts as shared after two clients have brought it work.
	sharedFor = time.Second
)

// Cost is what requests take of a node, as their bytes and CallWeights.
type Cost struct {
	// Memory is held until the answer. Work leaves out the requests that are meant to wait, such as a watch's polls.
	Memory, Work int64
}

// Plus adds two costs.
func (c Cost) Plus(other Cost) Cost {
	return Cost{Memory: c.Memory + other.Memory, Work: c.Work + other.Work}
}

// Minus takes one cost from another.
func (c Cost) Minus(other Cost) Cost {
	return Cost{Memory: c.Memory - other.Memory, Work: c.Work - other.Work}
}

// Shares admits requests to a node, and divides an overloaded node evenly among its users, and a user's part among that
// user's clients. What one does not use goes to the others. A request must find room in two things:
//
//   - Memory, which is a hard bound. A client may hold a quarter of it. When it is full, as with requests that wait for a
//     shard that is down, a client may still take its own share of as much again.
//   - The window, which is kept small enough that callers wait here, in fair order, and not in the node. A client that has a
//     node to itself is not held to it, and neither is one that stays within its share of it.
type Shares struct {
	limit  int64
	origin time.Time

	mu      sync.Mutex
	root    account
	clients map[*account]*Share
	// held is the memory of the unanswered requests. freed opens when that falls below the limit.
	held  int64
	freed latch

	window window
	// last is the client that last brought work, and sharedUntil says how long the window applies.
	last        *Share
	lastAt      time.Duration
	sharedUntil time.Duration
	// timer ends the window's period while some wait for that. It is nil if it is not set.
	timer *time.Timer
}

// NewShares makes the admission of a node that holds about limit bytes of requests.
func NewShares(limit int64) *Shares {
	return &Shares{limit: limit, origin: time.Now(), clients: map[*account]*Share{}, window: newWindow(limit / 2)}
}

// Share is that of one client, which is one connection of one user. All its streams and calls draw on it.
type Share struct {
	// Unsent is the bytes of the replies that wait for the client to read them.
	Unsent *flow.Budget
	// LastWork is for a front end that must admit a request before it knows its size.
	LastWork atomic.Int64

	shares  *Shares
	account *account
	// joined counts the Joins that have not left.
	joined int
	// held is the cost of the client's unanswered requests. freed opens whenever that falls.
	held  Cost
	freed latch
}

// Join gives the share of a user's client at an address. The caller must Leave.
func (s *Shares) Join(user, address string) *Share {
	s.mu.Lock()
	defer s.mu.Unlock()
	a := s.root.child(user).child(address)
	c := s.clients[a]
	if c == nil {
		c = &Share{Unsent: flow.NewBudget(s.limit / clientsToFill), shares: s, account: a}
		s.clients[a] = c
	}
	c.joined++
	return c
}

// Leave undoes a Join.
func (c *Share) Leave() {
	s := c.shares
	s.mu.Lock()
	defer s.mu.Unlock()
	c.joined--
	if c.joined == 0 {
		delete(s.clients, c.account)
		c.account.remove()
	}
}

// Admit waits until there is room for some requests. Unless it fails, their cost must be released, whole or in parts.
func (c *Share) Admit(ctx context.Context, cost Cost) (Ticket, error) {
	s := c.shares
	s.mu.Lock()
	if err := c.awaitMemory(ctx, cost.Memory); err != nil {
		s.mu.Unlock()
		return Ticket{}, err
	}
	now := s.advance()
	if cost.Work > 0 {
		s.noteWork(c, now)
		c.account.catchUp(cost.Work)
	}
	if cost.Work == 0 || now >= s.sharedUntil || c.withinShare(cost.Work) || s.window.hasRoom() {
		defer s.mu.Unlock()
		return c.take(cost, now), nil
	}
	w := &waiter{client: c, cost: cost, admitted: make(chan Ticket, 1)}
	c.account.push(w)
	s.setTimer(now)
	s.mu.Unlock()
	return w.await(ctx)
}

// awaitMemory returns once the client may take more memory. It lets go of the mutex while it waits.
func (c *Share) awaitMemory(ctx context.Context, bytes int64) error {
	s := c.shares
	for ctx.Err() == nil {
		ownShare := s.held < 2*s.limit && c.held.Memory+bytes <= c.account.share(s.limit)
		if c.held.Memory < s.limit/clientsToFill && (s.held < s.limit || ownShare) {
			return nil
		}
		whole, own := s.freed.channel(), c.freed.channel()
		s.mu.Unlock()
		select {
		case <-whole:
		case <-own:
		case <-ctx.Done():
		}
		s.mu.Lock()
	}
	return context.Cause(ctx)
}

// withinShare reports whether the client would have no more than its share of the window, with some more work.
func (c *Share) withinShare(work int64) bool {
	return c.held.Work+work <= c.account.share(c.shares.window.size)
}

// take admits requests.
func (c *Share) take(cost Cost, now time.Duration) Ticket {
	s := c.shares
	c.held = c.held.Plus(cost)
	c.account.charge(cost.Work)
	s.held += cost.Memory
	return s.window.admit(cost.Work, now)
}

// await gives the waiter's ticket. If that comes as ctx ends, the caller still gets it, and so releases its cost.
func (w *waiter) await(ctx context.Context) (Ticket, error) {
	select {
	case ticket := <-w.admitted:
		return ticket, nil
	case <-ctx.Done():
	}
	s := w.client.shares
	s.mu.Lock()
	defer s.mu.Unlock()
	if w.client.account.drop(w) {
		return Ticket{}, context.Cause(ctx)
	}
	return <-w.admitted, nil
}

// Correct adds to the work of admitted requests, or takes from it, once their size is known.
func (c *Share) Correct(ticket Ticket, work int64) {
	s := c.shares
	s.mu.Lock()
	defer s.mu.Unlock()
	c.held.Work += work
	c.account.charge(work)
	s.window.add(ticket.period, work)
	s.advance()
}

// Release gives back the cost of requests that have been answered, or that nobody awaits any more.
func (c *Share) Release(ticket Ticket, cost Cost) {
	s := c.shares
	s.mu.Lock()
	defer s.mu.Unlock()
	c.held = c.held.Minus(cost)
	c.freed.open()
	s.held -= cost.Memory
	if s.held < s.limit {
		s.freed.open()
	}
	now := time.Since(s.origin)
	s.window.release(ticket, cost.Work, now)
	s.advanceTo(now)
}

// noteWork finds out whether the node is shared.
func (s *Shares) noteWork(c *Share, now time.Duration) {
	if s.last != nil && s.last != c {
		s.sharedUntil = s.lastAt + sharedFor
	}
	if s.root.waits() {
		s.sharedUntil = now + sharedFor
	}
	s.last, s.lastAt = c, now
}

// advance is advanceTo the present, which it returns.
func (s *Shares) advance() (now time.Duration) {
	now = time.Since(s.origin)
	s.advanceTo(now)
	return now
}

// advanceTo brings the window up to date, and admits those that there is room for. So nobody waits while it has room.
func (s *Shares) advanceTo(now time.Duration) {
	s.window.advance(now)
	for s.root.waits() && s.window.hasRoom() {
		w := s.root.next()
		w.client.account.drop(w)
		w.admitted <- w.client.take(w.cost, now)
	}
}

// setTimer makes sure that the window's period ends on time while some wait, even if nothing is answered.
func (s *Shares) setTimer(now time.Duration) {
	if s.timer != nil || !s.root.waits() {
		return
	}
	s.timer = time.AfterFunc(s.window.end()-now, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.timer = nil
		s.setTimer(s.advance())
	})
}

// latch wakes all who wait for it, and costs nothing while nobody does. Its owner's mutex guards it.
type latch struct{ opened chan struct{} }

func (l *latch) channel() <-chan struct{} {
	if l.opened == nil {
		l.opened = make(chan struct{})
	}
	return l.opened
}

func (l *latch) open() {
	if l.opened != nil {
		close(l.opened)
		l.opened = nil
	}
}
