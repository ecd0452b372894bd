package server_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/shardd/shardd/api"
)

// kvRig calls a node whose shards start at "h" and "p".
type kvRig struct {
	*rig
	node *node
	kv   api.KVClient
}

func newKVRig(t *testing.T) *kvRig {
	r := newRig(t)
	n := r.cluster(1, 1)[0]
	r.must(r.dial(n).Admin().Split(r.ctx, "h", "p"))
	return &kvRig{rig: r, node: n, kv: api.NewKVClient(r.plain(n))}
}

func putOp(key string, value []byte) *api.Operation {
	return &api.Operation{Key: &api.Operation_Put{Put: []byte(key)}, Value: value}
}

func addOp(key string, delta int64) *api.Operation {
	return &api.Operation{Key: &api.Operation_Add{Add: []byte(key)}, Delta: delta}
}

func getOp(key string) *api.Operation {
	return &api.Operation{Key: &api.Operation_Get{Get: []byte(key)}}
}

func failure[R any](_ R, err error) error { return err }

// store puts one value under some keys, at one revision.
func (r *kvRig) store(value string, keys ...string) int64 {
	r.Helper()
	request := &api.TxnRequest{}
	for _, key := range keys {
		request.Then = append(request.Then, putOp(key, []byte(value)))
	}
	response, err := r.kv.Txn(r.ctx, request)
	r.must(err)
	return response.Revision
}

func (r *kvRig) scan(request *api.ScanRequest) (rows []*api.KeyValue, err error) {
	pages, err := r.kv.Scan(r.ctx, request)
	for err == nil {
		var page *api.ScanResponse
		page, err = pages.Recv()
		rows = append(rows, page.GetRows()...)
	}
	if errors.Is(err, io.EOF) {
		return rows, nil
	}
	return rows, err
}

func (r *kvRig) wantScan(request *api.ScanRequest, want string) {
	r.Helper()
	rows, err := r.scan(request)
	r.must(err)
	r.wantRows(rows, want)
}

func (r *kvRig) wantRows(rows []*api.KeyValue, want string) {
	r.Helper()
	var words []string
	for _, row := range rows {
		if row.IsPrefix {
			words = append(words, string(row.Key)+"*")
		} else {
			words = append(words, fmt.Sprintf("%s=%s", row.Key, row.Value))
		}
	}
	if got := strings.Join(words, " "); got != want {
		r.Errorf("the rows are %q, want %q", got, want)
	}
}

// watch returns once the watch is established.
func (r *kvRig) watch(request *api.WatchRequest) (api.KV_WatchClient, error) {
	stream, err := r.kv.Watch(r.ctx, request)
	r.must(err)
	first, err := stream.Recv()
	if err == nil && (len(first.Events) > 0 || first.More || first.Revision == 0) {
		r.Errorf("a watch began with %v", first)
	}
	return stream, err
}

func (r *kvRig) nextEvents(stream api.KV_WatchClient) *api.WatchResponse {
	r.Helper()
	for {
		response, err := stream.Recv()
		if r.must(err); len(response.Events) > 0 {
			return response
		}
	}
}

func TestKVReadsOfThePast(t *testing.T) {
	r := newKVRig(t)
	old := r.store("old", "a", "i", "z")
	newest := r.store("new", "a", "z")
	got, err := r.kv.Get(r.ctx, &api.GetRequest{Key: []byte("a"), At: old})
	if r.must(err); string(got.Value) != "old" || got.Revision != old {
		t.Errorf("at %d it got %v", old, got)
	}
	r.wantStatus(failure(r.kv.Get(r.ctx, &api.GetRequest{Key: []byte("a"), At: old - 1})), codes.NotFound, `"a"`)
	keys := bytes.Fields([]byte("z absent a z"))
	for at, want := range map[int64]string{0: "z=new absent= a=new z=new", old: "z=old absent= a=old z=old"} {
		many, err := r.kv.GetMany(r.ctx, &api.GetManyRequest{Keys: keys, At: at})
		r.must(err)
		if r.wantRows(many.Rows, want); many.Rows[1].Revision != 0 || many.Revision < many.Rows[0].Revision {
			t.Errorf("at %d it got %v", at, many)
		}
	}
	r.wantScan(&api.ScanRequest{At: old}, "a=old i=old z=old")
	revision, err := r.kv.Revision(r.ctx, &api.RevisionRequest{Prefix: []byte("z")})
	if r.must(err); revision.Revision < newest {
		t.Errorf("the revision is %d after a write at %d", revision.Revision, newest)
	}
}

