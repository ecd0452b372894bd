package client

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/kv"
)

const (
	defaultLockTTL = 10 * time.Second
	// renewalsPerTTL leaves time for two renewals to fail.
	renewalsPerTTL = 3
	// The holder stops trusting its lock a tenth of its time to live early, as its clock may run slow.
	safetyDivisor = 10
)

// Lock is an ordinary key that its holder keeps from expiring. So it also serves to elect a leader, or to register a
// service: others can get, scan and watch it. Its methods are safe for any number of goroutines.
type Lock struct {
	client *Client
	key    string
	fence  int64
	ttl    time.Duration

	// held ends when the key can no longer be counted on, and stop ends the renewing.
	held       context.Context
	lose, stop context.CancelFunc
	stopped    chan struct{}
}

// Lock creates a key, waiting while it exists, and renews it until [Lock.Unlock] or [Client.Close]. The context bounds only
// the wait. Waiters are served in the order in which they came. After [ErrUnknownOutcome] the key may exist until it expires.
//
// It takes [TTL], which is how long the key outlives a holder that has died (10 s unless given); [Value]; and [IfAbsent],
// with which it fails with [ErrConditionFailed] rather than wait.
func (c *Client) Lock(ctx context.Context, key string, opts ...WriteOption) (*Lock, error) {
	put, wait := kv.Change{Kind: api.Write_PUT, TTL: defaultLockTTL, IfRevision: new(int64)}, true
	for _, o := range opts {
		switch {
		case o.value != nil:
			put.Value = []byte(*o.value)
		case o.ifAbsent:
			wait = false
		case o.ifRevision != nil:
			return nil, fmt.Errorf("%w: IfRevision does not apply to Lock", ErrInvalid)
		default:
			if err := o.apply(&put); err != nil {
				return nil, err
			}
		}
	}
	if !wait {
		return c.tryLock(ctx, key, put)
	}
	if err := kv.CheckKeyValue(key, put.Value); err != nil {
		return nil, fmt.Errorf("lock: %w", err)
	}
	return c.lockInOrder(ctx, key, put)
}

// lockInOrder waits in the key's queue. Only the first waiter watches the key and tries to create it, so a release costs
// the same however many wait. Exclusion rests on the put's condition alone, whatever becomes of the queue.
func (c *Client) lockInOrder(ctx context.Context, key string, put kv.Change) (*Lock, error) {
	claim := c.conn.LockClaim(key)
	defer claim.Release()
	for {
		if err := claim.Take(ctx); err != nil && !claim.Queued() {
			return nil, fmt.Errorf("lock %q: %w", key, err)
		} else if err != nil {
			return nil, waitError(ctx, key, err)
		}
		lock, err := c.tryLock(ctx, key, put)
		if !errors.Is(err, ErrConditionFailed) {
			return lock, err
		}
		stop := claim.Stay(ctx)
		err = c.awaitAbsence(ctx, key)
		stop()
		if err != nil && !errors.Is(err, ErrCompacted) {
			return nil, waitError(ctx, key, err)
		}
	}
}

func waitError(ctx context.Context, key string, err error) error {
	if ctx.Err() != nil {
		return fmt.Errorf("lock %q: %w: another held it when last seen (%w)", key, ErrUnavailable, ctx.Err())
	}
	return fmt.Errorf("waiting for the lock %q, which another holds: %w", key, err)
}

// awaitAbsence returns once a key has been deleted. It reads the key only when the watch is established, so that no
// deletion can fall between the two.
func (c *Client) awaitAbsence(ctx context.Context, key string) error {
	established := false
	for change, err := range c.Watch(ctx, Key(key), 0) {
		if err != nil || len(change.Events) > 0 && change.Events[0].Deleted {
			return err
		}
		if !established {
			established = true
			if rows, err := c.GetMany(ctx, []string{key}); err != nil || rows[0].Revision == 0 {
				return err
			}
		}
	}
	return nil
}

// tryLock creates the key if it is absent, and starts renewing it.
func (c *Client) tryLock(ctx context.Context, key string, put kv.Change) (*Lock, error) {
	sent := time.Now()
	result, err := c.conn.Write(ctx, key, put)
	if err != nil {
		return nil, err
	}
	l := &Lock{client: c, key: key, fence: result.Revision, ttl: put.TTL, stopped: make(chan struct{})}
	if time.Since(sent) > l.ttl/renewalsPerTTL {
		// The put rode out an outage and may have been applied at its start, so the key may be about to expire.
		sent = time.Now()
		if err := l.renew(ctx); errors.Is(err, ErrConditionFailed) {
			return nil, err
		} else if err != nil {
			return nil, kv.AsUnknownOutcome(err, "the key was made, and will expire")
		}
	}
	var renewing context.Context
	renewing, l.stop = context.WithCancel(c.conn.Life())
	l.held, l.lose = context.WithCancel(renewing)
	go l.keepAlive(renewing, sent)
	return l, nil
}

func (l *Lock) renew(ctx context.Context) error {
	_, err := l.client.Renew(ctx, l.key, IfRevision(l.fence))
	return err
}

// keepAlive renews the key until ctx ends or the key is found to be lost, and ends l.held if renewals fail for too long.
// It counts from when each renewal was sent, which is before any node can have begun the new time to live.
func (l *Lock) keepAlive(ctx context.Context, renewed time.Time) {
	defer close(l.stopped)
	defer l.stop()
	safe := l.ttl - l.ttl/safetyDivisor
	distrust := time.AfterFunc(time.Until(renewed.Add(safe)), l.lose)
	defer distrust.Stop()
	for flow.Sleep(ctx, time.Until(renewed.Add(l.ttl/renewalsPerTTL))) {
		renewed = time.Now()
		if err := l.renew(ctx); errors.Is(err, ErrConditionFailed) {
			return
		} else if err == nil {
			distrust.Reset(time.Until(renewed.Add(safe)))
		}
	}
}

// Fence is the key's revision, which is larger for each holder than for the last. Pass it along with whatever the lock
// guards, so that the work of a holder that was paused past its time can be refused. Within the store, that is a
// condition on the key's revision.
func (l *Lock) Fence() int64 { return l.fence }

// Done is closed before the key can expire, and at Unlock or Close. It is also closed when a renewal finds the key deleted
// or replaced; one comes every third of the time to live. The holder must then stop, and call Unlock: a key that has
// outlived an outage is renewed until then.
func (l *Lock) Done() <-chan struct{} { return l.held.Done() }

// Context is for the work that the lock guards. It ends when parent does, or with the cause [ErrLockLost] when
// [Lock.Done] is closed. Cancelling it does not unlock.
func (l *Lock) Context(parent context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(parent)
	if l.held.Err() != nil {
		cancel(ErrLockLost)
	}
	forget := context.AfterFunc(l.held, func() { cancel(ErrLockLost) })
	return ctx, func() {
		forget()
		cancel(nil)
	}
}

// Unlock stops the renewing and deletes the key. It is [ErrConditionFailed] if the key is no longer this lock's.
// After any other error the key is left to expire.
func (l *Lock) Unlock(ctx context.Context) error {
	l.stop()
	<-l.stopped
	_, err := l.client.Delete(ctx, l.key, IfRevision(l.fence))
	return err
}
