package client_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/test/expect"
)

func (s space) lock(t *testing.T, opts ...client.WriteOption) *client.Lock {
	t.Helper()
	lock, err := s.Lock(s.ctx, s.key("a"), opts...)
	expect.NoError(t, err)
	return lock
}

func done(lock *client.Lock) bool {
	select {
	case <-lock.Done():
		return true
	default:
		return false
	}
}

func aLockIsAKeyWithAFence(t *testing.T, s space) {
	value := []byte("holder")
	option := client.Value(value)
	clear(value)
	lock := s.lock(t, option, client.TTL(time.Hour))
	s.wantAll(t, "a=holder")
	same(t, "the fence", lock.Fence(), s.get(t, "a").Revision)

	wantError(t, errorOf(s.Lock(s.ctx, s.key("a"), client.IfAbsent())), client.ErrConditionFailed, "exists")
	wantError(t, errorOf(s.Lock(s.ctx, s.key("a"), client.IfRevision(1))), client.ErrInvalid, "IfRevision")
	brief, cancel := context.WithTimeout(s.ctx, 100*time.Millisecond)
	defer cancel()
	same(t, "a waiter gave up", errors.Is(errorOf(s.Lock(brief, s.key("a"))), context.DeadlineExceeded), true)

	early, stop := lock.Context(s.ctx)
	same(t, "its context while held", early.Err(), nil)
	stop()
	same(t, "done while held", done(lock), false)
	expect.NoError(t, lock.Unlock(s.ctx))
	late, stop := lock.Context(s.ctx)
	defer stop()
	same(t, "its context after Unlock", context.Cause(late), client.ErrLockLost)
	same(t, "done after Unlock", done(lock), true)
	wantError(t, lock.Unlock(s.ctx), client.ErrConditionFailed)
}

func waitersHoldTheLockInTurn(t *testing.T, s space) {
	var holders, fence atomic.Int64
	inParallel(t, 8, func() error {
		lock, err := s.Lock(s.ctx, s.key("a"), client.TTL(time.Hour))
		if err != nil {
			return err
		}
		if holding, last := holders.Add(1), fence.Swap(lock.Fence()); holding != 1 || last >= lock.Fence() {
			return fmt.Errorf("%d hold the lock, with fence %d after %d", holding, lock.Fence(), last)
		}
		err = errorOf(s.Add(s.ctx, s.key("z"), 1))
		holders.Add(-1)
		return errors.Join(err, lock.Unlock(s.ctx))
	})
	s.wantAll(t, "z=8")
}

func aLockIsRenewedWithoutEvents(t *testing.T, s space) {
	w := s.watch(t, 0)
	lock := s.lock(t)
	for first := w.next().Events[0]; s.get(t, "a").Expires.Equal(first.Expires); {
		time.Sleep(100 * time.Millisecond)
	}
	same(t, "the revision", s.get(t, "a").Revision, lock.Fence())
	same(t, "done", done(lock), false)
	expect.NoError(t, lock.Unlock(s.ctx))
	w.want("-a=")
}

func aLockIsDoneOnceDeleted(t *testing.T, s space) {
	lost := s.lock(t, client.TTL(3*time.Second))
	guarded, stop := lost.Context(s.ctx)
	defer stop()
	expect.NoError(t, errorOf(s.Delete(s.ctx, s.key("a"))))
	s.lock(t, client.Value([]byte("next")), client.TTL(time.Hour))
	<-guarded.Done()
	same(t, "the cause", context.Cause(guarded), client.ErrLockLost)
	same(t, "done", done(lost), true)
	wantError(t, lost.Unlock(s.ctx), client.ErrConditionFailed)
	s.wantAll(t, "a=next")
}

func aClosedClientsLockExpires(t *testing.T, s space) {
	holder := s
	holder.Client = s.dial(t)
	began := time.Now()
	abandoned := holder.lock(t, client.TTL(time.Second))
	expect.NoError(t, holder.Close())
	same(t, "done after Close", done(abandoned), true)
	fence := s.lock(t).Fence()
	same(t, "the next holder has a higher fence", fence > abandoned.Fence(), true)
	waited := time.Duration(fence-abandoned.Fence()) * time.Microsecond
	if s.etcd {
		waited = time.Since(began)
	}
	same(t, "the next holder waited for the expiry", waited >= time.Second, true)
}