func TestKVListingAndRangeDeletion(t *testing.T) {
	r := newKVRig(t)
	r.store("v", "a/1", "a/2", "b", "i/1", "q", "\xff")
	slash := []byte("/")
	r.wantScan(&api.ScanRequest{Delimiter: slash, Limit: 4}, "a/* b=v i/* q=v")
	r.wantScan(&api.ScanRequest{Delimiter: slash, After: []byte("a/"), Limit: 2}, "b=v i/*")
	r.wantScan(&api.ScanRequest{Delimiter: slash, After: []byte("i/"), Reverse: true, KeysOnly: true}, "b= a/*")
	r.wantStatus(failure(r.scan(&api.ScanRequest{Delimiter: slash, Start: []byte("a"), End: []byte("c")})), codes.InvalidArgument, "prefix")
	r.wantStatus(failure(r.scan(&api.ScanRequest{Limit: -1})), codes.InvalidArgument, "-1")

	a := []byte("a")
	for _, vague := range []*api.DeleteRangeRequest{{}, {Start: a}, {End: a}, {All: true, Prefix: a}, {All: true, End: a}, {Prefix: a, Start: a}} {
		r.wantStatus(failure(r.kv.DeleteRange(r.ctx, vague)), codes.InvalidArgument, "prefix")
	}
	for _, step := range []struct {
		request *api.DeleteRangeRequest
		deleted int64
		left    string
	}{
		{&api.DeleteRangeRequest{Prefix: []byte("\xff")}, 1, "a/1= a/2= b= i/1= q="},
		{&api.DeleteRangeRequest{Start: []byte("b"), End: []byte("q")}, 2, "a/1= a/2= q="},
		{&api.DeleteRangeRequest{All: true}, 3, ""},
	} {
		response, err := r.kv.DeleteRange(r.ctx, step.request)
		if r.must(err); response.Deleted != step.deleted {
			t.Errorf("%v deleted %d keys, want %d", step.request, response.Deleted, step.deleted)
		}
		r.wantScan(&api.ScanRequest{KeysOnly: true}, step.left)
	}
}

func TestKVTxnAppliesOncePerRequestID(t *testing.T) {
	r := newKVRig(t)
	request := &api.TxnRequest{
		If:   []*api.Condition{{Key: []byte("z"), Revision: new(int64)}},
		Then: []*api.Operation{putOp("z", []byte("mine")), addOp("a", 5), getOp("z")},
		Else: []*api.Operation{getOp("z"), getOp("a")},
	}
	for _, sending := range []struct {
		id        string
		succeeded bool
		results   string
	}{{"first", true, "z= a=5 z=mine"}, {"first", true, "z= a=5 z=mine"}, {"second", false, "z=mine a=5"}} {
		request.RequestId = sending.id
		response, err := r.kv.Txn(r.ctx, request)
		if r.must(err); response.Succeeded != sending.succeeded {
			t.Errorf("the %s gave %v", sending.id, response)
		}
		r.wantRows(response.Results, sending.results)
	}
}

func TestKVExpiryAndRenewal(t *testing.T) {
	r := newKVRig(t)
	key, hour := []byte("lease"), time.Hour.Milliseconds()
	r.wantStatus(failure(r.kv.Renew(r.ctx, &api.RenewRequest{Key: key})), codes.NotFound, "lease")
	put, err := r.kv.Put(r.ctx, &api.PutRequest{Key: key, TtlMs: &hour})
	r.must(err)
	renewed, err := r.kv.Renew(r.ctx, &api.RenewRequest{Key: key, TtlMs: new(2 * hour), IfRevision: &put.Revision})
	r.must(err)
	got, err := r.kv.Get(r.ctx, &api.GetRequest{Key: key})
	r.must(err)
	if renewed.Revision != put.Revision || got.Revision != put.Revision || got.Expires != renewed.Expires || got.Expires < put.Revision+2000*hour {
		t.Errorf("after %v and %v it got %v", put, renewed, got)
	}
	r.wantStatus(failure(r.kv.Renew(r.ctx, &api.RenewRequest{Key: key, IfRevision: new(put.Revision - 1)})), codes.FailedPrecondition, "revision")
	r.store("", "lease")
	r.wantStatus(failure(r.kv.Renew(r.ctx, &api.RenewRequest{Key: key})), codes.FailedPrecondition, "does not expire")

	stream, err := r.watch(&api.WatchRequest{Key: key})
	r.must(err)
	r.must(failure(r.kv.Put(r.ctx, &api.PutRequest{Key: key, TtlMs: new(int64(1))})))
	if made, gone := r.nextEvents(stream).Events[0], r.nextEvents(stream).Events[0]; made.Expires == 0 || !gone.Deleted || gone.Revision < made.Expires {
		t.Errorf("the events are %v and %v", made, gone)
	}
}

