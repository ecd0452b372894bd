package client_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/backup"
	"github.com/shardd/shardd/internal/devcluster"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/test/bank"
	"github.com/shardd/shardd/internal/test/expect"
	"github.com/shardd/shardd/internal/test/short"
)

// lone starts a cluster of one node.
func lone(ctx context.Context, t *testing.T) *client.Client {
	cluster, err := devcluster.Start(ctx, devcluster.Config{Nodes: 1, Data: t.TempDir(), Memory: 64 << 20, Name: rand.Text(), Logger: zap.NewNop()})
	expect.NoError(t, err)
	t.Cleanup(func() { expect.NoError(t, cluster.Close()) })
	return cluster.Client
}

func backUp(ctx context.Context, t *testing.T, c *client.Client, report func(client.Progress)) (dir string, b client.Backup) {
	t.Helper()
	dir = filepath.Join(t.TempDir(), "backup")
	b, err := c.Admin().Backup(ctx, dir, report)
	expect.NoError(t, err)
	return dir, b
}

// once calls f when a job first reports progress of some kind. The job waits for it.
func once(when func(client.Progress) bool, f func()) func(client.Progress) {
	f = sync.OnceFunc(f)
	return func(p client.Progress) {
		if when(p) {
			f()
		}
	}
}

func copying(p client.Progress) bool { return p.Stage == client.StageCopying }

func midway(p client.Progress) bool { return copying(p) && p.Keys > 0 }

func contents(ctx context.Context, t *testing.T, c *client.Client) string {
	t.Helper()
	rows, err := collect(ctx, c, client.Range{})
	expect.NoError(t, err)
	return space{}.describe(rows)
}

func setting(ctx context.Context, t *testing.T, c *client.Client, name string) string {
	settings, err := c.Admin().Settings(ctx)
	expect.NoError(t, err)
	return settings[slices.IndexFunc(settings, func(s client.Setting) bool { return s.Name == name })].Value
}

func TestABackupDuringTransfersKeepsTheTotalInAClusterOfAnotherSize(t *testing.T) {
	short.Skip(t)
	t.Parallel()
	ctx, source := start(t)
	accounts := bank.Open(ctx, t, source)
	for i := 1; i < bank.Accounts; i += 3 {
		expect.NoError(t, source.Admin().Split(ctx, bank.Account(i)))
	}
	transferred, stop := make(chan struct{}), make(chan struct{})
	var tellers sync.WaitGroup
	for range 4 {
		tellers.Go(func() {
			for {
				if err := accounts.Transfer(ctx); err != nil {
					t.Error(err)
				}
				select {
				case transferred <- struct{}{}:
				case <-stop:
					return
				}
			}
		})
	}
	// Money moves before and between all the backup's steps.
	dir, taken := backUp(ctx, t, source, func(client.Progress) {
		for range 4 {
			<-transferred
		}
	})
	close(stop)
	tellers.Wait()

	target := lone(ctx, t)
	restored, err := target.Admin().Restore(ctx, dir, nil)
	expect.NoError(t, err)
	if notes := strings.Join(restored.Notes, "\n"); !strings.Contains(notes, "replicas was 3, which is not restored: 3 replicas need as many nodes") {
		t.Errorf("the notes are %q", notes)
	}
	rows, err := collect(ctx, target, client.Range{})
	expect.NoError(t, err)
	expect.NoError(t, bank.AuditByScan(ctx, target))
	then, err := collect(ctx, source, client.Range{}, client.At(taken.Revision))
	expect.NoError(t, err)
	same(t, "the accounts", space{}.describe(rows), space{}.describe(then))

	// And back, from one replica to three.
	dir, _ = backUp(ctx, t, target, nil)
	expect.NoError(t, errorOf(source.DeleteRange(ctx, bank.Keys)))
	expect.NoError(t, errorOf(source.Admin().Restore(ctx, dir, nil)))
	same(t, "the accounts", contents(ctx, t, source), space{}.describe(then))
	same(t, "replicas", setting(ctx, t, source, "replicas"), "3")
}

// boundariesIn lists a backup's, with a star on those made by hand.
func boundariesIn(t *testing.T, dir string) (list string) {
	r, err := backup.Open(dir)
	expect.NoError(t, err)
	defer r.Close()
	for _, part := range r.Parts {
		if list += " " + string(part.Start); part.Pinned {
			list += "*"
		}
	}
	return list
}

