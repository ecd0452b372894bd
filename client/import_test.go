package client_test

import (
	"fmt"
	"iter"
	"strconv"
	"testing"
	"time"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/test/expect"
	"github.com/shardd/shardd/internal/test/short"
)

func rowsOf(rows ...client.KV) iter.Seq2[client.KV, error] {
	return func(yield func(client.KV, error) bool) {
		for _, row := range rows {
			if !yield(row, nil) {
				return
			}
		}
	}
}

func TestAnImportRidesOutSplitsThatItsMapLacks(t *testing.T) {
	short.Skip(t)
	t.Parallel()
	const keys = 6000
	ctx := hangGuard(t)
	cluster := unbalanced(ctx, t)
	db := dial(ctx, t, cluster.Endpoints...)
	expect.NoError(t, errorOf(db.Put(ctx, "00007", []byte("cached"))))
	var input []client.KV
	for i := range keys + 10 {
		input = append(input, client.KV{Key: fmt.Sprintf("%05d", i*7%keys), Value: fmt.Append(nil, i)})
	}
	imported, err := db.Admin().Import(ctx, rowsOf(input...), once(copying, func() {
		expect.NoError(t, cluster.Client.Admin().Split(ctx, "00100", "00101", "04500"))
	}))
	expect.NoError(t, err)
	same(t, "rows", imported, keys+10)
	rows, err := collect(ctx, db, client.Range{})
	expect.NoError(t, err)
	same(t, "keys", len(rows), keys)
	for i := 10; i < keys+10; i++ {
		same(t, "the last value", string(rows[i*7%keys].Value), strconv.Itoa(i))
	}
	wantValue(ctx, t, db, "00007", strconv.Itoa(keys+1))
}

func TestAnImportKeepsExpiriesAndStopsAtABadRow(t *testing.T) {
	t.Parallel()
	ctx := hangGuard(t)
	db := lone(ctx, t)
	admin, expires := db.Admin(), time.Now().Add(time.Hour).Truncate(time.Second)
	session := client.KV{Key: "session", Revision: expires.Add(-48 * time.Hour).UnixMicro(), Expires: expires.Add(-time.Nanosecond)}
	expect.NoError(t, errorOf(admin.Import(ctx, rowsOf(session), nil)))
	got, err := db.Get(ctx, session.Key)
	expect.NoError(t, err)
	same(t, "the expiry, rounded up", got.Expires.UnixMicro(), expires.UnixMicro())
	renewed, err := db.Renew(ctx, session.Key)
	expect.NoError(t, err)
	same(t, "renewed for two days", renewed.After(expires.Add(46*time.Hour)), true)

	wantError(t, errorOf(admin.Import(ctx, rowsOf(client.KV{}), nil)), client.ErrInvalid, "empty", "nothing was imported")
	wantError(t, errorOf(admin.Import(ctx, rowsOf(client.KV{Key: "a/", IsPrefix: true}), nil)), client.ErrInvalid, `"a/"`, "Delimiter")
	wantError(t, errorOf(admin.Import(ctx, rowsOf(client.KV{Key: "a", Expires: time.Unix(-1e9, 0)}), nil)), client.ErrInvalid, "1938")
	wantError(t, errorOf(admin.Import(ctx, rowsOf(client.KV{Key: client.KeyMax}), nil)), client.ErrTooLarge, "4097")
	wantError(t, errorOf(admin.Import(ctx, db.Scan(ctx, client.Range{}, client.Limit(-1)), nil)), client.ErrInvalid, "negative")
	wantError(t, errorOf(admin.Import(ctx, rowsOf(client.KV{Key: "a"}, client.KV{}, client.KV{Key: "b"}), nil)), client.ErrUnknownOutcome, "1 key was imported")
	same(t, "the keys", contents(ctx, t, db), "a= session=")
}
