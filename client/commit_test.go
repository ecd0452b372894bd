package client_test

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/test/expect"
)

func TestTransactionCalls(t *testing.T) {
	sharing(t, map[string]func(*testing.T, space){
		"conditions":   conditionsChooseTheBranch,
		"results":      eachOperationSeesThoseBeforeIt,
		"only-gets":    getsAloneReadOneSnapshot,
		"past":         theKeysAreReadableAsTheyWere,
		"delete-range": deleteRangeGoesInPieces,
		"bad-update":   aBadUpdateWritesNothing,
		"bad-commit":   aBadCommitWritesNothing,
		"bad-read":     aBadReadNamesItsFault,
	})
}

func conditionsChooseTheBranch(t *testing.T, s space) {
	revision := s.put(t, "5", "z")
	s.put(t, "", "i")
	z, empty, absent := s.key("z"), s.key("i"), s.key("absent")
	for i, c := range []struct {
		test  client.Condition
		holds bool
	}{
		{client.RevisionIs(z, client.Equal, revision), true},
		{client.RevisionIs(z, client.NotEqual, revision), false},
		{client.RevisionIs(z, client.Less, revision+1), true},
		{client.RevisionIs(z, client.Greater, revision), false},
		{client.RevisionIs(absent, client.Equal, 0), true},
		{client.ValueIs(z, client.Equal, []byte("5")), true},
		{client.ValueIs(z, client.Greater, []byte("10")), true},
		{client.ValueIs(z, client.Less, []byte("5")), false},
		{client.ValueIs(empty, client.Equal, nil), true},
		{client.ValueIs(absent, client.Equal, nil), false},
		{client.ValueIs(absent, client.Less, []byte("5")), false},
		{client.ValueIs(absent, client.NotEqual, nil), true},
	} {
		result, err := s.Commit(s.ctx, client.Txn{
			If:   []client.Condition{c.test, client.RevisionIs(z, client.Greater, 0)},
			Then: []client.Op{client.OpPut(s.key("b"), []byte("true"))},
			Else: []client.Op{client.OpPut(s.key("b"), []byte("false"))},
		})
		expect.NoError(t, err)
		written := s.get(t, "b")
		same(t, fmt.Sprint("condition ", i), result.Succeeded, c.holds)
		same(t, "the branch", string(written.Value), fmt.Sprint(c.holds))
		same(t, "the revision", written.Revision, result.Revision)

		result, err = s.Commit(s.ctx, client.Txn{If: []client.Condition{c.test}})
		expect.NoError(t, err)
		same(t, fmt.Sprint("condition ", i, " alone"), result.Succeeded, c.holds)
	}
}

func getsAloneReadOneSnapshot(t *testing.T, s space) {
	s.put(t, "1", "a")
	last := s.put(t, "2", "z")
	a, i, z := s.key("a"), s.key("i"), s.key("z")
	result, err := s.Commit(s.ctx, client.Txn{Then: []client.Op{client.OpGet(z), client.OpGet(i), client.OpGet(a), client.OpGet(z)}})
	expect.NoError(t, err)
	same(t, "succeeded", result.Succeeded, true)
	same(t, "results", s.describe(result.Results), "z=2 i= a=1 z=2")
	same(t, "the absent key's revision", result.Results[1].Revision, 0)
	same(t, "the revision holds the last write", result.Revision >= last, true)
	same(t, "the next write is above it", s.put(t, "3", "a") > result.Revision, true)
}

func eachOperationSeesThoseBeforeIt(t *testing.T, s space) {
	old := s.put(t, "1", "a", "z")
	a, i, z, value := s.key("a"), s.key("i"), s.key("z"), []byte("7")
	txn := client.Txn{Then: []client.Op{
		client.OpGet(z), client.OpAdd(z, 2), client.OpDelete(a), client.OpGet(a), client.OpPutTTL(i, value, time.Hour), client.OpAdd(i, 1), client.OpGet(i),
	}}
	clear(value)
	result, err := s.Commit(s.ctx, txn)
	expect.NoError(t, err)
	same(t, "results", s.describe(result.Results), "z=1 z=3 a= a= i= i=8 i=8")
	same(t, "the first get's revision", result.Results[0].Revision, old)
	same(t, "the deleted key's revision", result.Results[3].Revision, 0)
	same(t, "the expiry", result.Results[6].Expires, s.get(t, "i").Expires)
	s.wantAll(t, "i=8 z=3")
}

