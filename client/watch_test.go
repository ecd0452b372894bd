package client_test

import (
	"context"
	"fmt"
	"iter"
	"strings"
	"testing"
	"time"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/test/expect"
	"github.com/shardd/shardd/internal/test/short"
)

func TestWatchesAndLocks(t *testing.T) {
	short.Skip(t)
	sharing(t, map[string]func(*testing.T, space){
		"resume":     aWatchGivesWholeTransactionsAndResumes,
		"progress":   aQuietWatchMakesProgress,
		"stalled":    aStalledWatcherHoldsUpNobodyAndMissesNothing,
		"ended":      aWatchEndsWithItsContextOrItsClient,
		"expiry":     aKeyExpiresButNeverEarly,
		"renew":      writesKeepClearOrPutOffAnExpiry,
		"lock":       aLockIsAKeyWithAFence,
		"waiters":    waitersHoldTheLockInTurn,
		"lock-order": waitersAreServedInOrder,
		"kept":       aLockIsRenewedWithoutEvents,
		"lost":       aLockIsDoneOnceDeleted,
		"abandoned":  aClosedClientsLockExpires,
	})
}

// watchError gives the error that ends a watch.
func watchError(ctx context.Context, c *client.Client, r client.Range, after int64) (last error) {
	for _, last = range c.Watch(ctx, r, after) { //nolint:revive // Only the last matters.
	}
	return last
}

type watcher struct {
	t     *testing.T
	space space
	pull  func() (client.Change, error, bool)
	// established is the revision of its first change.
	established int64
}

// watch returns once the watch is established.
func (s space) watch(t *testing.T, after int64) watcher {
	t.Helper()
	pull, stop := iter.Pull2(s.Watch(s.ctx, s.all(), after))
	t.Cleanup(stop)
	first, err, _ := pull()
	expect.NoError(t, err)
	same(t, "events in the first change", len(first.Events), 0)
	return watcher{t, s, pull, first.Revision}
}

// next skips the changes that only mark progress.
func (w watcher) next() client.Change {
	w.t.Helper()
	for {
		change, err, _ := w.pull()
		if expect.NoError(w.t, err); len(change.Events) > 0 {
			return change
		}
	}
}

// want takes events as "key=value", or "-key=" for a deletion.
func (w watcher) want(events string) (revision int64) {
	w.t.Helper()
	change := w.next()
	var words []string
	for _, e := range change.Events {
		same(w.t, "an event's revision", e.Revision, change.Revision)
		word := w.space.describe([]client.KV{e.KV})
		if e.Deleted {
			word = "-" + word
		}
		words = append(words, word)
		clear(e.Value) // No other watcher shares it.
	}
	same(w.t, "events", strings.Join(words, " "), events)
	return change.Revision
}

func aWatchGivesWholeTransactionsAndResumes(t *testing.T, s space) {
	before := s.put(t, "0", "a")
	live, twin := s.watch(t, 0), s.watch(t, 0)
	same(t, "the watch starts at the present", live.established >= before, true)
	first := s.put(t, "1", "z", "a", "i")
	expect.NoError(t, errorOf(s.root.Put(s.ctx, "outside", nil)))
	expect.NoError(t, errorOf(s.Delete(s.ctx, s.key("absent"))))
	expect.NoError(t, s.root.Admin().Split(s.ctx, s.key("b")))
	expect.NoError(t, errorOf(s.Update(s.ctx, func(tx *client.Tx) error {
		tx.Delete(s.key("a"))
		tx.Add(s.key("z"), 1)
		tx.Add(s.key("z"), 1)
		return nil
	})))
	for _, w := range []watcher{live, twin, s.watch(t, live.established)} {
		same(t, "revision", w.want("a=1 i=1 z=1"), first)
		w.want("-a= z=3")
	}
	resumed := s.watch(t, first)
	same(t, "the revision that it resumes from", resumed.established, first)
	resumed.want("-a= z=3")
}

