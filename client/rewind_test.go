package client_test

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/test/expect"
)

func TestThePast(t *testing.T) {
	sharing(t, map[string]func(*testing.T, space){
		"rewind": rewindsWhatDiffers, "races": rewindKeepsWritesMadeMeanwhile, "ttl": rewindKeepsExpiries,
		"times": timesFindRevisions, "view": viewsAtRevisions, "moved": toldRevisionIsTheOneRead, "held": snapshotIsShared,
	})
}

// rewind returns the counts, and the keys with their actions.
func (s space) rewind(t *testing.T, to int64, apply bool) (client.Rewound, string) {
	t.Helper()
	var listed []string
	done, err := s.Admin().Rewind(s.ctx, s.all(), to, client.RewindOptions{Apply: apply, Each: func(u client.Undo) error {
		listed = append(listed, fmt.Sprint(u.Action, " ", strings.TrimPrefix(u.Key, s.prefix)))
		return nil
	}})
	expect.NoError(t, err)
	return done, strings.Join(listed, ", ")
}

func (s space) remove(t *testing.T, names ...string) {
	t.Helper()
	for _, name := range names {
		expect.NoError(t, errorOf(s.Delete(s.ctx, s.key(name))))
	}
}

func rewindsWhatDiffers(t *testing.T, s space) {
	then := s.put(t, "1", "a", "b", "i", "q", "same")
	s.put(t, "2", "b", "new", "passing")
	s.put(t, "1", "same")
	s.remove(t, "i", "q", "passing")
	const plan, present = "put back b, put back i, remove new, put back q", "a=1 b=2 new=2 same=1"

	_, listed := s.rewind(t, then, false)
	same(t, "the plan", listed, plan)
	s.wantAll(t, present)

	done, listed := s.rewind(t, then, true)
	same(t, "what was done", listed, plan)
	same(t, "the counts", done, client.Rewound{PutBack: 3, Removed: 1, Before: done.Before, Revision: s.get(t, "q").Revision})
	s.wantAll(t, "a=1 b=1 i=1 q=1 same=1")
	same(t, "the revision of a key that had not changed", s.get(t, "a").Revision, then)
	events := 0
	for change, err := range s.Watch(s.ctx, s.all(), done.Before) {
		expect.NoError(t, err)
		if events += len(change.Events); change.Revision >= done.Revision {
			break
		}
	}
	same(t, "events", events, 4)

	_, listed = s.rewind(t, then, true)
	same(t, "what a second run does", listed, "")
	s.rewind(t, done.Before, true)
	s.wantAll(t, present)

	apply := client.RewindOptions{Apply: true}
	wantError(t, errorOf(s.Admin().Rewind(s.ctx, s.all(), 0, apply)), client.ErrInvalid, "above zero")
	wantError(t, errorOf(s.Admin().Rewind(s.ctx, s.all(), 2*then+day, apply)), client.ErrInvalid)
	wantError(t, errorOf(s.Admin().Rewind(s.ctx, client.Range{}, then, apply)), client.ErrInvalid, "KeyMax")
	if _, err := s.Admin().Rewind(s.ctx, client.Prefix("other"), then, apply); !errors.Is(err, client.ErrPermission) {
		t.Errorf("a rewind of another user's keys gave %v", err)
	}
}

func rewindKeepsWritesMadeMeanwhile(t *testing.T, s space) {
	then := s.put(t, "old", "a", "q", "r", "s", "t", "u")
	s.put(t, "bad", "a", "q", "r", "v")
	s.remove(t, "s", "t", "u")
	other := s
	other.Client = s.dial(t)
	var conflicts string
	done, err := s.Admin().Rewind(s.ctx, s.all(), then, client.RewindOptions{Apply: true, Each: func(u client.Undo) error {
		if u.Key == s.key("a") { // The first shard is done, and the last is yet to come.
			other.put(t, "meanwhile", "q", "s", "t", "v", "w")
			other.remove(t, "t")
		}
		if u.Action == client.UndoConflict {
			conflicts += strings.TrimPrefix(u.Key, s.prefix)
		}
		return nil
	}})
	expect.NoError(t, err)
	same(t, "the conflicts", conflicts, "qstv")
	same(t, "the counts", [3]int64{done.PutBack, done.Removed, done.Conflicts}, [3]int64{3, 0, 4})
	s.wantAll(t, "a=old q=meanwhile r=old s=meanwhile u=old v=meanwhile w=meanwhile")
}

