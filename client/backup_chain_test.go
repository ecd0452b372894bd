package client_test

import (
	"bytes"
	"context"
	"io"
	"path/filepath"
	"testing"
	"time"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/test/expect"
)

// streamed takes a backup as a stream, and returns a function that gives it as a source any number of times.
func streamed(ctx context.Context, t *testing.T, c *client.Client, options ...client.BackupOption) (func() client.BackupSource, client.Backup) {
	t.Helper()
	var out bytes.Buffer
	b, err := c.Admin().StreamBackup(ctx, &out, nil, options...)
	expect.NoError(t, err)
	return func() client.BackupSource { return client.BackupSource{Stream: bytes.NewReader(out.Bytes())} }, b
}

func putAll(ctx context.Context, t *testing.T, c *client.Client, value string, keys ...string) {
	t.Helper()
	for _, key := range keys {
		expect.NoError(t, errorOf(c.Put(ctx, key, []byte(value))))
	}
}

func TestIncrementsCarryWritesDeletionsAndRenewals(t *testing.T) {
	t.Parallel()
	ctx := hangGuard(t)
	source, target := lone(ctx, t), lone(ctx, t)
	expect.NoError(t, source.Admin().Set(ctx, "balance", "off"))
	expect.NoError(t, source.Admin().Split(ctx, "c"))
	putAll(ctx, t, source, "1", "back", "changed", "deleted", "kept", "mortal")
	expect.NoError(t, errorOf(source.Put(ctx, "renewed", []byte("1"), client.TTL(time.Hour))))
	expect.NoError(t, errorOf(source.Put(ctx, "saved", []byte("1"), client.TTL(time.Hour))))
	full, _ := streamed(ctx, t, source)

	putAll(ctx, t, source, "2", "changed", "new", "saved")
	expect.NoError(t, errorOf(source.Delete(ctx, "back")))
	expect.NoError(t, errorOf(source.Delete(ctx, "deleted")))
	expect.NoError(t, errorOf(source.Renew(ctx, "renewed")))
	expect.NoError(t, source.Admin().Split(ctx, "l"))
	expect.NoError(t, source.Admin().Merge(ctx, "c"))
	first := client.BackupSource{Name: filepath.Join(t.TempDir(), "first")}
	taken, err := source.Admin().Backup(ctx, first.Name, nil, client.IncrementSince(full()))
	expect.NoError(t, err)
	same(t, "the changes and the deletions", [2]int64{taken.Keys, taken.Deleted}, [2]int64{6, 2})

	idle, _ := streamed(ctx, t, source, client.IncrementSince(first))
	putAll(ctx, t, source, "3", "back")
	expect.NoError(t, errorOf(source.Put(ctx, "mortal", []byte("3"), client.TTL(time.Hour))))
	expect.NoError(t, source.Admin().Set(ctx, "history", "2h"))
	last, taken := streamed(ctx, t, source, client.IncrementSince(idle()))

	wantError(t, errorOf(target.Admin().RestoreChain(ctx, []client.BackupSource{full(), first, last()}, nil)), client.ErrInvalid, "does not follow")
	same(t, "the keys after a chain with a gap", contents(ctx, t, target), "")
	restored, err := target.Admin().RestoreChain(ctx, []client.BackupSource{full(), first, idle(), last()}, nil)
	expect.NoError(t, err)
	same(t, "the backup", restored.Backup, taken)
	same(t, "the count", restored.Keys, 7)
	same(t, "the keys", contents(ctx, t, target), "back=3 changed=2 kept=1 mortal=3 new=2 renewed=1 saved=2")
	same(t, "history", setting(ctx, t, target, "history"), setting(ctx, t, source, "history"))
	for _, key := range []string{"mortal", "renewed", "saved"} {
		got, err := target.Get(ctx, key)
		expect.NoError(t, err)
		want, err := source.Get(ctx, key)
		expect.NoError(t, err)
		same(t, "the expiry of "+key, got.Expires, want.Expires)
	}

	wantError(t, errorOf(target.Admin().Backup(ctx, t.TempDir(), nil, client.IncrementSince(last()))), client.ErrInvalid, "another cluster")
}

