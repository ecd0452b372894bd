package client_test

import (
	"bytes"
	"fmt"
	"testing"
	"time"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/test/expect"
	"github.com/shardd/shardd/internal/test/short"
)

func TestOnlyAScanOrASnapshotOutlastsTheHistory(t *testing.T) {
	short.Skip(t)
	ctx, c := start(t)
	admin := c.Admin()
	expect.NoError(t, admin.Set(ctx, "history", "5s"))
	expect.NoError(t, admin.Set(ctx, "history-max", "0s"))
	const rows, size = 5, 1 << 20
	write := func(letter byte, keys ...string) {
		for _, key := range keys {
			expect.NoError(t, errorOf(c.Put(ctx, key, bytes.Repeat([]byte{letter}, size))))
		}
	}
	var keys []string
	for i := range rows {
		keys = append(keys, fmt.Sprint("scanned/", i))
	}
	write('a', keys...)
	expect.NoError(t, admin.Split(ctx, "scanned/", "witness"))
	expect.NoError(t, errorOf(c.Put(ctx, "held/k", []byte("old"))))
	snapshot, err := c.Snapshot(ctx, client.Prefix("held/"))
	expect.NoError(t, err)
	defer snapshot.Close()
	lost, err := c.Put(ctx, "witness", nil)
	expect.NoError(t, err)

	read := 0
	for kv, err := range c.Scan(ctx, client.Prefix("scanned/")) {
		expect.NoError(t, err)
		same(t, "first byte of "+kv.Key, kv.Value[0], 'a')
		if read++; read > 1 {
			continue
		}
		// The scan stands still until a shard outside its range has dropped a version that was replaced after its own.
		expect.NoError(t, errorOf(c.Put(ctx, "held/k", []byte("new"))))
		write('b', keys...)
		write('b', "witness", "witness")
		for cleaned := false; !cleaned; time.Sleep(100 * time.Millisecond) {
			_, err := c.Get(ctx, "witness", client.At(lost))
			cleaned = err != nil
		}
	}
	same(t, "rows", read, rows)

	wantError(t, errorOf(c.Get(ctx, "witness", client.At(lost))), client.ErrCompacted, "oldest")
	wantError(t, errorOf(c.Snapshot(ctx, client.Range{}, client.At(lost))), client.ErrCompacted, "oldest")
	get := func(tx *client.Tx) error { return errorOf(tx.Get(ctx, "witness")) }
	wantError(t, errorOf(c.View(ctx, get, client.At(lost))), client.ErrCompacted, "oldest")
	// The first shard of the range has the history, and is not rewound either.
	rewound := client.Range{Start: "held/", End: "x"}
	wantError(t, errorOf(admin.Rewind(ctx, rewound, lost, client.RewindOptions{Apply: true})), client.ErrCompacted, "oldest")
	wantValue(ctx, t, c, "held/k", "new")
	held, err := snapshot.Get(ctx, "held/k")
	expect.NoError(t, err)
	same(t, "the held value", string(held.Value), "old")
	wantError(t, errorOf(collect(ctx, c, client.Key("witness"), client.At(lost))), client.ErrCompacted, "oldest")
	wantError(t, watchError(ctx, c, client.Range{}, lost), client.ErrCompacted, "oldest")
}