func TestARestoreBringsBackAllButHistory(t *testing.T) {
	t.Parallel()
	ctx := hangGuard(t)
	source, target := lone(ctx, t), lone(ctx, t)
	for _, s := range [][2]string{{"balance", "off"}, {"shard-size", "1MiB"}, {"history", "1h"}} {
		expect.NoError(t, source.Admin().Set(ctx, s[0], s[1]))
	}
	// The backup's failure-timeout is too long for this until its repair-after has been restored.
	expect.NoError(t, target.Admin().Set(ctx, "repair-after", "1s"))
	expect.NoError(t, source.Admin().Set(ctx, "failure-timeout", "1100ms"))
	grant := client.Grant{User: "ada", Right: client.RightWrite, Prefix: "\xffada/"}
	expect.NoError(t, source.Admin().Grant(ctx, grant))
	expect.NoError(t, source.Admin().Split(ctx, "m"))
	var input []client.KV
	for _, key := range []string{"a", "b", "x"} {
		input = append(input, client.KV{Key: key, Value: bytes.Repeat([]byte(key), 600<<10)})
	}
	expect.NoError(t, errorOf(source.Admin().Import(ctx, rowsOf(input...), nil)))
	expect.NoError(t, errorOf(source.Put(ctx, "\x00", nil)))
	expect.NoError(t, errorOf(source.Put(ctx, "session", []byte("1"), client.TTL(time.Hour))))
	session, err := source.Get(ctx, "session")
	expect.NoError(t, err)
	dir, taken := backUp(ctx, t, source, nil)
	same(t, "the boundaries after a split and an import", boundariesIn(t, dir), "  b m*")

	before, err := target.Revision(ctx, client.Range{})
	expect.NoError(t, err)
	var during int64
	restored, err := target.Admin().Restore(ctx, dir, once(func(p client.Progress) bool { return p.Stage == client.StageFinishing }, func() {
		during, _ = target.Revision(ctx, client.Range{})
	}))
	expect.NoError(t, err)
	same(t, "notes", strings.Join(restored.Notes, "\n"), "grants of ada are withheld, in case they were revoked after the backup; check shardctl grants, and run shardctl reinstate")
	same(t, "equal contents", contents(ctx, t, target) == contents(ctx, t, source), true)
	for _, name := range []string{"balance", "shard-size", "history", "failure-timeout", "repair-after"} {
		same(t, name, setting(ctx, t, target, name), setting(ctx, t, source, name))
	}
	grants, err := target.Admin().Grants(ctx)
	expect.NoError(t, err)
	same(t, "grants", fmt.Sprint(grants), fmt.Sprint([]client.Grant{grant}))
	again, _ := backUp(ctx, t, target, nil)
	same(t, "the boundaries", boundariesIn(t, again), boundariesIn(t, dir))

	got, err := target.Get(ctx, "session", client.At(restored.Revision))
	expect.NoError(t, err)
	same(t, "the expiry", got.Expires, session.Expires)
	same(t, "a revision above the backup's", got.Revision > taken.Revision, true)
	renewed, err := target.Renew(ctx, "session")
	expect.NoError(t, err)
	same(t, "renewed for an hour", !renewed.Before(time.UnixMicro(restored.Revision).Add(time.Hour)), true)
	for _, revision := range []int64{taken.Revision, before, during} {
		for _, key := range []string{"a", "b", "x"} {
			wantError(t, errorOf(target.Get(ctx, key, client.At(revision))), client.ErrCompacted)
			var last error
			for change, err := range target.Watch(ctx, client.Key(key), revision) {
				if last = err; len(change.Events) > 0 {
					break
				}
			}
			wantError(t, last, client.ErrCompacted)
		}
	}
}