func rewindKeepsExpiries(t *testing.T, s space) {
	lease := func(name, value string, ttl time.Duration) int64 {
		revision, err := s.Put(s.ctx, s.key(name), []byte(value), client.TTL(ttl))
		expect.NoError(t, err)
		return revision
	}
	const brief = time.Second
	lease("long", "1", time.Hour)
	expires := s.get(t, "long").Expires
	s.put(t, "1", "permanent")
	lease("lapsed", "1", brief)
	lease("lease", "1", brief)
	then := lease("lock", "1", brief)
	s.remove(t, "long", "lapsed")
	lease("permanent", "1", time.Hour)
	lease("lease", "1", time.Hour)
	time.Sleep(brief)
	lease("lock", "2", time.Hour)

	_, listed := s.rewind(t, then, true)
	same(t, "what was done", listed, "expired lapsed, remove lock, put back long, put back permanent")
	same(t, "the expiry", s.get(t, "long").Expires, expires)
	same(t, "the key that had no expiry has none", s.get(t, "permanent").Expires.IsZero(), true)
	renewed, err := s.Renew(s.ctx, s.key("long"))
	expect.NoError(t, err)
	same(t, "a renewal gives the whole time to live", renewed.Sub(expires) >= brief, true)
}

func timesFindRevisions(t *testing.T, s space) {
	const apart = 100 * time.Millisecond
	s.put(t, "old", "a")
	time.Sleep(apart)
	between := time.Now()
	time.Sleep(apart)
	s.put(t, "new", "a")
	at, err := s.RevisionAt(s.ctx, between)
	expect.NoError(t, err)
	s.wantAll(t, "a=old", client.At(at))
	at, err = s.RevisionAgo(s.ctx, time.Hour)
	expect.NoError(t, err)
	s.wantAll(t, "", client.At(at))
	wantError(t, errorOf(s.RevisionAt(s.ctx, between.Add(time.Hour))), client.ErrInvalid, "future")
	wantError(t, errorOf(s.RevisionAgo(s.ctx, -time.Hour)), client.ErrInvalid)
}

func viewsAtRevisions(t *testing.T, s space) {
	then := s.put(t, "old", "a", "z")
	s.put(t, "new", "a", "k", "z")
	read, err := s.View(s.ctx, func(tx *client.Tx) error {
		same(t, "the revision before any read", tx.Revision(), then)
		rows, err := tx.GetMany(s.ctx, []string{s.key("a"), s.key("k")})
		for row, err := range tx.Scan(s.ctx, s.all(), client.Reverse()) {
			expect.NoError(t, err)
			rows = append(rows, row)
		}
		same(t, "the rows", s.describe(rows), "a=old k= z=old a=old")
		return err
	}, client.At(then))
	expect.NoError(t, err)
	same(t, "the revision", read, then)
	write := func(tx *client.Tx) error { tx.Put(s.key("a"), nil); return nil }
	wantError(t, errorOf(s.View(s.ctx, write, client.At(then))), client.ErrInvalid, "only reads")
	wantError(t, errorOf(s.View(s.ctx, write, client.Limit(1))), client.ErrInvalid, "Limit")
}

func toldRevisionIsTheOneRead(t *testing.T, s space) {
	s.put(t, "1", "a")
	other := s
	other.Client = s.dial(t)
	var told, later int64
	seen := false
	read, err := s.View(s.ctx, func(tx *client.Tx) error {
		if _, err := tx.Get(s.ctx, s.key("a")); err != nil {
			return err
		}
		told = tx.Revision()
		if later == 0 {
			later = other.put(t, "1", "z")
		}
		rows, err := tx.GetMany(s.ctx, []string{s.key("z")})
		if err == nil {
			seen = rows[0].Revision == later
		}
		return err
	})
	expect.NoError(t, err)
	// In an etcd cluster the first read settles the revision for all shards, so the later write moves nothing.
	same(t, "the later write was seen", seen, !s.etcd)
	same(t, fmt.Sprintf("the last run was told %d and read at %d, beside a write at %d", told, read, later), told == read && seen == (told >= later), true)
}

func snapshotIsShared(t *testing.T, s space) {
	s.put(t, "old", "a", "k", "z")
	snapshot, err := s.Snapshot(s.ctx, s.all())
	expect.NoError(t, err)
	s.put(t, "new", "a", "b", "k", "z")
	var readers sync.WaitGroup
	for _, name := range []string{"a", "k", "z"} {
		readers.Go(func() {
			one, err := snapshot.Get(s.ctx, s.key(name))
			rows, manyErr := snapshot.GetMany(s.ctx, []string{s.key("b")})
			for row, scanErr := range snapshot.Scan(s.ctx, s.all(), client.Limit(2)) {
				rows, err = append(rows, row), errors.Join(err, scanErr)
			}
			if got := s.describe(append(rows, one)); got != "b= a=old k=old "+name+"=old" || errors.Join(err, manyErr) != nil {
				t.Errorf("a reader got %s, %v, %v", got, err, manyErr)
			}
		})
	}
	readers.Wait()
	wantError(t, errorOf(snapshot.Get(s.ctx, "elsewhere")), client.ErrInvalid, "range")
	snapshot.Close()
	snapshot.Close()
	wantError(t, errorOf(snapshot.Get(s.ctx, s.key("a"))), client.ErrInvalid, "closed")
}
