package kv

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/router"
)

const (
	// lockClaimTime is how often a lock's waiter asks again, and how long after an answer it may take to do so.
	lockClaimTime = 4 * time.Second
	// releaseTimeout bounds a release, which only spares the others the wait for the claim to lapse.
	releaseTimeout = 2 * time.Second
)

// Claim is a place in the queue of the callers that contend for a key, which the leader of the key's shard keeps. It gives
// them an order, and guards nothing: it lapses unnoticed if its caller is slow. It is for one goroutine at a time.
type Claim struct {
	conn *Conn
	key  string
	id   uint64
	lock bool
	// wait is how long a request waits at the leader, and lease how long the claim outlasts each answer.
	wait, lease time.Duration
	// ticket is 0 until a leader has given the claim its place.
	ticket int64
	// grant is the answer that last granted the claim.
	grant *api.Claimed
}

// LockClaim makes a claim among the waiters for a user's lock.
func (c *Conn) LockClaim(key string) *Claim {
	return &Claim{conn: c, key: key, id: newClaimID(), lock: true, wait: lockClaimTime, lease: lockClaimTime}
}

func newClaimID() uint64 { return rand.Uint64() | 1 }

// Queued reports whether the claim has been given a place.
func (c *Claim) Queued() bool { return c.ticket != 0 }

// Take waits until the claim is granted.
func (c *Claim) Take(ctx context.Context) error {
	for {
		wait := c.wait
		if c.lock && !c.Queued() {
			wait = 0 // The ticket comes first, so that the place survives a change of leader.
		}
		answer, err := c.conn.claim(ctx, c.request(api.Claim_TAKE, wait))
		if err != nil {
			return err
		}
		if answer.Ticket != 0 {
			c.ticket = answer.Ticket
		}
		if answer.Granted {
			c.grant = answer
			return nil
		}
	}
}

// Stay keeps the claim's place, and with it holds back those behind, until stop is called. Take may then follow.
func (c *Claim) Stay(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var staying sync.WaitGroup
	staying.Go(func() {
		for {
			if answer, err := c.conn.claim(ctx, c.request(api.Claim_STAY, c.wait)); err != nil || answer.Ticket == 0 {
				return
			}
		}
	})
	return func() {
		cancel()
		staying.Wait()
	}
}

// Release gives up the claim, and does not wait for the leader to hear of that.
func (c *Claim) Release() {
	call, d := &router.Call{Op: &router.ClaimOp{Request: c.request(api.Claim_RELEASE, 0)}}, c.conn.driver
	submitted := make(chan struct{})
	defer close(submitted)
	timeout := time.AfterFunc(releaseTimeout, func() {
		<-submitted
		d.cancel(context.DeadlineExceeded, call)
	})
	call.Done = func(*router.Call) { timeout.Stop() }
	d.submit(call)
}

func (c *Claim) request(action api.Claim_Action, wait time.Duration) *api.Claim {
	return &api.Claim{
		Action: action, Key: []byte(c.key), Lock: c.lock, Id: c.id, Ticket: c.ticket,
		WaitMs: uint32(wait.Milliseconds()), LeaseMs: uint32(c.lease.Milliseconds()),
	}
}

func (c *Conn) claim(ctx context.Context, request *api.Claim) (*api.Claimed, error) {
	c.driver.claims.Add(1)
	defer c.driver.claims.Add(-1)
	op := &router.ClaimOp{Request: request}
	err := c.calls.do(ctx, op)
	return op.Result, err
}