func TestInterruptedBackupsAndRestores(t *testing.T) {
	short.Skip(t)
	t.Parallel()
	ctx := hangGuard(t)
	db := lone(ctx, t)
	admin := db.Admin()
	expect.NoError(t, admin.Set(ctx, "balance", "off"))
	expect.NoError(t, admin.Split(ctx, "b", "c"))
	for _, key := range []string{"a", "b", "c"} {
		expect.NoError(t, errorOf(db.Put(ctx, key, []byte("1"))))
	}
	other, _ := backUp(ctx, t, db, nil)
	expect.NoError(t, errorOf(db.Put(ctx, "d", []byte("1"), client.TTL(time.Hour))))
	const all = "a=1 b=1 c=1 d=1"
	empty := func() { expect.NoError(t, errorOf(db.DeleteRange(ctx, client.Range{End: client.KeyMax}))) }

	dir := t.TempDir()
	doomed, cancel := context.WithCancel(ctx)
	wantError(t, errorOf(admin.Backup(doomed, dir, once(copying, cancel))), client.ErrUnavailable)
	wantError(t, errorOf(client.VerifyBackup(ctx, dir, nil)), client.ErrInvalid, "holds no backup")
	expect.NoError(t, errorOf(admin.Backup(ctx, dir, nil)))
	wantError(t, errorOf(admin.Backup(ctx, dir, nil)), client.ErrInvalid, "already holds a backup")
	wantError(t, errorOf(admin.Restore(ctx, dir, nil)), client.ErrInvalid, "the cluster holds keys")

	empty()
	doomed, cancel = context.WithCancel(ctx)
	wantError(t, errorOf(admin.Restore(doomed, dir, once(midway, cancel))), client.ErrUnknownOutcome, "can be run again")
	if got := contents(ctx, t, db); got == "" || got == all {
		t.Fatalf("the interrupted restore left %q", got)
	}
	wantError(t, errorOf(admin.Restore(ctx, other, nil)), client.ErrInvalid, "unfinished restore of another backup")
	wantError(t, errorOf(admin.Backup(ctx, t.TempDir(), nil)), client.ErrInvalid, "has not finished")
	expect.NoError(t, errorOf(admin.Restore(ctx, dir, nil)))
	same(t, "the keys", contents(ctx, t, db), all)
	backUp(ctx, t, db, nil)
	wantError(t, errorOf(admin.Restore(ctx, dir, nil)), client.ErrInvalid, "has finished in it already")

	// A run that was only paused must not write over what follows the run that took its place.
	empty()
	wantError(t, errorOf(admin.Restore(ctx, dir, once(copying, func() {
		expect.NoError(t, errorOf(admin.Restore(ctx, dir, nil)))
		expect.NoError(t, errorOf(db.Put(ctx, "b", []byte("2"))))
	}))), client.ErrUnknownOutcome, "another restore has begun")
	same(t, "the keys", contents(ctx, t, db), "a=1 b=2 c=1 d=1")

	// Nor may one that was abandoned.
	empty()
	wantError(t, errorOf(admin.Restore(ctx, dir, once(copying, func() {
		expect.NoError(t, errorOf(admin.AbandonRestore(ctx, nil)))
	}))), client.ErrUnknownOutcome, "stopped with restore --abandon")
	same(t, "the keys", contents(ctx, t, db), "")
	verifying := func(p client.Progress) bool { return p.Stage == client.StageVerifying }
	wantError(t, errorOf(admin.Restore(ctx, dir, once(verifying, func() {
		expect.NoError(t, errorOf(admin.AbandonRestore(ctx, nil)))
	}))), client.ErrUnavailable, "stopped with restore --abandon")
	same(t, "the keys", contents(ctx, t, db), "")

	path := filepath.Join(dir, "data-2")
	expect.NoError(t, os.WriteFile(path, []byte("damage"), 0o600))
	wantError(t, errorOf(admin.Restore(ctx, dir, nil)), client.ErrInvalid, path)
	same(t, "the keys after a damaged backup", contents(ctx, t, db), "")
}