func theKeysAreReadableAsTheyWere(t *testing.T, s space) {
	blank, err := s.Revision(s.ctx, s.all())
	expect.NoError(t, err)
	old := s.put(t, "old", "a", "z")
	s.put(t, "new", "a", "i")
	deleted, err := s.Delete(s.ctx, s.key("z"))
	expect.NoError(t, err)
	present, err := s.dial(t).Revision(s.ctx, s.all())
	expect.NoError(t, err)
	same(t, "the revision holds the last write", present >= deleted, true)

	s.wantAll(t, "", client.At(blank))
	s.wantAll(t, "a=old z=old", client.At(old))
	s.wantAll(t, "a=new i=new", client.At(present))
	rows, err := s.GetMany(s.ctx, []string{s.key("z"), s.key("i"), s.key("z")}, client.At(old))
	expect.NoError(t, err)
	rows[0].Value[0] = 'c'
	same(t, "rows", s.describe(rows), "z=cld i= z=old")
	kv, err := s.Get(s.ctx, s.key("z"), client.At(deleted-1))
	expect.NoError(t, err)
	same(t, "revision", kv.Revision, old)
	wantError(t, errorOf(s.Get(s.ctx, s.key("z"), client.At(deleted))), client.ErrNotFound)
}

func deleteRangeGoesInPieces(t *testing.T, s space) {
	names := []string{"a", "z"}
	for i := range 5000 { // More than one piece.
		names = append(names, fmt.Sprint("i", i))
	}
	s.put(t, "", append(names, "b", "q")...)
	wantError(t, errorOf(s.DeleteRange(s.ctx, client.Range{Start: s.key("b")})), client.ErrInvalid, "KeyMax")
	wantError(t, errorOf(s.DeleteRange(s.ctx, client.Prefix(""))), client.ErrInvalid, "KeyMax")
	wantError(t, errorOf(s.Update(s.ctx, func(tx *client.Tx) error {
		for range 96_000 {
			tx.Add("counter", 1)
		}
		tx.DeleteRange(s.all())
		return nil
	})), client.ErrTooLarge, "Client.DeleteRange")
	for _, want := range []int64{5002, 0} {
		deleted, err := s.DeleteRange(s.ctx, client.Range{Start: s.key("b"), End: s.key("z")})
		expect.NoError(t, err)
		same(t, "keys deleted", deleted, want)
	}
	s.wantAll(t, "a= z=")
}

// wantUntouched also shows that no lock is left, as a write to every key would wait for one.
func (s space) wantUntouched(t *testing.T) {
	t.Helper()
	s.wantAll(t, fmt.Sprintf("i=%d z=text", math.MaxInt64))
	s.put(t, "", "a", "i", "z")
}

func aBadUpdateWritesNothing(t *testing.T, s space) {
	s.put(t, "text", "z")
	s.put(t, fmt.Sprint(math.MaxInt64), "i")
	var leaked *client.Tx
	update := func(fn func(*client.Tx)) error {
		return errorOf(s.Update(s.ctx, func(tx *client.Tx) error {
			leaked = tx
			tx.Put(s.key("a"), nil)
			fn(tx)
			return nil
		}))
	}
	wantError(t, update(func(tx *client.Tx) { tx.Add(s.key("z"), 1) }), client.ErrInvalid, s.key("z"), "decimal")
	wantError(t, update(func(tx *client.Tx) { tx.Add(s.key("i"), 1) }), client.ErrInvalid, s.key("i"), "64 bits")
	wantError(t, update(func(tx *client.Tx) { tx.Put("", nil) }), client.ErrInvalid, "empty")
	wantError(t, update(func(tx *client.Tx) { tx.Put("k", make([]byte, 4<<20+1)) }), client.ErrTooLarge, "4194305")
	wantError(t, update(func(tx *client.Tx) { tx.Put("k", nil, client.TTL(0)) }), client.ErrInvalid, "time to live")
	wantError(t, update(func(tx *client.Tx) { tx.Delete("k", client.IfRevision(-1)) }), client.ErrInvalid, "negative")
	wantError(t, update(func(tx *client.Tx) { tx.Put(s.key("z"), nil, client.IfAbsent()) }), client.ErrConditionFailed, s.key("z"))
	wantError(t, update(func(tx *client.Tx) { tx.DeleteRange(client.Range{Start: "k"}) }), client.ErrInvalid, "KeyMax")
	value := make([]byte, 1<<20)
	for limit, write := range map[string]func(tx *client.Tx, key string){
		"16 MiB":          func(tx *client.Tx, key string) { tx.Put(key, value) },
		"100001 reads":    func(tx *client.Tx, _ string) { tx.Add("k", 1) },
		"limit is 100000": func(tx *client.Tx, key string) { tx.DeleteRange(client.Key(key)) },
	} {
		wantError(t, update(func(tx *client.Tx) {
			for i := range 150_000 {
				write(tx, s.key(fmt.Sprint(1_000_000+i)))
			}
		}), client.ErrTooLarge, limit)
	}
	wantError(t, errorOf(leaked.Get(s.ctx, "k")), client.ErrInvalid, "returned")
	wantError(t, errorOf(s.View(s.ctx, func(tx *client.Tx) error {
		wantError(t, errorOf(tx.Get(s.ctx, "k", client.At(1))), client.ErrInvalid, "At")
		tx.Delete(s.key("z"))
		return nil
	})), client.ErrInvalid, "View")

	own := errors.New("the function's own")
	same(t, "the error", errorOf(s.Update(s.ctx, func(tx *client.Tx) error {
		tx.DeleteRange(s.all())
		return own
	})), own)
	func() {
		defer func() { same(t, "the panic", fmt.Sprint(recover()), own.Error()) }()
		t.Error(update(func(tx *client.Tx) {
			expect.NoError(t, errorOf(tx.Get(s.ctx, s.key("z"))))
			panic(own)
		}))
	}()
	s.wantUntouched(t)
}

