// Package election chooses one leader among processes, and fences off the writes of any that has been deposed.
//
// A lock alone is not enough. Its holder may be paused, lose it, and carry on without knowing. So each of a leader's
// transactions also checks that the lock is still the one that it took.
package election

import (
	"context"
	"errors"
	"time"

	"github.com/shardd/shardd/client"
)

// ttl is how long the others wait for a leader that has died.
const ttl = 10 * time.Second

// ErrDeposed means that a term has ended, and that nothing was written.
var ErrDeposed = errors.New("no longer the leader")

// Election is held under one key, whose value is the leader's name.
type Election struct {
	DB  *client.Client
	Key string
}

// Term is one leader's time in office.
type Term struct {
	election Election
	// Fence is larger in each term than in the last. Send it with requests to other systems, which should refuse any
	// that has a smaller one than they have seen.
	Fence int64
}

// Leader returns the name of the present leader, or [client.ErrNotFound].
func (e Election) Leader(ctx context.Context) (string, error) {
	row, err := e.DB.Get(ctx, e.Key)
	return string(row.Value), err
}

// Lead waits to be elected, runs work, and resigns. The context of work ends once the leadership is in doubt.
func (e Election) Lead(ctx context.Context, name string, work func(context.Context, Term) error) error {
	lock, err := e.DB.Lock(ctx, e.Key, client.Value([]byte(name)), client.TTL(ttl))
	if err != nil {
		return err
	}
	defer resign(ctx, lock)

	leading, stop := lock.Context(ctx)
	defer stop()
	return work(leading, Term{election: e, Fence: lock.Fence()})
}

// resign spares the others the wait for the key to expire, even if ctx has ended.
func resign(ctx context.Context, lock *client.Lock) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), ttl)
	defer cancel()
	_ = lock.Unlock(ctx) // If this fails, the key is another's already, or expires.
}

// Update is [client.Client.Update] for a transaction that may commit only within the term.
func (t Term) Update(ctx context.Context, fn func(*client.Tx) error) error {
	_, err := t.election.DB.Update(ctx, func(tx *client.Tx) error {
		row, err := tx.Get(ctx, t.election.Key)
		if err != nil && !errors.Is(err, client.ErrNotFound) {
			return err
		}
		if row.Revision != t.Fence {
			return ErrDeposed
		}
		return fn(tx)
	})
	return err
}
