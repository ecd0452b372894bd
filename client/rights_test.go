package client_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/test/expect"
	"github.com/shardd/shardd/internal/test/short"
)

const day = int64(24 * time.Hour / time.Microsecond)

func TestAUserWithAPrefix(t *testing.T) {
	short.Skip(t)
	sharing(t, map[string]func(*testing.T, space){
		"observe": aFalseRevisionCostsOneError,
		"admin":   aDeniedAdminCallEndsAtOnce,
		"reads":   everyKindOfReadNeedsOnlyItsOwnKeys,
	})
}

func aFalseRevisionCostsOneError(t *testing.T, s space) {
	lock, err := s.Lock(s.ctx, s.key("lock"), client.TTL(time.Hour))
	expect.NoError(t, err)
	good := lock.Fence()
	if !s.etcd {
		good += (1500 * time.Millisecond).Microseconds()
	}
	s.Observe(good)
	s.Observe(good + day)
	expect.NoError(t, errorOf(s.Renew(s.ctx, s.key("lock"))))

	revisions, errs := make([]int64, 8), make([]error, 8)
	var writers sync.WaitGroup
	for i := range errs {
		writers.Go(func() { revisions[i], errs[i] = s.Put(s.ctx, s.key("k"), nil) })
	}
	writers.Wait()
	wantError(t, errors.Join(errs...), client.ErrInvalid, "observed", s.tooHigh())
	above := slices.DeleteFunc(revisions, func(revision int64) bool { return revision <= good })
	same(t, "writes above the good revision", len(above), len(errs)-1)
	expect.NoError(t, lock.Unlock(s.ctx))
}

func TestAFalseRevisionCostsOneErrorWhileANodeIsDown(t *testing.T) {
	short.Skip(t)
	t.Parallel()
	ctx := hangGuard(t)
	cluster := unbalanced(ctx, t)
	c := cluster.Client
	cluster.Stop(4)
	revision, err := c.Put(ctx, "a", nil)
	expect.NoError(t, err)
	c.Observe(revision + day)
	wantError(t, errorOf(c.Put(ctx, "a", nil)), client.ErrInvalid, "observed", "far ahead")
	expect.NoError(t, errorOf(c.Put(ctx, "a", nil)))
}

func aDeniedAdminCallEndsAtOnce(t *testing.T, s space) {
	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	admin := s.Admin()
	for name, err := range map[string]error{
		"decommission": admin.Decommission(ctx, 4, func(client.DecommissionProgress) { cancel() }),
		"merge":        admin.Merge(ctx, s.key("h")),
		"init":         errorOf(admin.Init(ctx, 3, func(string) { cancel() })),
		"move":         admin.Move(ctx, 2, 1, 4),
		"check":        admin.Check(ctx, nil),
		"compact":      errorOf(admin.Compact(ctx, nil)),
		"backup":       errorOf(admin.Backup(ctx, t.TempDir(), nil)),
		"abandon":      errorOf(admin.AbandonRestore(ctx, nil)),
	} {
		if !errors.Is(err, client.ErrPermission) {
			t.Errorf("%s gave %v", name, err)
		}
	}
	same(t, "a call has reported that it waits", ctx.Err() != nil, false)
}

func everyKindOfReadNeedsOnlyItsOwnKeys(t *testing.T, s space) {
	revision := s.put(t, "v", "a/1", "a/2", "z")
	s.wantAll(t, "z=v a/2=v a/1=v", client.Reverse(), client.At(revision))
	s.wantAll(t, "a/= z=v", client.Delimiter("/"))
	s.wantAll(t, "z=v", client.After(s.key("a/2")), client.Limit(1))
	expect.NoError(t, errorOf(s.Revision(s.ctx, client.Range{Start: s.key("b"), End: s.key("b")})))
	rows := func(yield func(client.KV, error) bool) { yield(client.KV{Key: s.key("imported")}, nil) }
	expect.NoError(t, errorOf(s.Admin().Import(s.ctx, rows, nil)))
}