func TestARangeIsRestoredIntoAClusterInUse(t *testing.T) {
	t.Parallel()
	ctx := hangGuard(t)
	db := lone(ctx, t)
	admin, users := db.Admin(), client.Prefix("u/")
	expect.NoError(t, admin.Set(ctx, "balance", "off"))
	expect.NoError(t, admin.Split(ctx, "u/2"))
	putAll(ctx, t, db, "1", "a", "u/1", "u/2", "u0")
	expect.NoError(t, errorOf(db.Put(ctx, "u/3", []byte("1"), client.TTL(time.Hour))))
	full, taken := streamed(ctx, t, db)
	restore := func(ctx context.Context, r client.Range, report func(client.Progress)) error {
		return errorOf(admin.RestoreRange(ctx, r, []client.BackupSource{full()}, report))
	}
	empty := func() { expect.NoError(t, errorOf(db.DeleteRange(ctx, users))) }
	const all = "a=2 u/1=1 u/2=1 u/3=1 u0=2"
	putAll(ctx, t, db, "2", "a", "u0")
	expect.NoError(t, admin.Set(ctx, "history", "2h"))
	history := setting(ctx, t, db, "history")
	wantError(t, restore(ctx, users, nil), client.ErrInvalid, "the range is not empty")

	// An interrupted one is remembered, and no other may take its place.
	empty()
	doomed, cancel := context.WithCancel(ctx)
	wantError(t, restore(doomed, users, once(midway, cancel)), client.ErrUnknownOutcome, "can be run again")
	wantError(t, errorOf(admin.Backup(ctx, t.TempDir(), nil)), client.ErrInvalid, `the keys under "u/"`, "has not finished")
	wantError(t, restore(ctx, client.Prefix("x/"), nil), client.ErrInvalid, "has not finished")
	wantError(t, errorOf(admin.RestoreChain(ctx, []client.BackupSource{full()}, nil)), client.ErrInvalid, "the cluster holds keys")
	expect.NoError(t, restore(ctx, users, nil))
	same(t, "the keys", contents(ctx, t, db), all)

	empty()
	wantError(t, restore(ctx, users, once(copying, func() {
		expect.NoError(t, errorOf(admin.AbandonRestore(ctx, nil)))
	})), client.ErrUnknownOutcome, "stopped with restore --abandon")
	same(t, "the keys after an abandoned restore", contents(ctx, t, db), "a=2 u0=2")

	before, err := db.Revision(ctx, client.Range{})
	expect.NoError(t, err)
	expect.NoError(t, restore(ctx, users, nil))
	for change, err := range db.Watch(ctx, client.Key("u/2"), before) {
		expect.NoError(t, err)
		if len(change.Events) > 0 {
			break
		}
	}
	past, err := collect(ctx, db, client.Range{}, client.At(taken.Revision))
	expect.NoError(t, err)
	same(t, "the past", space{}.describe(past), "a=1 u/1=1 u/2=1 u/3=1 u0=1")
	same(t, "history", setting(ctx, t, db, "history"), history)
	streamed(ctx, t, db, client.IncrementSince(full()))
}

func TestAbandoningStopsARestoreThatWaitsForItsPipe(t *testing.T) {
	t.Parallel()
	ctx := hangGuard(t)
	admin := lone(ctx, t).Admin()
	silent, writer := io.Pipe()
	defer writer.Close()
	verifying := func(p client.Progress) bool { return p.Stage == client.StageVerifying }
	_, err := admin.RestoreChain(ctx, []client.BackupSource{{Stream: silent}}, once(verifying, func() {
		expect.NoError(t, errorOf(admin.AbandonRestore(ctx, nil)))
	}))
	wantError(t, err, client.ErrUnavailable, "stopped with restore --abandon")
}