func TestABackupFromClocksThatWereAheadRestores(t *testing.T) {
	short.Skip(t)
	t.Parallel()
	ctx := hangGuard(t)
	db := unbalanced(ctx, t).Client
	then := meta.TimeOf(time.Now().Add(365 * 24 * time.Hour))
	dir, manifest := t.TempDir(), &backup.Manifest{ID: "future", Revision: meta.Revision(then), Parts: []backup.Part{{}}}
	w, err := backup.Create(dir)
	expect.NoError(t, err)
	rows := meta.Rows{}.Append(meta.Row{Key: []byte("lock"), Expires: then.Add(time.Hour), TTL: time.Hour}).
		Append(meta.Row{Key: []byte("renewed for less"), Expires: then.Add(time.Hour), TTL: time.Second})
	expect.NoError(t, w.Part(manifest, 0, 0)(rows))
	expect.NoError(t, w.Commit(manifest))

	expect.NoError(t, errorOf(db.Admin().Restore(ctx, dir, nil)))
	for _, key := range []string{"lock", "renewed for less"} {
		kv, err := db.Get(ctx, key)
		if expect.NoError(t, err); kv.Revision <= int64(then) || (time.Until(kv.Expires)-time.Hour).Abs() > time.Minute {
			t.Errorf("%+v should have a revision above %d, and an hour to live", kv, then)
		}
	}
	txn, err := db.Commit(ctx, client.Txn{Then: []client.Op{client.OpPutTTL("new", nil, time.Hour), client.OpGet("new")}})
	expect.NoError(t, err)
	stored, err := db.Get(ctx, "new")
	if expect.NoError(t, err); !txn.Results[1].Expires.Equal(stored.Expires) || time.Until(stored.Expires) > time.Hour+time.Second {
		t.Errorf("a transaction said that its put expires at %v, and it does at %v", txn.Results[1].Expires, stored.Expires)
	}
	status, err := db.Admin().Status(ctx)
	if expect.NoError(t, err); !strings.Contains(strings.Join(status.Problems, "; "), "revisions are 365 days ahead") {
		t.Errorf("the status does not name the revisions' lead: %q", status.Problems)
	}
}

func TestABackupDoesWithoutTheSystemShard(t *testing.T) {
	short.Skip(t)
	t.Parallel()
	ctx := hangGuard(t)
	cluster := unbalanced(ctx, t)
	db := cluster.Client
	expect.NoError(t, errorOf(db.Put(ctx, "a", nil)))
	expect.NoError(t, db.Admin().Move(ctx, meta.FirstShard, 1, 4))
	cluster.Stop(1)
	cluster.Stop(2)
	for led := true; led; {
		system, err := db.Admin().SystemShards(ctx)
		expect.NoError(t, err)
		led = system[0].Leader != 0
	}
	_, taken := backUp(ctx, t, db, nil)
	same(t, "the keys", taken.Keys, 1)
}

func TestABackupOutlastsTheHistory(t *testing.T) {
	short.Skip(t)
	t.Parallel()
	ctx := hangGuard(t)
	db := lone(ctx, t)
	expect.NoError(t, db.Admin().Set(ctx, "history", "5s"))
	expect.NoError(t, db.Admin().Set(ctx, "history-max", "0s"))
	expect.NoError(t, errorOf(db.Put(ctx, "a", nil)))
	_, taken := backUp(ctx, t, db, once(copying, func() {
		expect.NoError(t, errorOf(db.Delete(ctx, "a")))
		time.Sleep(5500 * time.Millisecond)
		expect.NoError(t, errorOf(db.Put(ctx, "b", nil))) // A write takes the GC threshold as far as it may go.
	}))
	same(t, "the keys", taken.Keys, 1)
}

func TestABackupRefusesAHalfRestoredClusterWithoutTheSystemShard(t *testing.T) {
	short.Skip(t)
	t.Parallel()
	ctx := hangGuard(t)
	cluster := unbalanced(ctx, t)
	db, admin := cluster.Client, cluster.Client.Admin()
	expect.NoError(t, errorOf(db.Put(ctx, "a", nil)))
	expect.NoError(t, admin.Move(ctx, meta.FirstShard, 1, 4))
	dir, _ := backUp(ctx, t, db, nil)
	expect.NoError(t, errorOf(db.Delete(ctx, "a")))
	doomed, cancel := context.WithCancel(ctx)
	wantError(t, errorOf(admin.Restore(doomed, dir, once(copying, cancel))), client.ErrUnknownOutcome)
	cluster.Stop(1)
	cluster.Stop(2)
	wantError(t, errorOf(admin.Backup(ctx, t.TempDir(), nil)), client.ErrInvalid, "has not finished")
	status, err := admin.Status(ctx)
	expect.NoError(t, err)
	same(t, "status tells of the restore", strings.Contains(strings.Join(status.Problems, "; "), "has not finished"), true)
}