func TestKVObservedOrdersAWriteAndHarmsNobodyElse(t *testing.T) {
	r := newKVRig(t)
	key := []byte("z")
	for name, write := range map[string]func(observed int64) (int64, error){
		"put": func(observed int64) (int64, error) {
			response, err := r.kv.Put(r.ctx, &api.PutRequest{Key: key, Value: []byte("1"), Observed: observed})
			return response.GetRevision(), err
		},
		"txn": func(observed int64) (int64, error) {
			response, err := r.kv.Txn(r.ctx, &api.TxnRequest{Then: []*api.Operation{addOp("i", 1), addOp("z", 1)}, Observed: observed})
			return response.GetRevision(), err
		},
	} {
		r.wantStatus(failure(write(math.MaxInt64)), codes.InvalidArgument, "far ahead")
		r.wantStatus(failure(write(-1)), codes.InvalidArgument, "negative")
		for _, observed := range []int64{1, r.store("", "a") + time.Second.Microseconds()} {
			revision, err := write(observed)
			if r.must(err); revision <= observed {
				t.Errorf("a %s that had observed %d got revision %d", name, observed, revision)
			}
		}
	}
}

func TestKVStreamsFitAnOrdinaryClient(t *testing.T) {
	r := newKVRig(t)
	stream, err := r.watch(&api.WatchRequest{})
	r.must(err)
	// The first two would share a page, which would be too large.
	sizes := []int{900 << 10, 3500 << 10, 10, 10, 2 << 20}
	request := &api.TxnRequest{}
	for i, key := range []string{"a", "b", "i", "j", "z"} {
		request.Then = append(request.Then, putOp(key, make([]byte, sizes[i])))
	}
	committed, err := r.kv.Txn(r.ctx, request)
	r.must(err)

	var watched, scanned []int
	for more := true; more; {
		response := r.nextEvents(stream)
		if more = response.More; response.Revision != committed.Revision {
			t.Errorf("a response has revision %d, want %d", response.Revision, committed.Revision)
		}
		for _, event := range response.Events {
			watched = append(watched, len(event.Value))
		}
	}
	rows, err := r.scan(&api.ScanRequest{})
	r.must(err)
	for _, row := range rows {
		scanned = append(scanned, len(row.Value))
	}
	if !slices.Equal(watched, sizes) || !slices.Equal(scanned, sizes) {
		t.Errorf("values of %d bytes were watched as %d and scanned as %d", sizes, watched, scanned)
	}
}

func TestAStoppingNodeEndsItsWatchesEvenIfOneIsNotRead(t *testing.T) {
	r := newKVRig(t)
	quiet, err := r.watch(&api.WatchRequest{Prefix: []byte("quiet")})
	r.must(err)
	// On a connection of its own, which it fills.
	r.kv = api.NewKVClient(r.plain(r.node))
	r.must(failure(r.watch(&api.WatchRequest{Prefix: []byte("busy")})))
	for range 12 {
		r.store(strings.Repeat("x", 1<<20), "busy")
	}
	r.must(r.node.Close())
	for err == nil {
		_, err = quiet.Recv()
	}
	r.wantStatus(err, codes.Unavailable, "")
}