func aQuietWatchMakesProgress(t *testing.T, s space) {
	w := s.watch(t, 0)
	progress, err, _ := w.pull()
	expect.NoError(t, err)
	same(t, "events", len(progress.Events), 0)
	same(t, "the revision rose", progress.Revision > w.established, true)
	s.put(t, "1", "z")
	s.watch(t, progress.Revision).want("z=1")
}

func aStalledWatcherHoldsUpNobodyAndMissesNothing(t *testing.T, s space) {
	stalled, prompt := s.watch(t, 0), s.watch(t, 0)
	var revisions []int64
	for i := range 24 { // Several times what is read ahead.
		revisions = append(revisions, s.put(t, strings.Repeat("x", 128<<10), "a", fmt.Sprint("z", i)))
		same(t, "the prompt watcher's revision", prompt.next().Revision, revisions[i])
	}
	for _, revision := range revisions {
		change := stalled.next()
		same(t, "the stalled watcher's revision", change.Revision, revision)
		same(t, "events", len(change.Events), 2)
	}
}

func aWatchEndsWithItsContextOrItsClient(t *testing.T, s space) {
	c := s.dial(t)
	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	var last error
	for _, last = range c.Watch(ctx, s.all(), 0) {
		cancel()
	}
	wantError(t, last, client.ErrUnavailable, context.Canceled.Error())
	for _, last = range c.Watch(s.ctx, s.all(), 0) {
		expect.NoError(t, c.Close())
	}
	wantError(t, last, client.ErrUnavailable, "closed")
	wantError(t, watchError(s.ctx, c, s.all(), 0), client.ErrUnavailable, "closed")
}

func aKeyExpiresButNeverEarly(t *testing.T, s space) {
	const ttl = 300 * time.Millisecond
	w, began := s.watch(t, 0), time.Now()
	expect.NoError(t, errorOf(s.Update(s.ctx, func(tx *client.Tx) error {
		tx.Put(s.key("a"), nil)
		tx.Put(s.key("z"), nil, client.TTL(ttl))
		return nil
	})))
	made := w.next()
	expires := made.Events[1].Expires
	if deleted := w.want("-z="); s.etcd {
		same(t, "it was deleted in time", time.Since(began) >= ttl && time.Now().After(expires), true)
	} else {
		same(t, "the expiry", expires, time.UnixMicro(made.Revision).Add(ttl))
		same(t, "it was deleted in time", deleted >= expires.UnixMicro(), true)
	}
	s.wantAll(t, "a=")
}

func writesKeepClearOrPutOffAnExpiry(t *testing.T, s space) {
	key := s.key("a")
	wantError(t, errorOf(s.Renew(s.ctx, key)), client.ErrNotFound)
	for _, ttl := range []time.Duration{0, -time.Second} {
		wantError(t, errorOf(s.Put(s.ctx, key, nil, client.TTL(ttl))), client.ErrInvalid, ttl.String())
		wantError(t, errorOf(s.Renew(s.ctx, key, client.TTL(ttl))), client.ErrInvalid, ttl.String())
		wantError(t, errorOf(s.Lock(s.ctx, key, client.TTL(ttl))), client.ErrInvalid, ttl.String())
	}
	revision, err := s.Put(s.ctx, key, []byte("1"), client.TTL(time.Hour))
	expect.NoError(t, err)
	first := s.get(t, "a").Expires
	renewed, err := s.Renew(s.ctx, key)
	expect.NoError(t, err)
	same(t, "the expiry was put off", renewed.After(first), true)
	same(t, "the revision", s.get(t, "a").Revision, revision)
	expect.NoError(t, errorOf(s.Renew(s.ctx, key, client.TTL(time.Minute))))
	wantError(t, errorOf(s.Renew(s.ctx, key, client.IfRevision(revision-1))), client.ErrConditionFailed)
	expect.NoError(t, errorOf(s.Add(s.ctx, key, 1)))
	same(t, "the expiry after a short renewal and an add", s.get(t, "a").Expires, renewed)

	expect.NoError(t, errorOf(s.Put(s.ctx, key, nil)))
	same(t, "the expiry after a put", s.get(t, "a").Expires, time.Time{})
	wantError(t, errorOf(s.Renew(s.ctx, key)), client.ErrConditionFailed, "does not expire")
}