func aBadCommitWritesNothing(t *testing.T, s space) {
	s.put(t, "text", "z")
	s.put(t, fmt.Sprint(math.MaxInt64), "i")
	commit := func(ops ...client.Op) error {
		return errorOf(s.Commit(s.ctx, client.Txn{Then: append([]client.Op{client.OpPut(s.key("a"), nil)}, ops...)}))
	}
	wantError(t, commit(client.OpAdd(s.key("z"), 1)), client.ErrInvalid, s.key("z"), "decimal")
	wantError(t, commit(client.OpAdd(s.key("i"), 1)), client.ErrInvalid, s.key("i"), "64 bits")
	wantError(t, commit(client.Op{}), client.ErrInvalid, "then[1]")
	wantError(t, commit(client.OpPut("", make([]byte, 5<<20))), client.ErrInvalid, "then[1]", "empty")
	wantError(t, commit(client.OpGet(strings.Repeat("k", 5000))), client.ErrTooLarge, "then[1]", "5000")
	wantError(t, commit(client.OpPutTTL("k", nil, -time.Second)), client.ErrInvalid, "-1s")
	wantError(t, commit(slices.Repeat([]client.Op{client.OpGet("k")}, 100_000)...), client.ErrTooLarge, "100001")
	wantError(t, commit(slices.Repeat([]client.Op{client.OpPut("k", make([]byte, 4<<20))}, 4)...), client.ErrTooLarge, "16 MiB")
	wantError(t, errorOf(s.Commit(s.ctx, client.Txn{})), client.ErrInvalid, "no operation")
	for _, test := range []client.Condition{{}, client.RevisionIs("k", client.Equal, -1), client.RevisionIs("k", 9, 0), client.ValueIs("", client.Equal, nil)} {
		wantError(t, errorOf(s.Commit(s.ctx, client.Txn{If: []client.Condition{test}})), client.ErrInvalid, "if[0]")
	}
	s.wantUntouched(t)
}

func aBadReadNamesItsFault(t *testing.T, s space) {
	for at, words := range map[int64]string{-1: "negative", math.MaxInt64: s.tooHigh()} {
		wantError(t, errorOf(s.Get(s.ctx, s.key("a"), client.At(at))), client.ErrInvalid, words)
		wantError(t, errorOf(s.GetMany(s.ctx, []string{s.key("a"), s.key("z")}, client.At(at))), client.ErrInvalid, words)
		wantError(t, errorOf(collect(s.ctx, s.Client, s.all(), client.At(at))), client.ErrInvalid, words)
		wantError(t, watchError(s.ctx, s.Client, s.all(), at), client.ErrInvalid, words)
	}
	wantError(t, errorOf(s.GetMany(s.ctx, []string{"k", ""})), client.ErrInvalid, "empty")
	wantError(t, errorOf(collect(s.ctx, s.Client, client.Key("k"), client.Delimiter("/"))), client.ErrInvalid, "prefix")
	wantError(t, watchError(s.ctx, s.Client, client.Range{Start: "b", End: "a"}, 0), client.ErrInvalid, "no key")
	s.put(t, "the client still works", "a")
}