func TestKVBadInput(t *testing.T) {
	r := newKVRig(t)
	r.store("text", "z")
	r.store(fmt.Sprint(math.MaxInt64), "i")
	large := strings.Repeat("x", 3<<20)
	r.store(large, "l0", "l1", "l2")
	r.store(large, "l3", "l4", "l5")
	txn := func(ops ...*api.Operation) error {
		return failure(r.kv.Txn(r.ctx, &api.TxnRequest{Then: append([]*api.Operation{putOp("a", nil)}, ops...)}))
	}
	r.wantStatus(txn(addOp("z", 1)), codes.FailedPrecondition, `"z"`)
	r.wantStatus(txn(addOp("i", 1)), codes.FailedPrecondition, "64 bits")
	r.wantStatus(txn(&api.Operation{}), codes.InvalidArgument, "then[1]")
	r.wantStatus(txn(putOp("", nil)), codes.InvalidArgument, "then[1]")
	r.wantStatus(txn(slices.Repeat([]*api.Operation{getOp("z")}, 100_000)...), codes.InvalidArgument, "100001")
	r.wantStatus(txn(slices.Repeat([]*api.Operation{putOp("z", []byte(large))}, 6)...), codes.InvalidArgument, "16 MiB")
	r.wantStatus(failure(r.kv.Txn(r.ctx, &api.TxnRequest{})), codes.InvalidArgument, "no operation")
	r.wantStatus(failure(r.kv.Txn(r.ctx, &api.TxnRequest{If: []*api.Condition{{Key: []byte("a")}}})), codes.InvalidArgument, "if[0]")

	key := []byte("a")
	for _, ttl := range []int64{0, -1, math.MaxInt64, math.MinInt64} {
		r.wantStatus(failure(r.kv.Put(r.ctx, &api.PutRequest{Key: key, TtlMs: &ttl})), codes.InvalidArgument, "time to live")
		r.wantStatus(failure(r.kv.Renew(r.ctx, &api.RenewRequest{Key: key, TtlMs: &ttl})), codes.InvalidArgument, "time to live")
		r.wantStatus(txn(&api.Operation{Key: &api.Operation_Put{Put: key}, TtlMs: &ttl}), codes.InvalidArgument, "time to live")
	}
	for at, words := range map[int64]string{-1: "negative", math.MaxInt64: "far ahead"} {
		r.wantStatus(failure(r.kv.Get(r.ctx, &api.GetRequest{Key: key, At: at})), codes.InvalidArgument, words)
		r.wantStatus(failure(r.scan(&api.ScanRequest{At: at})), codes.InvalidArgument, words)
		r.wantStatus(failure(r.watch(&api.WatchRequest{After: at})), codes.InvalidArgument, words)
	}
	r.wantStatus(failure(r.watch(&api.WatchRequest{Key: key, Prefix: key})), codes.InvalidArgument, "either")
	r.wantStatus(failure(r.watch(&api.WatchRequest{Key: make([]byte, 5000)})), codes.InvalidArgument, "5000")

	for _, keys := range []string{"l0 l1 l2 l3 l4 l5", strings.Repeat("l0 ", 50_000)} {
		r.wantStatus(failure(r.kv.GetMany(r.ctx, &api.GetManyRequest{Keys: bytes.Fields([]byte(keys))})), codes.InvalidArgument, "in parts")
	}
	r.wantStatus(failure(r.kv.GetMany(r.ctx, &api.GetManyRequest{Keys: make([][]byte, 100_001)})), codes.InvalidArgument, "100001")
	gets := slices.Repeat([]*api.Operation{getOp("l0")}, 50_000)
	r.wantStatus(failure(r.kv.Txn(r.ctx, &api.TxnRequest{Then: gets})), codes.InvalidArgument, "in parts")

	r.wantScan(&api.ScanRequest{End: []byte("b")}, "")
	r.wantStatus(txn(gets...), codes.Unknown, "did commit")
	r.store("no lock is left", "a", "i", "z", "l0")
}

func TestKVReadsBeyondTheHistoryNameTheOldestRevision(t *testing.T) {
	r := newKVRig(t)
	admin := r.dial(r.node).Admin()
	r.must(admin.Set(r.ctx, "history", "5s"))
	r.must(admin.Set(r.ctx, "history-max", "0s"))
	key, old := []byte("a"), r.store("old", "a")
	var err error
	r.await("the history has moved on", func() bool {
		r.store("new", "a")
		time.Sleep(100 * time.Millisecond)
		_, err = r.kv.Get(r.ctx, &api.GetRequest{Key: key, At: old})
		return err != nil
	})
	r.wantStatus(err, codes.OutOfRange, "oldest")
	r.wantStatus(failure(r.scan(&api.ScanRequest{At: old})), codes.OutOfRange, "oldest")
	r.wantStatus(failure(r.watch(&api.WatchRequest{Key: key, After: old})), codes.OutOfRange, "oldest")
}
